"""Optimizers such as LBFGS, whose step takes a closure that computes the loss and its gradients again."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable

import torch

from lehr._internals import tree_map_only
from lehr._step.mirror import parameters_of


@functools.lru_cache
def _requires_closure(step: Callable[..., object]) -> bool:
    closure = inspect.signature(step).parameters.get("closure")
    return closure is not None and closure.default is closure.empty


def needs_closure(optimizer: torch.optim.Optimizer) -> bool:
    return isinstance(optimizer, torch.optim.LBFGS) or _requires_closure(type(optimizer).step)


def step_with_closure(optimizer: torch.optim.Optimizer, loss: float, evaluate: Callable[[], float]) -> None:
    """`loss` and `p.grad` are those of the present weights, and serve a first call of the closure there.

    `evaluate` leaves new gradients in `p.grad`. If it raises, the weights and the state are put back.
    """
    parameters = parameters_of(optimizer)
    weights = [p.detach().clone() for p in parameters]
    state = {p: tree_map_only(torch.Tensor, torch.clone, entry) for p, entry in optimizer.state.items()}
    unused = [[None if p.grad is None else p.grad.clone() for p in parameters]]

    def closure() -> torch.Tensor:
        gradients = unused.pop() if unused and all(map(torch.equal, parameters, weights)) else None
        unused.clear()
        for p, gradient in zip(parameters, gradients or [None] * len(parameters)):
            p.grad = gradient
        with torch.enable_grad():
            return torch.tensor(loss if gradients else evaluate(), dtype=torch.float64)

    try:
        optimizer.step(closure)
    except BaseException:
        for p, weight in zip(parameters, weights):
            p.detach().copy_(weight)
        optimizer.state.clear()
        optimizer.state.update(state)
        raise
