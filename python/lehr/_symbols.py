"""Reads PyTorch's symbolic sizes. Only `guard_signs` compares one, which adds a guard."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch

from lehr._context import Unsupported

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def expression(number: Any) -> sympy.Expr:
    return number.node.expr if isinstance(number, SYMBOLIC) else sympy.sympify(number)


def hint(number: Any) -> int:
    """The number in the call that is being compiled."""
    value = number.node.hint if isinstance(number, SYMBOLIC) else number
    if value is None:
        raise Unsupported("a size depends on the data")
    return value


def symbol_hints(number: Any) -> dict[sympy.Symbol, int]:
    """The symbols of `number` that stand for sizes and other integer inputs, and not for data."""
    if not isinstance(number, SYMBOLIC):
        return {}
    env = number.node.shape_env
    known = env.backed_var_to_val if hasattr(env, "backed_var_to_val") else env.var_to_val
    symbols = sorted(number.node.expr.free_symbols, key=str)
    return {s: int(known[s]) for s in symbols if s in known and s.is_integer}


def follows_from_inputs(number: Any) -> bool:
    """Whether its expression has only sizes and other integer inputs, and nothing from the data."""
    return expression(number).free_symbols <= symbol_hints(number).keys()


def guard_signs(inputs: Sequence[Any]) -> None:
    """lehr's symbols are never negative, so Dynamo must compile again if an integer input changes its sign."""
    for x in inputs:
        if isinstance(x, torch.SymInt) and expression(x) in symbol_hints(x):
            bool(x >= 0)


def evaluate(expr: sympy.Expr, values: Mapping[sympy.Symbol, int]) -> Any:
    if expr.free_symbols:
        expr = expr.xreplace({symbol: sympy.Integer(values[symbol]) for symbol in expr.free_symbols})
    if expr in (sympy.true, sympy.false):
        return bool(expr)
    return int(expr) if expr.is_Integer else float(expr)


@dataclass(frozen=True)
class Source:
    """Where a call's inputs show a symbol's value: as an integer, or as a tensor's size or stride."""

    position: int
    method: str | None = None
    axis: int = 0

    def read(self, inputs: Sequence[Any]) -> int:
        found = inputs[self.position]
        return getattr(found, self.method)(self.axis) if self.method else found


def _candidates(examples: Sequence[Any]) -> Iterator[tuple[Any, Source]]:
    for position, example in enumerate(examples):
        if isinstance(example, torch.SymInt):
            yield example, Source(position)
    for position, example in enumerate(examples):
        if isinstance(example, torch.Tensor) and example.layout == torch.strided and not example.is_nested:
            for method in ("size", "stride"):
                for axis, number in enumerate(getattr(example, method)()):
                    yield number, Source(position, method, axis)


def sources_of_symbols(examples: Sequence[Any]) -> dict[sympy.Symbol, Source]:
    found: dict[sympy.Symbol, Source] = {}
    for number, source in _candidates(examples):
        if expression(number).is_Symbol:
            found.setdefault(expression(number), source)
    return found
