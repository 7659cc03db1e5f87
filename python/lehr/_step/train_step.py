"""A whole training step as one program."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import torch
from torch import nn

from lehr._autocast import Autocast, autocast_as, autocast_off, current_autocast
from lehr._backend import warn_of
from lehr._context import Error, Unsupported, count_fallback, count_whole_step, warn
from lehr._internals import tree_map_only
from lehr._step import obstacles
from lehr._step.capture import Capture, GraphBreak
from lehr._step.closures import needs_closure
from lehr._step.lehr_updater import LehrUpdater
from lehr._step.mirror import named_parameters, parameters_of
from lehr._step.obstacles import BackendCan
from lehr._step.optimizers import as_one, check_optimizer
from lehr._step.options import Options
from lehr._step.pieces import Pieces
from lehr._step.ranks import Ranks, is_sharded
from lehr._step.rollback import Rollback, modules_named_by
from lehr._step.score import detached, sum_and_weight, with_plain_loss
from lehr._step.signals import Signals
from lehr._step.torch_updater import Repeat, TorchUpdater, require_finite
from lehr._step.trace import Trace
from lehr._step.whole_step import Call, WholeStep, optimizers_of_steps
from lehr._undo import undone

Updater = LehrUpdater | TorchUpdater


@dataclass
class _Update:
    """An update under way, from its first microbatch on."""

    microbatches: int = 0
    is_whole: bool = True  # each of them has run in lehr from forward on
    updater: Updater | None = None  # all ranks agree on it when their first microbatch has its gradients
    rollback: Rollback | None = None  # to its start; a whole step that is its only microbatch needs none
    failure: Exception | None = None  # of a microbatch of this rank, which the others learn at the last one
    is_at_stake: bool = False  # an error now costs the earlier microbatches too
    is_exchanging: bool = False  # an error now is raised on all ranks
    repeats: list[Repeat] = field(default_factory=list)  # of its microbatches, for an optimizer with a closure


class _Rehearsed(Exception):
    """Leaves Dynamo's code before it makes the loss function's side effects."""


def _copy_of(x: torch.Tensor) -> torch.Tensor:
    return x if x.requires_grad else x.clone()


class TrainStep:
    """Forward, loss, backward, the exchange between ranks and the optimizer's update, compiled as one program.

    `step(*args, **kwargs)` trains on `loss_fn(model, *args, **kwargs)`, and returns what that gave, detached. The loss
    is a scalar or a Score: alone, first in a tuple, or under "loss" in a dict. `p.grad` is None after each update.

    optimizer: one, or a list of several that all step on each update's gradients, as Muon and AdamW do.
    accumulate: how many calls make one update.
    clip_grad_norm, clip_grad_value: as torch.nn.utils' functions of these names. `math.inf` only measures the norm.
    dynamic: as in torch.compile, but None makes the first two sizes of each tensor in the batch symbolic at once.
    bucket_cap_mb: how many MiB of gradients travel together.
    process_group: the ranks that train together; by default all, if torch.distributed is initialised.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer | Sequence[torch.optim.Optimizer],
        loss_fn: Callable[..., Any],
        *,
        accumulate: int = 1,
        clip_grad_norm: float | None = None,
        clip_grad_value: float | None = None,
        dynamic: bool | None = None,
        bucket_cap_mb: float | None = None,
        process_group: torch.distributed.ProcessGroup | None = None,
    ) -> None:
        self._optimizer = as_one(optimizer)
        if not isinstance(model, nn.Module) or not hasattr(self._optimizer, "param_groups") or not callable(loss_fn):
            found = ", ".join(type(argument).__name__ for argument in (model, optimizer, loss_fn))
            raise TypeError(f"TrainStep was given {found}; pass a module, an optimizer and a loss function")
        if getattr(loss_fn, "__module__", None) in ("torch.nn.functional", "torch.nn.modules.loss"):
            raise TypeError(
                f"TrainStep: loss_fn is PyTorch's {getattr(loss_fn, '__name__', type(loss_fn).__name__)}, but it is "
                "given the model and the batch; pass `lambda model, x, y: criterion(model(x), y)`"
            )
        if not isinstance(accumulate, int) or accumulate < 1:
            raise ValueError(f"TrainStep: accumulate is {accumulate!r}; use a whole number from 1")
        self._model, self._loss_fn = model, loss_fn
        self._accumulate, self._group = accumulate, process_group
        self._options = Options(clip_grad_norm, clip_grad_value, bucket_cap_mb)
        self._whole_capture = Capture(loss_fn, dynamic, is_whole=True)
        self._backend_capture = Capture(loss_fn, dynamic, is_whole=False)
        self._pieces: Pieces | None = None
        self._dynamic = dynamic
        self._modules = [model, *modules_named_by(loss_fn)]
        self._ranks: Ranks | None = None
        self._whole: WholeStep | None = None
        self._update, self._signals = _Update(), Signals()
        self._was_whole = False  # the latest batch
        self._grad_norm: float | None = None
        self._join_ranks()
        optimizers_of_steps[self] = self._optimizer

    @property
    def grad_norm(self) -> float | None:
        """The gradients' 2-norm in the latest update, before clipping. It is None without `clip_grad_norm`."""
        return self._grad_norm

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._step(args, kwargs, is_last=self._update.microbatches + 1 >= self._accumulate)

    def _step(self, args: Any, kwargs: Any, is_last: bool) -> Any:
        with self._signals:
            update = self._begin()
            if not update.microbatches and not (is_last and self._was_whole):
                update.rollback = Rollback(self._modules)
            try:
                result = self._learn(args, kwargs, is_last)
            except BaseException as error:
                self._recover(error, is_last)
                raise
            update.microbatches, update.is_at_stake = update.microbatches + 1, False
            update.is_whole &= self._was_whole
            if is_last:
                self._end()
        return with_plain_loss(detached(result))

    def flush(self) -> None:
        """Updates now, from the microbatches so far. A rank that has no batch left calls it in place of a step."""
        self._flush(weight=0)

    def _flush(self, weight: float) -> None:
        with self._signals:
            update = self._begin()
            self._signals.hold()
            try:
                if not self._choose_updater(has_batch=update.microbatches > 0):
                    return
                self._hand_over(0, weight, is_last=True)
            except BaseException:
                self._abandon()
                raise
            self._end()

    def _rehearse(self, args: Any, kwargs: Any) -> Call:
        """The program of an update from this batch, which is not run. Raises Unsupported."""

        def stop(trace: Trace, inputs: Sequence[Any]) -> NoReturn:
            if self._accumulate > 1:
                whole.prepare(trace, inputs, is_last=False)
            raise _Rehearsed(whole.prepare(trace, inputs, is_last=True))

        whole = self._whole_step()
        obstacles.check_surroundings(self._model)
        obstacles.check_gradient_hooks(whole.updater.parameters)
        try:
            with undone(self._loss_fn, (self._model, args, kwargs)):  # the loss runs in earnest if Dynamo is off
                self._whole_capture(stop, self._model, args, kwargs)
        except _Rehearsed as rehearsed:
            return rehearsed.args[0]
        finally:
            if not self._update.microbatches:
                whole.updater.drop()
        raise Unsupported("Dynamo is off")

    # The three levels

    def _learn(self, args: Any, kwargs: Any, is_last: bool) -> Any:
        """An obstacle is reported only once the batch has run, since it may have been the user's own error."""
        update, obstacle, self._was_whole = self._update, None, False
        if not update.failure:
            try:
                result, self._was_whole = self._try_whole_step(args, kwargs, is_last)
                if self._was_whole:
                    return result
                warn("TrainStep's forward and backward run in PyTorch, since Dynamo is off")
                return self._backward(result, is_last)
            except Unsupported as found:
                obstacle, update.is_at_stake, update.is_exchanging = found.with_traceback(None), False, False
            except Error as error:
                if is_last or not self._ranks:
                    raise
                update.failure = error
        rollback = (not update.microbatches and update.rollback) or Rollback(self._modules)
        try:
            repeat = self._repeater(args, kwargs, obstacle)
            result, obstacle = self._forward(args, kwargs, obstacle, rollback)
            self._backward(result, is_last, repeat)
        except BaseException:
            self._signals.hold()
            rollback.restore()
            raise
        if obstacle:
            self._report(obstacle)
        return result

    def _try_whole_step(self, args: Any, kwargs: Any, is_last: bool) -> tuple[Any, bool]:
        """Raises Unsupported, and has then changed nothing."""
        whole = self._whole_step()
        obstacles.check_surroundings(self._model)
        obstacles.check_gradient_hooks(whole.updater.parameters)
        return self._whole_capture(functools.partial(self._run_whole, whole, is_last), self._model, args, kwargs)

    def _run_whole(self, whole: WholeStep, is_last: bool, trace: Trace, inputs: Sequence[Any]) -> list[Any]:
        call = whole.prepare(trace, inputs, is_last)
        self._signals.hold()
        if self._choose_updater(has_batch=True, own=whole.updater) is not whole.updater:
            raise BackendCan("another rank, or an earlier microbatch, needs that")
        self._update.is_at_stake = self._update.is_exchanging = is_last
        outputs = whole.run(trace, inputs, call)
        for callback in call.callbacks:
            self._update.is_whole = False
            warn_of(callback.fallback)
            count_fallback(callback.fallback.op)
        return outputs

    def _forward(
        self, args: Any, kwargs: Any, obstacle: Unsupported | None, rollback: Rollback
    ) -> tuple[Any, Unsupported | None]:
        """With autograd's history. Also gives what kept it from the level above.

        That is a BackendCan if it ran as one graph, and a GraphBreak if it ran in pieces.
        """
        first = obstacle
        if isinstance(obstacle, BackendCan):
            try:
                obstacles.check_surroundings(self._model)
                result, has_run = self._backend_capture(None, self._model, args, kwargs)
                return result, obstacle if has_run else Unsupported("Dynamo is off")
            except Unsupported as found:
                obstacle = (GraphBreak if isinstance(found, GraphBreak) else Unsupported)(str(found), found.op)
        try:
            if isinstance(obstacle, GraphBreak):
                try:
                    self._pieces = self._pieces or Pieces(self._loss_fn, self._modules, self._dynamic)
                    result, has_run = self._pieces(self._model, args, kwargs)
                    return result, obstacle if has_run else Unsupported(str(obstacle))
                except Unsupported as found:
                    obstacle = Unsupported(f"{first}, and {found}", first.op if first else None)
                    rollback.restore()
            return self._loss_fn(self._model, *args, **kwargs), obstacle
        except Exception:
            self._whole_capture.take_back()
            self._backend_capture.take_back()
            raise

    def _repeater(self, args: Any, kwargs: Any, obstacle: Unsupported | None) -> Repeat | None:
        """It has a copy of the batch, whose memory the loss function or a loader may use again."""
        if not needs_closure(self._optimizer):
            return None
        batch = tree_map_only(torch.Tensor, _copy_of, (args, kwargs))
        return functools.partial(self._repeat, batch, obstacle, current_autocast())

    def _repeat(self, batch: Any, obstacle: Unsupported | None, autocast: Autocast) -> tuple[float, float]:
        with autocast_as(autocast) if autocast else contextlib.nullcontext():
            args, kwargs = tree_map_only(torch.Tensor, _copy_of, batch)
            loss, weight = sum_and_weight(self._forward(args, kwargs, obstacle, Rollback(self._modules))[0])
        loss.backward()
        return loss.item(), weight

    def _backward(self, result: Any, is_last: bool, repeat: Repeat | None = None) -> Any:
        loss, weight = sum_and_weight(result)
        update, total = self._update, loss.item()
        if not is_last:
            try:
                require_finite(total)
            except Error as error:
                if not self._ranks:
                    raise
                update.failure = update.failure or error
        self._signals.hold()
        update.is_at_stake = True
        with autocast_off():
            loss.backward()  # even after a failure, as DDP and FSDP exchange gradients within it
        update.repeats += [repeat] if repeat else []
        self._choose_updater(has_batch=True)
        self._hand_over(total, weight, is_last)
        return result

    def _report(self, obstacle: Unsupported) -> None:
        updates_in_pytorch = self._updates_in_pytorch()
        if isinstance(obstacle, GraphBreak):
            rest = ", and updates in PyTorch" if updates_in_pytorch else ""
            warn(f"TrainStep compiles forward and backward in pieces{rest}, since {obstacle}")
        elif not isinstance(obstacle, BackendCan):
            subject = "TrainStep runs" if updates_in_pytorch else "TrainStep's forward and backward run"
            warn(f"{subject} in PyTorch, since {obstacle}", str(obstacle))
        elif updates_in_pytorch:
            warn(f"TrainStep's update runs in PyTorch, since {obstacle}")
        else:
            warn(f"TrainStep compiles forward and backward apart from the update, since {obstacle}")
        if obstacle.op:
            count_fallback(obstacle.op)

    # The updater

    def _whole_step(self) -> WholeStep:
        """For the optimizer as it is now. Raises Unsupported."""
        if self._whole is None or not self._fits(self._whole.updater):
            obstacles.check_kinds(named_parameters(self._model, self._optimizer))
            check_optimizer(self._optimizer)
            updater = LehrUpdater(self._model, self._optimizer, self._options, self._ranks)
            self._whole = WholeStep(self._model, updater)
        return self._whole

    def _updates_in_pytorch(self) -> bool:
        return isinstance(self._update.updater, TorchUpdater)

    def _fits(self, updater: LehrUpdater) -> bool:
        check_optimizer(self._optimizer)
        return updater.fits()

    def _choose_updater(self, has_batch: bool, own: LehrUpdater | None = None) -> Updater | None:
        """One for all ranks, and for all microbatches of the update. None if no rank has a batch."""
        update = self._update
        if update.updater is None:
            with contextlib.suppress(Unsupported):
                own = own or self._whole_step().updater
            batches, objections = float(has_batch), float(own is None)
            if self._ranks:
                batches, objections = self._ranks.total([batches, objections])
            if batches and objections:
                update.updater = TorchUpdater(self._model, self._optimizer, self._options, self._ranks, update.repeats)
            elif batches:
                update.updater = own
        elif isinstance(update.updater, LehrUpdater) and update.updater is not own:
            self._check_unchanged(update.updater)
        return update.updater

    def _check_unchanged(self, updater: LehrUpdater) -> None:
        """The gradients of the earlier microbatches are in the updater's memory, and of no use to another."""
        try:
            if self._fits(updater):
                return
            change = "its parameters, or their dtypes, shapes or strides, are others"
        except Unsupported as obstacle:
            change = str(obstacle)
        self._update.is_at_stake = self._update.is_exchanging = True  # all ranks make such a change alike
        self._update.rollback = None  # it would undo the user's own change
        raise RuntimeError(
            f"TrainStep: the optimizer has changed between the microbatches of one update ({change}); "
            "call step.flush() before such a change"
        )

    def _hand_over(self, total: float, weight: float, is_last: bool) -> None:
        """Gives the updater a microbatch whose gradients are in `p.grad`."""
        update = self._update
        assert update.updater
        update.is_exchanging = is_last
        if not update.failure:
            with autocast_off():
                update.updater.add(total, weight, is_last)
        elif is_last:
            self._clear_gradients()
            with contextlib.suppress(Error):
                update.updater.add(math.nan, 0, is_last=True)  # which every rank refuses
            raise update.failure

    # An update's start and end

    def _join_ranks(self) -> None:
        if self._ranks is None and Ranks.are_several(self._group):
            if any(type(module).__name__ == "FullyShardedDataParallel" for module in self._model.modules()):
                raise TypeError("TrainStep: the model is in a FullyShardedDataParallel; shard it with fully_shard")
            ranks = Ranks(self._group, parameters_of(self._optimizer)[0])
            state = dict(self._model.named_parameters()) | named_parameters(self._model, self._optimizer)
            state |= dict(self._model.named_buffers())
            state = {name: x for name, x in state.items() if not is_sharded(x)}
            ranks.check_alike(state)
            ranks.share(list(state.values()))
            self._ranks, self._whole = ranks, None

    def _clear_gradients(self) -> None:
        for group in self._optimizer.param_groups:
            for p in group["params"]:
                if p.grad is not None:
                    p.grad = None

    def _begin(self) -> _Update:
        update = self._update
        if update.updater is None:
            self._join_ranks()
        if not isinstance(update.updater, TorchUpdater):
            self._clear_gradients()
        return update

    def _end(self) -> None:
        assert self._update.updater
        if self._update.is_whole and not self._updates_in_pytorch():
            count_whole_step()
        self._grad_norm, self._update = self._update.updater.grad_norm, _Update()
        torch.clear_autocast_cache()  # an autocast around several calls would go on with the old weights
        if self._ranks:
            self._ranks.share(list(self._model.buffers()))

    def _abandon(self) -> None:
        update, self._update = self._update, _Update()
        self._clear_gradients()
        if updater := update.updater or (self._whole and self._whole.updater):
            updater.drop()
        if update.rollback:
            update.rollback.restore()

    def _exchanges_by_itself(self) -> bool:
        is_wrapped = any(isinstance(module, nn.parallel.DistributedDataParallel) for module in self._model.modules())
        return is_wrapped or any(map(is_sharded, parameters_of(self._optimizer)))

    def _recover(self, error: BaseException, is_last: bool) -> None:
        """Alone, an error before a microbatch has gradients costs only that batch. With ranks it costs all the update.

        The other ranks go on to the exchange, so this one counts the call, and meets them there to refuse it.
        """
        self._signals.hold()
        update = self._update
        if self._ranks and isinstance(error, Exception) and not (update.is_exchanging or self._exchanges_by_itself()):
            update.failure, update.microbatches = update.failure or error, update.microbatches + 1
            update.is_at_stake = False
            self._choose_updater(has_batch=True)
            if is_last:
                with contextlib.suppress(type(update.failure)):
                    self._hand_over(0, 0, is_last=True)
                self._abandon()
        elif update.is_at_stake or not update.microbatches:
            self._abandon()
