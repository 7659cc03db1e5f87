"""Hides single calls of Dynamo's graph from tracing, so that they run as in eager mode, forward and backward.

While AOTAutograd traces, such a call is one op, and so is its gradient, which runs the call again under autograd.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from lehr._autocast import autocast_as, current_autocast

_library = torch.library.Library("lehr_eager", "DEF")
Call = Callable[..., torch.Tensor]
_calls: list[Call] = []  # an op can only be given the number of one
_functions: dict[object, Callable[..., Any]] = {}  # that run in the ops' place


def _forward(number: int, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
    return _calls[number](*inputs)


def _example_result(number: int, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
    return torch.empty_like(_forward(number, inputs))


def _backward(number: int, inputs: Sequence[torch.Tensor], dy: torch.Tensor, positions: Sequence[int]) -> Any:
    leaves = [x.detach().requires_grad_(i in positions) for i, x in enumerate(inputs)]
    with torch.enable_grad():
        found = torch.autograd.grad(_calls[number](*leaves), [leaves[i] for i in positions], dy, materialize_grads=True)
    return [example.copy_(x) for example, x in zip(_example_gradients(number, inputs, dy, positions), found)]


def _example_gradients(_: int, inputs: Sequence[torch.Tensor], dy: torch.Tensor, positions: Sequence[int]) -> Any:
    return [torch.empty_like(inputs[i]) for i in positions]


def _define(name: str, schema: str, function: Callable[..., Any], example: Callable[..., Any]) -> Any:
    _library.define(name + schema)
    torch.library.register_fake(f"lehr_eager::{name}", example, lib=_library)
    op = getattr(torch.ops.lehr_eager, name).default
    _functions[op] = function
    return op


@functools.cache
def _ops(name: str) -> tuple[Any, Any]:
    """They have the call's name, which the user reads in the warning."""
    of_gradients = "(int number, Tensor[] inputs, Tensor dy, int[] positions) -> Tensor[]"
    return (
        _define(name, "(int number, Tensor[] inputs) -> Tensor", _forward, _example_result),
        _define(f"{name}_backward", of_gradients, _backward, _example_gradients),
    )


class _Hidden(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, name: str, number: int, *inputs: torch.Tensor) -> torch.Tensor:
        ctx.name, ctx.number = name, number
        ctx.save_for_backward(*inputs)
        return _ops(name)[0](number, inputs)

    @staticmethod
    def backward(ctx: Any, dy: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        inputs, positions = ctx.saved_tensors, [i for i, is_needed in enumerate(ctx.needs_input_grad[2:]) if is_needed]
        found = dict(zip(positions, _ops(ctx.name)[1](ctx.number, inputs, dy, positions)))
        return None, None, *map(found.get, range(len(inputs)))


@dataclass(frozen=True)
class _Operand:
    position: int


def _is_plain(example: Any) -> bool:
    return isinstance(example, torch.Tensor) and hasattr(example, "fake_mode") and example.layout == torch.strided


def hide(node: fx.Node, name: str) -> None:
    """Leaves the node as it is if it takes a symbolic number, or any but plain tensors."""
    operands = node.all_input_nodes
    if "out" in node.kwargs or not all(_is_plain(x.meta.get("example_value")) for x in (node, *operands)):
        return
    function = getattr(torch.Tensor, str(node.target)) if node.op == "call_method" else node.target
    arguments = fx.map_arg((node.args, node.kwargs), lambda x: _Operand(operands.index(x)))

    def call(*inputs: torch.Tensor) -> torch.Tensor:
        args, kwargs = fx.node.map_aggregate(arguments, lambda x: inputs[x.position] if isinstance(x, _Operand) else x)
        return function(*args, **kwargs)

    def hidden_call(*inputs: torch.Tensor) -> torch.Tensor:
        if all(type(x) in (torch.Tensor, torch.nn.Parameter) for x in inputs):
            return call(*inputs)
        autocast = current_autocast()  # it is off when the traced graph runs
        _calls[number] = lambda *inputs: autocast_as(autocast)(call)(*inputs)
        return _Hidden.apply(name, number, *inputs)

    number = len(_calls)
    _calls.append(call)
    with node.graph.inserting_before(node):
        hidden = node.graph.call_function(hidden_call, tuple(operands))
    node.replace_all_uses_with(hidden, propagate_meta=True)
    node.graph.erase_node(node)


def reveal(host: fx.Graph) -> None:
    """After tracing. The ops have no kernels, since autograd is off within one."""
    for node in host.nodes:
        if node.op == "call_function":
            node.target = _functions.get(node.target, node.target)
