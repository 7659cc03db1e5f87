"""The table of rules.

A rule takes an Op, and then all arguments of the op's schema in order, but for those that only describe the result
(dtype, device, memory_format and the like). Tensors come as Values, and symbolic numbers as sizes or scalar Values. It
gives a Value, or one for each result, which is then cast and broadcast to what PyTorch would give. To decline it raises
Unsupported. lehr may differentiate what a rule records, so its gradient must be PyTorch's too.

Values of 16 bits need no casts: lehr computes in float32, and rounds what it stores or compares. So a rule that
compares a value of its own making, which PyTorch's kernel would not round, needs `in_float32`.

An op with no rule is taken apart by PyTorch's own decomposition, if it has one.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch

from lehr._context import Unsupported
from lehr._graph import Graph
from lehr._internals import decomposition_table
from lehr._tensors import HALVES
from lehr._values import Operand, Size, Value

aten, prims = torch.ops.aten, torch.ops.prims


@dataclass(frozen=True)
class Op:
    """One call of an op."""

    graph: Graph
    target: torch._ops.OpOverload
    arguments: Sequence[Any]  # as fake tensors, like the result
    result: Any
    notes: dict[Value, Any]
    is_widened: bool = False  # by `in_float32`

    @property
    def example(self) -> torch.Tensor:
        """The first result."""
        return self.result[0] if isinstance(self.result, tuple | list) else self.result

    @property
    def dtype(self) -> torch.dtype:
        return torch.float32 if self.is_widened and self.example.dtype in HALVES else self.example.dtype

    @property
    def shape(self) -> tuple[Size, ...]:
        return self.graph.shape_of(self.example)

    def note(self, value: Value) -> Any:
        """What the rule that made the value has left in `notes`."""
        if value not in self.notes:
            raise Unsupported("its forward op does")
        return self.notes[value]

    def cast(self, x: Operand) -> Value:
        """To the result's dtype."""
        return self.graph.value(x, self.dtype)


Rule = Callable[..., Any]
R = TypeVar("R", bound=Rule)
_rules: dict[tuple[str, bool], Rule] = {}


def rule(names: str, *, on_complex: bool = False) -> Callable[[R], R]:
    """Registers a rule for ops such as "add.Tensor" or "prims.add", or for all overloads of "add" that write nothing.

    With `on_complex`, it is for the calls that take or give a complex tensor, and otherwise for the rest.
    """

    def register(function: R) -> R:
        for name in names.split():
            _rules[name if name.startswith(("prims.", "lehr.", "transformers.")) else f"aten.{name}", on_complex] = (
                function
            )
        return function

    return register


def in_float32(function: Rule) -> Rule:
    """The rule sees float32 where its operands and its result have 16 bits."""

    @functools.wraps(function)
    def widening(op: Op, *arguments: Any) -> Any:
        return function(replace(op, is_widened=True), *(x.widened() if isinstance(x, Value) else x for x in arguments))

    return widening


def rule_for(target: torch._ops.OpOverload, is_complex: bool) -> Rule | None:
    exact = _rules.get((str(target), is_complex))
    return exact or (None if target._schema.is_mutable else _rules.get((str(target.overloadpacket), is_complex)))


def decomposition_for(target: torch._ops.OpOverload) -> Rule | None:
    if torch._C._dispatch_has_kernel_for_dispatch_key(target.name(), "CompositeImplicitAutograd"):
        return target.decompose
    is_random = torch.Tag.nondeterministic_seeded in target.tags
    return None if is_random else decomposition_table.get(target)


def axis_of(x: Value, dim: int) -> int:
    """From 0. PyTorch lets a scalar have the axis 0, or -1."""
    return dim % max(x.rank, 1)


def at_least_1d(x: Value) -> Value:
    return x if x.rank else x.unsqueeze(0)


def gradients(
    function: Callable[..., Value], inputs: Sequence[Value | None], dy: Value, wanted: Sequence[bool] | None = None
) -> list[Value | None]:
    """Lets lehr differentiate `function`. It merges what that records with the same nodes of the forward pass."""
    twins = [None if x is None else x.op("detach") for x in inputs]
    return gradients_of(function(*twins), twins, dy, wanted)


def gradients_of(
    y: Value, twins: Sequence[Value | None], dy: Value, wanted: Sequence[bool] | None = None
) -> list[Value | None]:
    chosen = {i: x for i, x in enumerate(twins) if x is not None and (wanted is None or wanted[i])}
    found = dict(zip(chosen, y.graph.gradients(y, dy, list(chosen.values()))))
    return [found.get(i) for i in range(len(twins))]
