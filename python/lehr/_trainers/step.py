"""A TrainStep for a trainer, which decides itself where an update ends and how much each microbatch counts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from lehr._context import Unsupported, warn
from lehr._step.mirror import parameters_of
from lehr._step.rollback import modules_named_by
from lehr._step.score import Score
from lehr._step.train_step import TrainStep

# Gives a scalar loss, and whatever else the trainer wants back.
TrainerLoss = Callable[..., tuple[torch.Tensor, Any]]


def report_own_loop(trainer: str, obstacle: Unsupported) -> None:
    warn(f"{trainer} makes the update itself, and lehr compiles only forward and backward, since {obstacle}")


class TrainerStep(TrainStep):
    """An update descends the sum of `scale * loss` over the sum of `weight`, both over all microbatches and ranks."""

    def __init__(
        self, model: nn.Module, optimizer: torch.optim.Optimizer, loss_fn: TrainerLoss, **options: Any
    ) -> None:
        """Raises Unsupported unless lehr can make this optimizer's update. Collective."""

        def scored(model: nn.Module, numbers: torch.Tensor, *batch: Any) -> tuple[Score, Any]:
            loss, rest = loss_fn(model, *batch)
            scale, weight = numbers.to(loss.device).unbind()
            return Score(loss.reshape(()) * scale, weight), rest

        known = set(map(id, parameters_of(optimizer)))
        for name, p in model.named_parameters():
            if p.requires_grad and id(p) not in known:  # the trainers differ in whether they clip and clear these
                raise Unsupported(f"{name} requires a gradient, and is not in the optimizer")
        super().__init__(model, optimizer, scored, **options)
        self._modules += modules_named_by(loss_fn)
        self._held_gradients: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._whole_step()

    def train_on(self, *batch: Any, scale: float, weight: float, is_last: bool) -> Any:
        """Gives the second result of the loss function."""
        self._restore_gradients()
        numbers = torch.tensor([scale, weight], dtype=torch.float32, device="cpu")  # as floats, each would recompile
        torch._dynamo.mark_static(numbers)
        try:
            return self._step((numbers, *batch), {}, is_last)[1]
        finally:
            self._hold_gradients()

    def finish(self, weight: float) -> None:
        """Ends an update whose last microbatch was left out, and would have had this weight."""
        self._restore_gradients()
        self._flush(weight)

    def _hold_gradients(self) -> None:
        """Should the optimizer come to need PyTorch's update, the trainer must not clear its gradients midway."""
        if self._updates_in_pytorch():
            self._held_gradients = [(p, p.grad) for p in parameters_of(self._optimizer) if p.grad is not None]
            self._clear_gradients()

    def _restore_gradients(self) -> None:
        while self._held_gradients:
            p, gradient = self._held_gradients.pop()
            p.grad = gradient
