"""The whole step in Composer: `lehr.composer.Trainer`, which takes the arguments of Composer's own."""

from __future__ import annotations

import copy
import functools
from typing import Any

import composer
import torch
import torch.nn.functional as F
from composer import Callback, Event
from composer.algorithms import CutMix, GradientClipping, LabelSmoothing, MixUp
from composer.callbacks import ActivationMonitor
from composer.core import Precision, get_precision_context
from composer.loss import soft_cross_entropy
from composer.utils import ensure_tuple
from torch.nn.parallel import DistributedDataParallel

from lehr._context import Unsupported
from lehr._internals import tree_leaves
from lehr._trainers import hooks
from lehr._trainers.step import TrainerStep, report_own_loop
from lehr._undo import undone

__all__ = ["Trainer"]

_BEFORE_THE_LOSS = (Event.AFTER_FORWARD, Event.BEFORE_LOSS)
_AFTER_THE_LOSS = (Event.AFTER_LOSS, Event.BEFORE_BACKWARD, Event.AFTER_BACKWARD)
_WITHIN_THE_STEP = (*_BEFORE_THE_LOSS, *_AFTER_THE_LOSS, Event.AFTER_TRAIN_BATCH)
# These change the targets, and need only the shape of the outputs for that. So they can run before the forward pass.
_ON_TARGETS = (CutMix, LabelSmoothing, MixUp)


