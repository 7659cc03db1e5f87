"""Keeps a user's assertions on numbers that come from the data, and makes them ops on tensors, which lehr compiles.

Dynamo drops one on a float. And once tracing has been told that a number equals another, it puts the other in its
place, so that the assertion seems to hold whatever the data.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from torch import Tensor, fx

from lehr._context import Unsupported
from lehr._symbols import SYMBOLIC, expression, follows_from_inputs
from lehr._translate import captured_example

aten = torch.ops.aten
_MESSAGE = "an assertion failed"
_UNTRACEABLE = "PyTorch cannot trace an assertion on a number that depends on the data"
_OPERATORS = "eq ne lt le gt ge and_ or_ add sub mul truediv floordiv mod pow neg abs"
_ON_TENSORS: dict[str, Callable[..., Tensor]] = {name: getattr(operator, name) for name in _OPERATORS.split()} | {
    "cast_symbool_to_symint_guardless": torch.clone,
    "ceil": torch.ceil,
    "floor": torch.floor,
    "sym_float": torch.clone,
    "sym_int": torch.trunc,
    "sym_ite": lambda condition, a, b: torch.where(condition.bool(), a, b),
    "sym_max": torch.maximum,
    "sym_min": torch.minimum,
    "sym_not": torch.logical_not,
    "trunc": torch.trunc,
}


def _truth_of(node: fx.Node) -> Any:
    example = captured_example(node)
    example = example != 0 if isinstance(example, torch.SymFloat) else example
    return expression(example) if isinstance(example, torch.SymBool) else None


def keeping_assertions_on_floats(output: Any) -> contextlib.AbstractContextManager[Any]:
    """While Dynamo compiles a frame into its OutputGraph. PyTorch 2.7 would drop the op's overload again."""
    shapes = torch.fx.experimental.symbolic_shapes
    usual = shapes.expect_true

    def expect_true(condition: Any, *rest: Any) -> bool:
        is_of_data = isinstance(condition, torch.SymBool) and not condition.node.has_hint()
        if is_of_data and not all(symbol.is_integer for symbol in expression(condition).free_symbols):
            wanted = expression(condition)
            node = next((node for node in reversed(output.graph.nodes) if _truth_of(node) == wanted), None)
            if node:  # or else it is a check within one of PyTorch's ops
                arguments = (fx.Proxy(node, output.current_tracer), _MESSAGE)
                output.create_proxy("call_function", aten._assert_scalar, arguments, {})
        return usual(condition, *rest)

    return mock.patch.object(shapes, "expect_true", expect_true)


def _insert(place: fx.Node, function: Callable[..., Any], *arguments: Any) -> fx.Node:
    with place.graph.inserting_before(place):
        node = place.graph.call_function(function, arguments)
    node.stack_trace = place.stack_trace
    return node


def _copy_of_item(x: Tensor) -> Tensor:
    return x.detach().reshape(()).clone()


def _count_of_chosen(mask: Tensor) -> Tensor:
    return (mask != 0).sum()


def _compute(name: str, dtype: torch.dtype, *operands: Any) -> Tensor:
    tensors = (x.to(dtype) if isinstance(x, Tensor) else torch.scalar_tensor(x, dtype=dtype) for x in operands)
    return _ON_TENSORS[name](*tensors)


def _mask_of(selection: fx.Node) -> fx.Node:
    if selection.target in ("nonzero", torch.nonzero):
        return selection.args[0]
    if (
        selection.target is operator.getitem
        and getattr(captured_example(selection.args[1]), "dtype", None) == torch.bool
    ):
        return selection.args[1]
    raise Unsupported(_UNTRACEABLE)


class _Twins:
    """Gives each number that comes from the data a twin, which is a tensor."""

    def __init__(self) -> None:
        self._found: dict[fx.Node, fx.Node | None] = {}
        self._selections: list[fx.Node] = []

    def of(self, node: fx.Node) -> fx.Node | None:
        if node not in self._found:
            self._found[node] = self._new(node) if isinstance(captured_example(node), (*SYMBOLIC, int, float)) else None
        return self._found[node]

    def _new(self, node: fx.Node) -> fx.Node | None:
        if (node.op, node.target) == ("call_method", "item"):
            return _insert(node, _copy_of_item, node.args[0])
        seems_known = follows_from_inputs(captured_example(node))
        # Dynamo takes every other size from the inputs.
        if node.target is aten.sym_size.int and node.args[0].op != "placeholder" and seems_known:
            self._selections.append(node.args[0])
            return _insert(node.args[0], _count_of_chosen, _mask_of(node.args[0]))
        operands = fx.map_arg(node.args, lambda x: self.of(x) or x)
        if operands == node.args:
            return None
        name = getattr(node.target, "__name__", "")
        if name in _ON_TENSORS:
            has_floats = any(isinstance(captured_example(x), torch.SymFloat | float) for x in (node, *node.args))
            return _insert(node, _compute, name, torch.float64 if has_floats else torch.int64, *operands)
        if seems_known:
            raise Unsupported(_UNTRACEABLE)
        return None

    def erase_unused_originals(self) -> None:
        """A selection by a mask that was only counted would otherwise be left to PyTorch."""
        numbers = [node for node, twin in self._found.items() if twin]  # each after its operands
        for node in dict.fromkeys([*reversed(numbers), *self._selections]):
            if not node.users:
                node.graph.erase_node(node)


def assert_on_tensors(module: fx.GraphModule) -> None:
    """Of Dynamo's graph. Raises Unsupported if only eager mode would check one."""
    twins = _Twins()
    for node in module.graph.nodes:
        is_assertion = node.target in (aten._assert_scalar, aten._assert_scalar.default)
        if is_assertion and isinstance(node.args[0], fx.Node) and (condition := twins.of(node.args[0])):
            _insert(node, torch._assert_async, condition, _MESSAGE)
            module.graph.erase_node(node)
    twins.erase_unused_originals()
    module.recompile()
