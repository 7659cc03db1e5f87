"""Shares a graph's ops between lehr and PyTorch.

All that lehr can do becomes one step, which pauses wherever PyTorch needs a value: for an op that lehr lacks, and
between the forward and the backward pass. What is left for PyTorch is the host graph, which calls the stages in turn.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import sympy
import torch
from torch import fx

from lehr._checkpoints import checkpoint_of, has_checkpoints, set_checkpoint
from lehr._composites import is_stand_in, operands_read
from lehr._context import Error, Unsupported, context_for
from lehr._gpu import gpu_of
from lehr._graph import Graph, record
from lehr._internals import detect_fake_mode, tree_leaves
from lehr._library import lib
from lehr._replay import Step
from lehr._strides import nodes_with_visible_layouts
from lehr._symbols import evaluate, expression, sources_of_symbols
from lehr._translate import (
    Translator,
    base_of,
    example_of,
    is_check_of_metadata,
    is_plain_number,
    is_view,
    op_name,
    operands_of,
    where_of,
)

ON_HOST = "lehr_on_host"  # in a node's meta: it is lehr's own glue, which the host runs wherever it is needed


@dataclass(frozen=True)
class Fallback:
    """An op that PyTorch runs."""

    op: str
    reason: str
    where: str
    is_general: bool  # the reason holds for any op, as a dtype does


@dataclass
class Staged:
    host: fx.Graph = field(default_factory=fx.Graph)
    step: Step | None = None
    fallbacks: list[Fallback] = field(default_factory=list)
    # The host graph's nodes up to the last of the forward pass, and its outputs.
    forward: list[fx.Node] = field(default_factory=list)
    forward_outputs: list[Any] = field(default_factory=list)
    backward_outputs: list[Any] = field(default_factory=list)


def is_tangent(node: fx.Node) -> bool:
    return node.op == "placeholder" and "tangents" in str(node.target)


def _gives_only_a_number(node: fx.Node) -> bool:
    """Such as item() and arithmetic on it, but no op of the user's own."""
    is_number = isinstance(example_of(node), torch.SymInt | torch.SymFloat | torch.SymBool | int | float)
    return is_number and getattr(node.target, "namespace", "aten") == "aten" and not node.is_impure()


def _is_free(node: fx.Node) -> bool:
    """Whether PyTorch computes nothing for it, so that it can be repeated wherever the host needs it.

    A view that is handed back thus has the very strides, offset and base that it has in eager mode.
    """
    return node.op == "get_attr" or node.meta.get(ON_HOST) or is_view(node) or _gives_only_a_number(node)


def _is_assertion(node: fx.Node) -> bool:
    return op_name(node.target) in (
        "aten._assert_scalar",
        "aten.sym_constrain_range",
        "aten.sym_constrain_range_for_size",
    )


