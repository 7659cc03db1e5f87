"""Updates by the optimizer's own step method, for the optimizers that lehr does not have."""

from __future__ import annotations

import math

import torch

from lehr._context import Error, Status
from lehr._step.options import Options
from lehr._step.ranks import Ranks
from lehr._step.score import Score


def _require_finite(what: str, number: float) -> None:
    if not math.isfinite(number):
        remedy = "lower the learning rate, or look for NaN and infinity in the batch"
        raise Error(Status.VALUE, f"step: {what} is not finite: found {number}; {remedy}")


class TorchUpdater:
    """Serves one update. The gradients of its microbatches add up in `p.grad`."""

    def __init__(self, optimizer: torch.optim.Optimizer, options: Options, ranks: Ranks | None) -> None:
        self._optimizer, self._options, self._ranks = optimizer, options, ranks
        self._parameters = [p for group in optimizer.param_groups for p in group["params"]]
        self._sum = self._weight = 0.0
        self.grad_norm: float | None = None
        self.drop()

    def backward(self, score: Score, is_last: bool) -> None:
        if not is_last:
            _require_finite("the loss", score.sum.item())
        score.sum.backward()
        self._sum += score.sum.item()
        self._weight += float(score.weight)
        if is_last:
            self.flush()

    def flush(self) -> None:
        self.is_updating = True
        if self._ranks:
            self._exchange(self._ranks)
        _require_finite("the loss", self._sum / self._weight if self._weight else math.nan)
        used = [p for p in self._parameters if p.grad is not None]
        for p in used if self._weight != 1 else ():
            p.grad.div_(self._weight)
        if self._options.clip_grad_norm:
            self.grad_norm = torch.nn.utils.clip_grad_norm_(used, self._options.clip_grad_norm).item()
            _require_finite("the gradient's norm", self.grad_norm)
        if self._options.clip_grad_value and used:
            torch.nn.utils.clip_grad_value_(used, self._options.clip_grad_value)
        self._optimizer.step()
        self.drop()

    def drop(self) -> None:
        self.is_updating = False
        for p in self._parameters:
            p.grad = None

    def _exchange(self, ranks: Ranks) -> None:
        is_used = [p.grad is not None for p in self._parameters]
        is_sparse = [p.grad is not None and p.grad.is_sparse for p in self._parameters]
        tally = ranks.total([self._sum, self._weight, *is_used, *is_sparse], self._parameters[0].device)
        self._sum, self._weight, *counts = tally
        for p, users, sparse_users in zip(self._parameters, counts, counts[len(is_used) :]):
            if users and p.grad is None:
                p.grad = torch.zeros_like(p).to_sparse(1) if sparse_users else torch.zeros_like(p)
        ranks.add_up([p.grad for p in self._parameters if p.grad is not None])
