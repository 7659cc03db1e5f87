#!/usr/bin/env python3
"""Run PyTorch's own OpInfo samples through lehr.TrainStep, in float32, with the values of edge_values.py too.

Results and gradients must be eager's, and a step must be refused just when eager's gradient is not finite. A sample
that is not one program is left out: opinfo.py covers the level below, and has the same options and exit status.
"""

import argparse
import contextlib
import math
import sys
from typing import Any
from unittest import mock

import opinfo
import torch
from edge_values import copied, edge_cases
from opinfo import Outcome
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map_only

import lehr
from lehr._context import Context, Unsupported

# lehr refuses an update that it cannot show to stay finite, which may be so from such a gradient on.
NEAR_OVERFLOW = 1e34


def is_trained(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.requires_grad and x.layout == torch.strided


def has_gradients_below(limit: float, outcome: Outcome) -> bool:
    return all(x is None or (x.abs() < limit).all() for name, x in outcome.items() if name.startswith("gradient"))


def has_no_finite_square(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and not x.square().isfinite().all()


def less_weights(x: Any, weights: list[torch.Tensor | None]) -> Any:
    """Takes one of the weights for each tensor. Dynamo is many times slower to trace PyTorch's own tree_map."""
    if isinstance(x, torch.Tensor):
        weight = weights.pop(0)
        return x if weight is None else x - weight
    if type(x) is dict:
        return {key: less_weights(part, weights) for key, part in x.items()}
    return type(x)([less_weights(part, weights) for part in x]) if type(x) in (tuple, list) else x


def flattened(y: Any) -> list[Any]:
    return [leaf for part in y for leaf in flattened(part)] if isinstance(y, tuple | list) else [y]


class Trial:
    """One sample of an op. Each operand that has a gradient is the sample's less a weight, which stays zero."""

    def __init__(self, op: Any, arguments: Any, dynamic: bool) -> None:
        self.op, self.is_random = op, False
        tensors = [x for x in tree_leaves(arguments) if isinstance(x, torch.Tensor)]
        self.shapes = [x.shape if is_trained(x) else None for x in tensors]
        generator = torch.Generator().manual_seed(0)
        args, kwargs = copied(arguments)
        self.tangents = {
            i: torch.randn((*y.shape, 2) if y.is_complex() else y.shape, generator=generator).double()
            for i, y in enumerate(flattened(op.op(*args, **kwargs)))
            if is_trained(y)
        }
        self.model = self.new_model(torch.float32)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0, momentum=0.5)  # which first keeps the gradient
        self.step = lehr.TrainStep(self.model, self.optimizer, self.loss, dynamic=None if dynamic else False)

    def new_model(self, dtype: torch.dtype) -> nn.Module:
        """The last weight gives a gradient to a loss that would have none."""
        weights = [None if s is None else nn.Parameter(torch.zeros(s, dtype=dtype)) for s in (*self.shapes, ())]
        model = nn.ParameterList(weight for weight in weights if weight is not None)
        model.weights = weights
        return model

    def loss(self, model: nn.Module, arguments: Any, has_gaps: bool = False) -> tuple[torch.Tensor, list[Any]]:
        args, kwargs = less_weights(arguments, list(model.weights))
        if has_gaps:  # PyTorch then runs its scalar loops, of which some differ from its vector loops at NaN and at -0
            args = tree_map_only(torch.Tensor, lambda x: torch.stack([x, x], -1)[..., 0], args)
        results, total = flattened(self.op.op(*args, **kwargs)), model.weights[-1].double()
        for i, tangent in self.tangents.items():
            y = (torch.view_as_real(results[i].resolve_conj()) if results[i].is_complex() else results[i]).double()
            if self.op.name in ("half", "bfloat16") and args[0].dtype == torch.float64:
                y = y.detach() + (args[0] - args[0].detach())  # the exact gradient is not rounded to 16 bits
            total = total + (torch.where(y.detach().abs() < math.inf, y, 0) * tangent).sum()
        return total, results

    @staticmethod
    def batch(arguments: Any, dtype: torch.dtype = torch.float32) -> Any:
        return tree_map_only(torch.Tensor, torch.Tensor.detach, copied(arguments, dtype))

    @staticmethod
    def outcome(results: list[Any], gradients: list[torch.Tensor | None]) -> Outcome:
        found = {f"result {i}": y for i, y in enumerate(results)}
        return found | {f"gradient {i}": gradient for i, gradient in enumerate(gradients)}

    def in_eager(self, arguments: Any, dtype: torch.dtype = torch.float32, has_gaps: bool = False) -> Outcome:
        model = self.new_model(dtype)
        total, results = self.loss(model, self.batch(arguments, dtype), has_gaps)
        total.backward()
        return self.outcome(results, [p.grad for p in model])

    def in_lehr(self, arguments: Any) -> Outcome:
        self.optimizer.state.clear()
        _, results = self.step(self.batch(arguments))
        return self.outcome(results, [self.optimizer.state.get(p, {}).get("momentum_buffer") for p in self.model])

    def judge(self, arguments: Any) -> tuple[str, str] | None:
        """What went wrong, if anything. It raises what eager mode does."""
        eager = exact = self.in_eager(arguments)
        with contextlib.suppress(Exception):  # it may be PyTorch's float32 that has lost digits, or overflowed
            exact = self.in_eager(arguments, torch.float64)
        try:
            found = self.in_lehr(arguments)
        except lehr.Error as error:
            if "variance is not finite" in str(error) and any(map(has_no_finite_square, tree_leaves(arguments))):
                return None
            limit = NEAR_OVERFLOW if "could overflow" in str(error) else torch.finfo(torch.float32).max
            is_sound = has_gradients_below(limit, eager) and has_gradients_below(limit, exact)
            return ("wrong", f"it is refused: {error}") if is_sound else None
        except Exception as error:
            return "crash", " ".join(str(error).split())[:400]
        if not has_gradients_below(math.inf, found):
            return "wrong", "a gradient that is not finite is not refused"
        if self.is_random:
            found, eager, exact = tree_map_only(torch.Tensor, torch.zeros_like, (found, eager, exact))
        why = opinfo.first_difference(self.op, found, eager, exact)
        if why and "as_strided" not in self.op.name:
            why = opinfo.first_difference(self.op, found, eager, exact, self.in_eager(arguments, has_gaps=True))
        return ("wrong", why) if why else None


def new_context(compiles: bool, gpu: Any) -> Context:
    context = Context(gpu)
    context.use_compiler(compiles)
    return context


def run_sample(op: Any, sample: Any, options: argparse.Namespace) -> tuple[str, str, int]:
    """The verdict, its details, and the number of edge cases."""
    arguments = ((sample.input, *sample.args), sample.kwargs)
    try:
        trial = Trial(op, arguments, options.dynamic)
        trial.in_eager(arguments)
    except Exception:
        return "not captured", "eager mode fails", 0
    try:
        with mock.patch("lehr._step.lehr_updater.Context", lambda gpu: new_context(not options.eager, gpu)):
            call = trial.step._rehearse((trial.batch(arguments),), {})
    except Unsupported as obstacle:
        return "falls back", str(obstacle), 0
    trial.is_random = call.step.signature.draws_random_numbers or op.has_nondeterministic_output
    count, faults = 0, []
    fallbacks = sorted({callback.fallback.op for callback in call.callbacks})
    edges = () if any(map(opinfo.UNSAFE_ON_EDGES.search, fallbacks)) else edge_cases(op, arguments, options.seed)
    for name, case in [("as it is", arguments), *edges]:
        with contextlib.suppress(Exception):
            fault = trial.judge(case)
            count += case is not arguments
            if fault:
                is_at_edge = fault[0] == "wrong" and case is not arguments
                faults.append(("wrong at edges" if is_at_edge else fault[0], f"{name}: {fault[1]}"))
    best = "falls back" if fallbacks else "compiled"
    verdict = max((verdict for verdict, _ in faults), key=opinfo.VERDICTS.index, default=best)
    return verdict, "; ".join(why for _, why in faults) or " ".join(f"{name} (a callback)" for name in fallbacks), count


if __name__ == "__main__":
    sys.exit(opinfo.main(run_sample, __doc__))
