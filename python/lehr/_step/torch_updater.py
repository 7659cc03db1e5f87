"""Updates by the optimizer's own step method, for the optimizers that lehr does not have."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence

import torch
from torch import nn

from lehr._context import Error, Status
from lehr._step.closures import needs_closure, step_with_closure
from lehr._step.mirror import named_parameters, parameters_of
from lehr._step.options import Options
from lehr._step.ranks import Ranks, is_sharded, local_part

_IN_THE_BATCH = "lower the learning rate, or look for NaN and infinity in the batch"
_IN_THE_MODEL = "lower the learning rate, or look for a root or a logarithm of 0 in the model"

# Runs a microbatch's forward and backward pass again, and gives its loss's sum and weight.
Repeat = Callable[[], tuple[float, float]]


def require_finite(number: float, what: str = "the loss", remedy: str = _IN_THE_BATCH) -> None:
    if not math.isfinite(number):
        raise Error(Status.VALUE, f"step: {what} is not finite: found {number}; {remedy}")


def _is_finite(gradient: torch.Tensor) -> bool:
    """A finite sum settles it in one pass."""
    elements = gradient.coalesce().values() if gradient.is_sparse else local_part(gradient)
    return bool(elements.sum().isfinite() or elements.isfinite().all())


def _norm_of(gradients: Sequence[torch.Tensor]) -> float:
    sharded = [gradient for gradient in gradients if is_sharded(gradient)]
    plain = [g.coalesce().values() if g.is_sparse else g for g in gradients if not is_sharded(g)]
    shard_norms = (torch.linalg.vector_norm(gradient).full_tensor().item() for gradient in sharded)
    return math.hypot(nn.utils.get_total_norm(plain).item(), *shard_norms)


class TorchUpdater:
    """Serves one update. The gradients of its microbatches add up in `p.grad`."""

    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        options: Options,
        ranks: Ranks | None,
        repeats: Sequence[Repeat],
    ) -> None:
        """If the optimizer needs a closure, `repeats` will have an entry for each microbatch."""
        self._repeats = repeats
        self._model, self._optimizer, self._options, self._ranks = model, optimizer, options, ranks
        self._sum = self._weight = 0.0
        self.grad_norm: float | None = None

    def drop(self) -> None:
        self._sum = self._weight = 0.0

    def add(self, total: float, weight: float, is_last: bool) -> None:
        self._sum += total
        self._weight += weight
        if is_last:
            self._update(parameters_of(self._optimizer))

    def _update(self, parameters: Sequence[torch.Tensor]) -> None:
        loss = self._finish_gradients(parameters)
        if needs_closure(self._optimizer):
            step_with_closure(self._optimizer, loss, lambda: self._evaluate_again(parameters))
        else:
            self._optimizer.step()
        for p in parameters:
            p.grad = None

    def _evaluate_again(self, parameters: Sequence[torch.Tensor]) -> float:
        self.drop()
        try:
            for repeat in self._repeats:
                self.add(*repeat(), is_last=False)
        except Exception:
            self._sum = math.nan  # which every rank refuses
            with contextlib.suppress(Error):
                self._finish_gradients(parameters)
            raise
        return self._finish_gradients(parameters)

    def _finish_gradients(self, parameters: Sequence[torch.Tensor]) -> float:
        """Averages, checks and clips them. Gives the loss of all microbatches and ranks."""
        if self._ranks:
            self._exchange(self._ranks, parameters)
        require_finite(self._sum / self._weight if self._weight else math.nan)
        used = [p for p in parameters if p.grad is not None]
        for p in used:
            # FSDP has averaged over the ranks, where `_exchange` adds up.
            divisor = self._weight / (self._ranks.count if self._ranks and is_sharded(p) else 1)
            if divisor != 1:
                p.grad.div_(divisor)
        self._require_finite_gradients(parameters)
        if limit := self._options.clip_grad_norm:
            norm = _norm_of([p.grad for p in used])
            require_finite(norm, "the gradients' norm", _IN_THE_MODEL)
            self.grad_norm, share = norm, limit / (norm + 1e-6)
            for p in used if share < 1 else ():
                p.grad.mul_(share)
        if limit := self._options.clip_grad_value:
            for p in used:
                p.grad.clamp_(-limit, limit)
        return self._sum / self._weight

    def _require_finite_gradients(self, parameters: Sequence[torch.Tensor]) -> None:
        faults: Sequence[float] = [p.grad is not None and not _is_finite(p.grad) for p in parameters]
        if self._ranks and any(map(is_sharded, parameters)):  # each rank sees only its shards
            faults = self._ranks.total(faults)
        for p, is_faulty in zip(parameters, faults):
            if is_faulty:
                name = next(name for name, q in named_parameters(self._model, self._optimizer).items() if q is p)
                raise Error(Status.VALUE, f"step: the gradient is not finite for {name}; {_IN_THE_MODEL}")

    def _exchange(self, ranks: Ranks, parameters: Sequence[torch.Tensor]) -> None:
        replicated = [p for p in parameters if not is_sharded(p)]
        is_used = [p.grad is not None for p in replicated]
        is_sparse = [p.grad is not None and p.grad.is_sparse for p in replicated]
        tally = ranks.total([self._sum, self._weight, *is_used, *is_sparse])
        self._sum, self._weight, *counts = tally
        for p, users, sparse_users in zip(replicated, counts, counts[len(is_used) :]):
            if users and p.grad is None:
                p.grad = torch.zeros_like(p).to_sparse(1) if sparse_users else torch.zeros_like(p)
        ranks.add_up([p.grad for p in replicated if p.grad is not None])