def _soft_cross_entropy(
    input: torch.Tensor,
    target: torch.Tensor,
    weight: torch.Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> torch.Tensor:
    """Composer's branches on the targets' sum, which would break the graph. A sum of 0 gives a refused step here."""
    if target.dim() < input.dim():
        return F.cross_entropy(input, target, weight, ignore_index=ignore_index, reduction=reduction)
    if reduction != "mean":
        return F.cross_entropy(input, target, weight, reduction=reduction)
    return F.cross_entropy(input, target, weight, reduction="sum") / target.sum()


@functools.cache
def _substitute_loss() -> None:
    """Not at import, since starting a process group makes Dynamo forget it."""
    torch.compiler.substitute_in_graph(soft_cross_entropy)(_soft_cross_entropy)


def _named_losses(loss: Any) -> dict[str, torch.Tensor]:
    """As Composer logs them. It descends the one named total."""
    if isinstance(loss, dict) and "total" in loss:
        return dict(loss)
    parts = list(loss.values()) if isinstance(loss, dict) else list(ensure_tuple(loss))
    named = loss if isinstance(loss, dict) else {f"loss{i}": part for i, part in enumerate(parts) if len(parts) > 1}
    return {**named, "total": sum(part.mean() for part in parts)}


def _forward_and_loss(model: Any, batch: Any, batch_for_loss: Any) -> tuple[torch.Tensor, Any]:
    outputs = model(batch)
    loss = model.loss(outputs, batch_for_loss)
    return _named_losses(loss)["total"], (outputs, loss)


class Trainer(composer.Trainer):
    """Compiles forward, loss, backward, the exchange between ranks, clipping and the update as one program.

    docs/trainers.md has the rest.
    """

    def __init__(self, **arguments: Any) -> None:
        config = arguments.pop("compile_config", None)
        if config not in (None, {"backend": "lehr"}):
            raise ValueError(f"compile_config is {config}, but lehr's Trainer compiles the step itself; leave it out")
        self._step: TrainerStep | None = None
        self._output_shapes: dict[Any, torch.Size] = {}
        super().__init__(**arguments)

    @functools.wraps(composer.Trainer.fit)
    def fit(self, **arguments: Any) -> None:
        self._has_chosen, wrapped, compiled = False, self.state.model, self._original_model._compiled_call_impl
        try:
            super().fit(**arguments)
        finally:
            self._step, self.state.model, self._original_model._compiled_call_impl = None, wrapped, compiled
            for clipper in self._clippers():
                vars(clipper).pop("match", None)

    # Choosing

    def _clippers(self) -> list[GradientClipping]:
        return [algorithm for algorithm in self.state.algorithms if type(algorithm) is GradientClipping]

    def _clipping(self) -> dict[str, float]:
        clippers = self._clippers()
        if len(clippers) > 1 or any(each.clipping_type == "adaptive" for each in clippers):
            raise Unsupported("GradientClipping is adaptive, or is there twice")
        return {f"clip_grad_{each.clipping_type}": each.clipping_threshold for each in clippers}

    def _check(self) -> None:
        state = self.state
        if state.fsdp_enabled or state.tp_config:
            raise Unsupported("the model is sharded")
        if state.precision not in (Precision.FP32, Precision.AMP_BF16):
            raise Unsupported(f"the precision is {state.precision.value}, and not fp32 or amp_bf16")
        if state.auto_microbatching:
            raise Unsupported("device_train_microbatch_size is auto")
        for algorithm in state.algorithms:
            is_known = type(algorithm) in (*_ON_TARGETS, GradientClipping)
            if is_known and not getattr(algorithm, "interpolate_loss", False):
                continue
            for event in _WITHIN_THE_STEP:
                if algorithm.match(event, state):
                    raise Unsupported(f"{type(algorithm).__name__} runs at {event.value}, within the step")
            hooks.check_no_gradients_read(algorithm, composer.Algorithm, ["apply"])
        for callback in state.callbacks:
            if isinstance(callback, ActivationMonitor):
                raise Unsupported(f"{type(callback).__name__} looks at activations")
            hooks.check_absent(callback, Callback, ["run_event", *(e.value for e in _WITHIN_THE_STEP)], "composer")
            hooks.check_no_gradients_read(callback, Callback, [event.value for event in Event])

    def _choose(self) -> None:
        model, self._has_chosen = self._original_model, True
        _substitute_loss()
        try:
            self._check()
            self._step = TrainerStep(model, self.state.optimizers[0], _forward_and_loss, **self._clipping())
        except Unsupported as obstacle:
            report_own_loop("Composer", obstacle)
            model.compile(backend="lehr")
            return
        for clipper in self._clippers():  # the step clips in its place
            clipper.match = lambda *_: False
        if isinstance(self.state.model, DistributedDataParallel):
            self.state.model = model

    # Composer has no event for a whole step, so these replace two methods of its loop.

    def _train_batch(self, use_grad_scaling: bool) -> dict[str, torch.Tensor]:
        if not self._has_chosen:
            self._choose()
        return super()._train_batch(use_grad_scaling)

    def _output_shape(self, batch: Any) -> torch.Size:
        """From one forward pass for each shape of a sample, whose effects are undone."""
        tensors = [x for x in tree_leaves(batch) if isinstance(x, torch.Tensor)]
        key = tuple(x.shape[1:] for x in tensors)
        if key not in self._output_shapes:
            with undone(self._original_model, (batch,)), torch.no_grad():
                self._output_shapes[key] = self._original_model(batch).shape[1:]
        return torch.Size((len(tensors[0]), *self._output_shapes[key]))

    def _prepare_targets(self) -> Any:
        """Runs the events before the loss, and gives the batch as the forward pass would have seen it."""
        state = self.state
        if not any(isinstance(algorithm, _ON_TARGETS) for algorithm in state.algorithms):
            return state.batch
        batch = copy.deepcopy(state.batch)
        state.outputs = state.device.tensor_to_device(torch.zeros(())).expand(self._output_shape(batch))
        self.engine._run_algorithms(Event.BEFORE_LOSS)
        return batch

    def _train_microbatch(
        self, use_grad_scaling: bool, current_batch_size: float, is_final_microbatch: bool
    ) -> dict[str, torch.Tensor]:
        if not self._step:
            return super()._train_microbatch(use_grad_scaling, current_batch_size, is_final_microbatch)
        state, spec = self.state, self._train_data_spec
        batch_for_metrics = copy.deepcopy(state.batch) if state.train_metrics else None  # as Composer's loop does
        if self.accumulate_train_batch_on_tokens:
            share = spec.get_num_tokens_in_batch(state.batch, token_type="loss_generating") / current_batch_size
        else:
            share = spec.get_num_samples_in_batch(state.batch) / current_batch_size
        self.engine.run_event(Event.BEFORE_FORWARD)
        batch = self._prepare_targets()
        with get_precision_context(state.precision, state.precision_config):
            state.outputs, state.loss = self._step.train_on(
                batch, state.batch, scale=share, weight=share, is_last=is_final_microbatch
            )
        for event in _BEFORE_THE_LOSS:
            self.engine._run_callbacks(event)
        for event in _AFTER_THE_LOSS:
            self.engine.run_event(event)
        if state.train_metrics:
            state.train_metrics = self._ensure_metrics_device_and_dtype(state.train_metrics)
            self._eval_train_metrics(batch_for_metrics)
        return {name: loss.mean() * share for name, loss in _named_losses(state.loss).items()}
