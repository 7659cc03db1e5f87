"""A whole training step as one program."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from lehr._context import Unsupported, count_fallback, warn
from lehr._step import obstacles
from lehr._step.capture import Capture, NotCaptured
from lehr._step.lehr_updater import Call, LehrUpdater
from lehr._step.mirror import named_parameters, structure_of
from lehr._step.options import Options
from lehr._step.ranks import Ranks
from lehr._step.score import score_of, with_plain_loss
from lehr._step.torch_updater import TorchUpdater
from lehr._step.trace import Trace
from lehr._undo import undone

Updater = LehrUpdater | TorchUpdater


class _Rehearsed(Exception):
    """Leaves Dynamo's code before it makes the loss function's side effects."""


class TrainStep:
    """Forward, loss, backward, the exchange between ranks and the optimizer's update, compiled as one program.

    `step(*args, **kwargs)` trains on `loss_fn(model, *args, **kwargs)`, and returns what that gave, detached. The loss
    is a scalar or a Score: alone, first in a tuple, or under "loss" in a dict. `p.grad` is None after each update.

    accumulate: how many calls make one update.
    clip_grad_norm, clip_grad_value: as torch.nn.utils' functions of these names. `math.inf` only measures the norm.
    dynamic: as in torch.compile, but None makes the first two sizes of each tensor in the batch symbolic at once.
    bucket_cap_mb: how many MiB of gradients travel together.
    process_group: the ranks that train together; by default all, if torch.distributed is initialised.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        loss_fn: Callable[..., Any],
        *,
        accumulate: int = 1,
        clip_grad_norm: float | None = None,
        clip_grad_value: float | None = None,
        dynamic: bool | None = None,
        bucket_cap_mb: float | None = None,
        process_group: torch.distributed.ProcessGroup | None = None,
    ) -> None:
        if not isinstance(model, nn.Module) or not hasattr(optimizer, "param_groups") or not callable(loss_fn):
            found = ", ".join(type(argument).__name__ for argument in (model, optimizer, loss_fn))
            raise TypeError(f"TrainStep was given {found}; pass a module, an optimizer and a loss function")
        if getattr(loss_fn, "__module__", None) in ("torch.nn.functional", "torch.nn.modules.loss"):
            raise TypeError(
                f"TrainStep: loss_fn is PyTorch's {getattr(loss_fn, '__name__', type(loss_fn).__name__)}, but it is "
                "given the model and the batch; pass `lambda model, x, y: criterion(model(x), y)`"
            )
        if not isinstance(accumulate, int) or accumulate < 1:
            raise ValueError(f"TrainStep: accumulate is {accumulate!r}; use a whole number from 1")
        self._model, self._optimizer, self._loss_fn = model, optimizer, loss_fn
        self._accumulate, self._group = accumulate, process_group
        self._options = Options(clip_grad_norm, clip_grad_value, bucket_cap_mb)
        self._capture = Capture(loss_fn, dynamic)
        self._not_captured: Unsupported | None = None
        self._ranks: Ranks | None = None
        self._lehr: LehrUpdater | None = None
        self._updater: Updater | None = None  # from the first microbatch of an update until it is made
        self._microbatches = 0
        self._grad_norm: float | None = None
        self._join_ranks()

    @property
    def grad_norm(self) -> float | None:
        """The gradients' 2-norm in the latest update, before clipping. It is None without `clip_grad_norm`."""
        return self._grad_norm

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        updater = self._updater or self._begin_update(has_batch=True)
        assert updater
        is_last = self._microbatches + 1 >= self._accumulate
        with self._ending_on_refusal():
            result = self._learn(updater, args, kwargs, is_last)
        self._microbatches += 1
        if is_last:
            self._end_update(updater)
        return with_plain_loss(result)

    def flush(self) -> None:
        """Updates now, from the microbatches so far. A rank that has no batch left calls it in place of a step."""
        if updater := self._updater or self._begin_update(has_batch=False):
            with self._ending_on_refusal():
                updater.flush()
            self._end_update(updater)

    def _rehearse(self, args: Any, kwargs: Any) -> Call:
        """The program of an update from this batch, which is not run. Raises Unsupported."""

        def stop(trace: Trace, inputs: Sequence[Any]) -> NoReturn:
            if self._accumulate > 1:
                updater.prepare(trace, inputs, is_last=False)
            raise _Rehearsed(updater.prepare(trace, inputs, is_last=True))

        updater = self._lehr_updater()
        obstacles.check_surroundings(self._model)
        try:
            with undone(self._loss_fn, (self._model, args, kwargs)):  # the loss runs in earnest if Dynamo is off
                self._capture(stop, self._model, args, kwargs)
        except _Rehearsed as rehearsed:
            return rehearsed.args[0]
        raise Unsupported("Dynamo is off")

    def _join_ranks(self) -> None:
        if self._ranks is None and Ranks.are_several(self._group):
            ranks = Ranks(self._group)
            state = dict(self._model.named_parameters()) | named_parameters(self._model, self._optimizer)
            state |= dict(self._model.named_buffers())
            ranks.check_alike(state)
            ranks.share(list(state.values()))
            self._ranks, self._lehr = ranks, None

    def _lehr_updater(self) -> LehrUpdater:
        """Raises Unsupported."""
        obstacles.check_optimizer(self._optimizer)
        if self._lehr is None or self._lehr.structure != structure_of(self._optimizer):
            self._lehr = LehrUpdater(self._model, self._optimizer, self._options, self._ranks)
        return self._lehr

    def _begin_update(self, has_batch: bool) -> Updater | None:
        """Chooses one updater for all ranks. None if no rank has a batch."""
        self._join_ranks()
        updater: Updater | None = None
        try:
            updater = self._lehr_updater()
        except Unsupported as obstacle:
            warn(f"TrainStep runs in PyTorch, since {obstacle}")
        batches, objections = float(has_batch), float(updater is None)
        if self._ranks:
            device = self._optimizer.param_groups[0]["params"][0].device
            batches, objections = self._ranks.total([batches, objections], device)
        if batches:
            self._updater = TorchUpdater(self._optimizer, self._options, self._ranks) if objections else updater
        return self._updater

    def _end_update(self, updater: Updater) -> None:
        self._updater, self._microbatches, self._grad_norm = None, 0, updater.grad_norm
        if self._ranks:
            self._ranks.share(list(self._model.buffers()))

    @contextlib.contextmanager
    def _ending_on_refusal(self) -> Iterator[None]:
        """A refused update takes its microbatches with it, on every rank. Any other error costs only its own batch."""
        try:
            yield
        except BaseException:
            if self._updater and (self._updater.is_updating or not (self._microbatches or self._ranks)):
                self._updater.drop()
                self._updater, self._microbatches = None, 0
            raise

    def _learn(self, updater: Updater, args: Any, kwargs: Any, is_last: bool) -> Any:
        obstacle = self._not_captured
        if isinstance(updater, LehrUpdater) and obstacle is None:
            try:
                obstacles.check_surroundings(self._model)
                runner = functools.partial(updater.run, is_last=is_last)
                result, has_run = self._capture(runner, self._model, args, kwargs)
                return result if has_run else self._backward(updater, result, is_last, Unsupported("Dynamo is off"))
            except Unsupported as found:
                obstacle = found.with_traceback(None)
        return self._backward(updater, self._loss_fn(self._model, *args, **kwargs), is_last, obstacle)

    def _backward(self, updater: Updater, result: Any, is_last: bool, obstacle: Unsupported | None) -> Any:
        """An obstacle is reported only now, since it may have been the user's own error, which eager has raised."""
        updater.backward(score_of(result), is_last)
        if obstacle:
            warn(f"TrainStep's forward and backward run in PyTorch, since {obstacle}")
            if obstacle.op:
                count_fallback(obstacle.op)
            if isinstance(obstacle, NotCaptured):
                self._not_captured = obstacle
        return tree_map_only(torch.Tensor, torch.Tensor.detach, result)
