"""Gives eager's gradients when the loss uses only some of a graph's outputs.

Autograd would pass zeros for the others. A weight that only they depend on would then get zeros in place of None, and
decay, and an infinity on their path would make NaN of the rest. So a tangent may be None here, and one program serves
every choice of them: it computes with zeros, but masks each term of a gradient whose tangents are all absent.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import fx

from lehr._stages import ON_HOST, is_tangent
from lehr._symbols import hint
from lehr._translate import base_of, example_of, is_plain_number

aten = torch.ops.aten
# The tangents that a value depends on. None among them means that it is there without any.
Sources = frozenset[fx.Node | None]


def _or_zeros(tangent: torch.Tensor | None, shape: Any, strides: Any, **options: Any) -> torch.Tensor:
    return torch.empty_strided(shape, strides, **options).zero_() if tangent is None else tangent


def _is_any_given(*tangents: torch.Tensor | None) -> torch.Tensor:
    return torch.tensor(any(tangent is not None for tangent in tangents), device="cpu")


def _if_any_given(gradient: torch.Tensor, *tangents: torch.Tensor | None) -> torch.Tensor | None:
    return gradient if any(tangent is not None for tangent in tangents) else None


def tangents_of(joint: fx.Graph) -> list[fx.Node]:
    """Without the token that orders side effects, which is always None."""
    return [node for node in joint.find_nodes(op="placeholder") if is_tangent(node) and "token" not in str(node.target)]


def fills_in_gradients(captured: fx.GraphModule) -> bool:
    """Whether Dynamo's graph has an autograd.Function with several results. One that is not used gets zeros."""
    calls = (node for node in captured.graph.nodes if getattr(node.target, "__name__", "") == "autograd_function_apply")
    return any(sum(user.target is operator.getitem and bool(user.users) for user in call.users) > 1 for call in calls)


def _sources(joint: fx.Graph, tangents: Sequence[fx.Node]) -> dict[fx.Node, Sources]:
    found: dict[fx.Node, Sources] = {tangent: frozenset([tangent]) for tangent in tangents}
    for node in joint.nodes:
        of_operands = [found[x] for x in node.all_input_nodes if x in found]
        if of_operands and node.op == "call_function" and not is_plain_number(node):
            # An autograd.Function may give a gradient of its own, as that of an auxiliary loss.
            adds_another = node.target is aten.add.Tensor and not all(x in found for x in node.args[:2])
            found[node] = frozenset([None] if adds_another else []).union(*of_operands)
    return found


def _needs_mask(term: fx.Node) -> bool:
    example = example_of(term)
    is_dense = isinstance(example, torch.Tensor) and example.layout == torch.strided
    return is_dense and (example.is_floating_point() or example.is_complex()) and base_of(term).target is not _or_zeros


class _Rewriter:
    def __init__(self, joint: fx.Graph, tangents: Sequence[fx.Node]) -> None:
        self.graph, self.tangents = joint, tangents

    def _call(self, function: Callable[..., Any], example: Any, *args: Any, **kwargs: Any) -> fx.Node:
        node = self.graph.call_function(function, args, kwargs)
        node.meta.update({"val": example, ON_HOST: function in (_or_zeros, _is_any_given, _if_any_given)})
        return node

    def _in_order(self, sources: Sources) -> list[fx.Node]:
        return [tangent for tangent in self.tangents if tangent in sources]

    def _numbers(self, op: Any, tangent: fx.Node, numbers: Iterable[Any]) -> list[Any]:
        numbers = list(numbers)
        for number in numbers:
            hint(number)  # the backward pass cannot know one that depends on the data
        return [n if isinstance(n, int) else self._call(op, n, tangent, axis) for axis, n in enumerate(numbers)]

    def fill(self, tangent: fx.Node) -> fx.Node:
        example, readers = example_of(tangent), list(tangent.users)
        shape = self._numbers(aten.sym_size.int, tangent, example.shape)
        strides = self._numbers(aten.sym_stride.int, tangent, example.stride())
        filled = self._call(_or_zeros, example, tangent, shape, strides, dtype=example.dtype, device=example.device)
        for reader in readers:
            reader.replace_input_with(tangent, filled)
        return filled

    def mask(self, term: fx.Node, sources: Sources) -> fx.Node:
        example = example_of(term)
        with example.fake_mode:
            flag, masked = torch.empty((), dtype=torch.bool, device="cpu"), torch.empty_like(example)
        is_given = self._call(_is_any_given, flag, *self._in_order(sources))
        return self._call(aten.where.ScalarOther, masked, is_given, term, 0)

    def optional(self, gradient: fx.Node, sources: Sources) -> fx.Node:
        return self._call(_if_any_given, example_of(gradient), gradient, *self._in_order(sources))


def allow_absent_tangents(joint: fx.Graph) -> None:
    """Rewrites the joint graph, so that any tangents but not all may be None."""
    tangents = tangents_of(joint)
    if len(tangents) < 2 or not any(tangent.users for tangent in tangents):
        return
    sources, rewriter, nodes = _sources(joint, tangents), _Rewriter(joint, tangents), list(joint.nodes)
    with joint.inserting_before(next(node for node in nodes if any(x in tangents for x in node.all_input_nodes))):
        sources |= {rewriter.fill(tangent): sources[tangent] for tangent in tangents}
    for node in nodes:
        is_output = node.op == "output"
        for term in node.all_input_nodes if is_output or node in sources else ():
            of_term = sources.get(term)
            if of_term is None or None in of_term or of_term == (set(tangents) if is_output else sources[node]):
                continue
            with joint.inserting_before(node):
                if is_output:
                    node.replace_input_with(term, rewriter.optional(term, of_term))
                elif _needs_mask(term):
                    node.replace_input_with(term, rewriter.mask(term, of_term))


class _SkipsNone:
    """Autograd calls a tensor's hook with a gradient of None, where eager mode would not have reached the tensor."""

    def __init__(self, hook: Callable[[torch.Tensor], Any]) -> None:
        functools.update_wrapper(self, hook)
        self._hook = hook

    def __call__(self, gradient: torch.Tensor | None) -> Any:
        return None if gradient is None else self._hook(gradient)


def pass_none_for_unused(results: Iterable[Any], inputs: Iterable[Any], first_node: int) -> None:
    """Tells the autograd node of the call that gave `results`. `first_node` is the sequence number before the call."""
    waiting = [x.grad_fn for x in results if isinstance(x, torch.Tensor)]
    while waiting:
        node = waiting.pop()
        if node is not None and node._sequence_nr() >= first_node:
            if isinstance(node, torch.autograd.function.BackwardCFunction):
                node.set_materialize_grads(False)
                break
            waiting += [source for source, _ in node.next_functions]
    for hooks in filter(None, (getattr(x, "_backward_hooks", None) for x in inputs)):
        hooks.update({key: _SkipsNone(hook) for key, hook in hooks.items() if not isinstance(hook, _SkipsNone)})