def _named(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    function.__name__ = function.__qualname__ = name
    return function


def _stage_runner(step: Step, stage: int) -> Callable[..., list[torch.Tensor]]:
    return _named(lambda sizes, tensors, memory: step.run(stage, sizes, tensors, memory), f"run_stage_{stage}")


def _evaluator(expr: sympy.Expr, symbols: Sequence[sympy.Symbol]) -> Callable[..., Any]:
    return _named(lambda *values: evaluate(expr, dict(zip(symbols, values))), "evaluate_size")


class _StartAgain(Exception):
    """A node that has been recorded, wholly or in part, turns out to be one for PyTorch."""


class _Stager:
    """One attempt, which may end in _StartAgain."""

    def __init__(
        self, graph: Graph, source: fx.Graph, refused: dict[fx.Node, Unsupported], changeable: Collection[fx.Node]
    ) -> None:
        self.graph, self.translator, self.refused = graph, Translator(graph), refused
        self.changeable = changeable
        self.staged = Staged()
        self.host = self.staged.host
        placeholders = source.find_nodes(op="placeholder")
        self.on_host = {node: self.host.node_copy(node) for node in placeholders}
        self.symbols = self._read_symbols([self.on_host[node] for node in placeholders if not is_tangent(node)])
        self.values: dict[fx.Node, Any] = {}
        self.arguments: list[fx.Node] = []  # of the step, on the host
        self.calls: list[fx.Node] = []  # of its stages
        self.is_stage_open = False
        self.marks_checkpoints = has_checkpoints(source)  # until the forward pass ends
        self.has_releases = False  # of the open stage, which must then run within the forward pass

    def _read_symbols(self, inputs: list[fx.Node]) -> dict[sympy.Symbol, fx.Node]:
        examples = [example_of(node) for node in inputs]
        found = {}
        for symbol, source in sources_of_symbols(examples).items():
            found[symbol] = inputs[source.position]
            if source.method:
                found[symbol] = self.host.call_method(source.method, (found[symbol], source.axis))
                found[symbol].meta["val"] = source.read(examples)
        return found

    def _symbol_nodes(self, symbols: Iterable[sympy.Symbol]) -> tuple[fx.Node, ...]:
        if not self.symbols.keys() >= set(symbols):
            raise Unsupported("a dynamic size is no input's")
        return tuple(self.symbols[symbol] for symbol in symbols)

    # From the host to lehr

    def _open_stage(self) -> None:
        if self.calls and not self.is_stage_open:
            self.graph.pause()
        self.is_stage_open = True

    def _value_of(self, node: fx.Node) -> Any:
        if node not in self.values:
            if self._computed_by_lehr([node]):  # a view that lehr lacks
                self._note_fallback(node, self.refused.get(node) or Unsupported("lehr lacks it"))
            (tensor,) = self.fetch([node])
            self.values[node] = self.graph.argument(example_of(node))
            self.arguments.append(tensor)
            if base_of(node) in self.changeable:
                self._open_stage()
                self.graph.release(len(self.arguments) - 1)
                self.has_releases = True
        self._open_stage()
        return self.values[node]

    def _translate(self, node: fx.Node) -> None:
        self.translator.check(node)
        operands = {x: self._value_of(x) for x in operands_of(node) if isinstance(example_of(x), torch.Tensor)}
        self._open_stage()
        self.values[node] = self.translator.node(node, operands.__getitem__)

    # From lehr to the host

    def _computed_by_lehr(self, nodes: Iterable[fx.Node]) -> list[fx.Node]:
        """What the host lacks to have these nodes."""
        found, seen, waiting = [], set(), list(nodes)[::-1]
        while waiting:
            node = waiting.pop()
            if node in seen or node in self.on_host or is_plain_number(node):
                continue
            seen.add(node)
            if _is_free(node):
                waiting += node.all_input_nodes
            else:
                found.append(node)
        return found

    def _copy_to_host(self, node: fx.Node) -> Any:
        if node in self.on_host:
            return self.on_host[node]
        if is_plain_number(node):
            expr = expression(example_of(node))
            symbols = sorted(expr.free_symbols, key=str)
            copy = self.host.call_function(_evaluator(expr, symbols), self._symbol_nodes(symbols))
            copy.meta["val"] = example_of(node)
        else:
            copy = self.host.node_copy(node, self._copy_to_host)
            if "val" not in copy.meta and isinstance(example_of(node), torch.Tensor):  # a constant, which may be saved
                copy.meta["val"] = detect_fake_mode().from_tensor(example_of(node), static_shapes=True)
        self.on_host[node] = copy
        return copy

    def _end_stage(self, results: list[fx.Node]) -> None:
        for node in results:
            if self.values[node] is None:
                call = node.args[0] if node.target is operator.getitem else node
                self.refused[call] = Unsupported("lehr lacks one of its results")
                raise _StartAgain
        self._open_stage()
        call = self.host.call_function(operator.call)  # filled in once the step exists
        for i, node in enumerate(results):
            self.graph.result(self.values[node], example_of(node))
            self.on_host[node] = self.host.call_function(operator.getitem, (call, i))
            self.on_host[node].meta["val"] = example_of(node)
        self.calls.append(call)
        self.is_stage_open = self.has_releases = False

    def fetch(self, arguments: Any, ends_stage: bool = False) -> Any:
        """The same arguments on the host."""
        nodes: list[fx.Node] = []
        fx.map_arg(arguments, nodes.append)
        results = self._computed_by_lehr(nodes)
        if results or (ends_stage and self.is_stage_open and (self.has_releases or self._may_check_values())):
            self._end_stage(results)
        return fx.map_arg(arguments, self._copy_to_host)

    def _may_check_values(self) -> bool:
        return any(node.is_impure() for node in self.values if node.op == "call_function")

    # The walk

    def _note_fallback(self, node: fx.Node, why: Unsupported) -> None:
        node = node.args[0] if node.target is operator.getitem else node
        self.staged.fallbacks.append(Fallback(op_name(node.target), str(why), where_of(node), why.is_general))

    def _leave_to_host(self, node: fx.Node, why: Unsupported) -> None:
        if is_stand_in(node.target):
            raise why
        self.refused[node] = why
        if _is_free(node):
            return
        self.fetch(node.all_input_nodes)
        self._copy_to_host(node)
        for user in node.users:
            if user.target is operator.getitem:
                self._copy_to_host(user)
        if not _is_assertion(node):
            self._note_fallback(node, why)

    def _visit(self, node: fx.Node) -> None:
        if node.meta.get(ON_HOST):
            return
        if node.target is operator.getitem:
            if self.values.get(node.args[0]) is not None:
                self.values[node] = self.values[node.args[0]][node.args[1]]
        elif node in self.refused:
            self._leave_to_host(node, self.refused[node])
        else:
            try:
                self._translate(node)
            except Unsupported as why:
                self._leave_to_host(node, why)
            self.graph.context.check()

    def walk(self, nodes: Iterable[fx.Node]) -> None:
        for node in nodes:
            if node.op in ("placeholder", "get_attr", "output") or is_plain_number(node) or is_check_of_metadata(node):
                continue
            if self.marks_checkpoints:
                set_checkpoint(self.graph, checkpoint_of(node))
            try:
                self._visit(node)
            except Error as error:
                if node in self.refused:
                    raise Unsupported(str(error)) from None
                self.refused[node] = Unsupported(f"lehr refuses it ({error})")
                raise _StartAgain from None

    def end_forward(self, outputs: Sequence[Any]) -> None:
        self.staged.forward_outputs = [*self.fetch([*outputs], ends_stage=True)]
        self.staged.forward = list(self.host.nodes)
        if self.marks_checkpoints:
            set_checkpoint(self.graph, 0)
            lib.lehr_begin_backward(self.graph.pointer)
            self.marks_checkpoints = False
        self.on_host = {
            node: copy for node, copy in self.on_host.items() if node.op == "placeholder" or not _is_free(node)
        }

    def _new_memory(self, step: Step, sizes: tuple[fx.Node, ...]) -> fx.Node:
        first = self.calls[0]
        with self.host.inserting_before(first):
            memory = self.host.call_function(_named(lambda sizes: step.new_memory(sizes), "new_memory"), (sizes,))
        with detect_fake_mode([example_of(node) for node in self.host.nodes]):
            memory.meta["val"] = torch.empty(0, dtype=torch.uint8, device=step.context.device)
        if first in self.staged.forward:
            self.staged.forward.insert(self.staged.forward.index(first), memory)
        return memory

    def finish(self, outputs: Sequence[Any]) -> Staged:
        self.staged.backward_outputs = [*self.fetch([*outputs])]
        if not self.calls:
            return self.staged
        sizes = self._symbol_nodes(self.graph.signature.symbols)
        try:
            step = self.staged.step = self.graph.keep()
        except Error as error:
            raise Unsupported(f"lehr cannot compile it ({error})") from None
        memory = self._new_memory(step, sizes) if len(step.reads) > 1 else None
        for stage, call in enumerate(self.calls):
            call.target = _stage_runner(step, stage)
            call.args = (sizes, [self.arguments[i] for i in step.reads[stage]], memory)
        return self.staged


def _forward_nodes(source: fx.Graph, outputs: Sequence[Any]) -> set[fx.Node]:
    """All up to the first that reads a tangent, and whatever else the outputs need."""
    found = {output for output in outputs if isinstance(output, fx.Node)}
    for node in reversed(source.nodes):
        if node in found:
            found.update(node.all_input_nodes)
    for node in source.nodes:
        if any(map(is_tangent, node.all_input_nodes)):
            break
        found.add(node)
    return found | {user for node in found for user in node.users if user.target is operator.getitem}


def _changeable(source: fx.Graph, forward: Collection[fx.Node], outputs: Sequence[Any], count: int) -> set[fx.Node]:
    """What the caller may write to before the backward pass: the inputs and outputs that eager mode does not save."""
    backward = [node for node in source.nodes if node not in forward and node.op == "call_function"]
    read = [x for node in backward if not is_plain_number(node) and not is_view(node) for x in operands_read(node)]
    given = [node for node in source.find_nodes(op="placeholder") if not is_tangent(node)]
    visible, saved = (
        {base_of(node) for node in nodes if isinstance(node, fx.Node)}
        for nodes in ([*given, *outputs[:count]], [*read, *outputs[count:]])
    )
    return visible - saved if count < len(outputs) else set()


def stage(source: fx.Graph, forward_output_count: int | None = None) -> Staged:
    """The outputs past the count, if there is one, are those of a backward pass."""
    outputs = tree_leaves(source.output_node().args[0])
    count = len(outputs) if forward_output_count is None else forward_output_count
    forward = _forward_nodes(source, outputs[:count])
    changeable = _changeable(source, forward, outputs, count)
    refused = nodes_with_visible_layouts(source)
    context = context_for(gpu_of(tree_leaves([example_of(node) for node in source.nodes])))
    while True:
        with record(context) as graph, contextlib.suppress(_StartAgain):
            stager = _Stager(graph, source, refused, changeable)
            stager.walk(node for node in source.nodes if node in forward)
            stager.end_forward(outputs[:count])
            stager.walk(node for node in source.nodes if node not in forward)
            return stager.finish(outputs[count:])
