"""Turns Dynamo's graph into one of ATen ops that lehr can differentiate.

It writes nothing in place, has a detach wherever autograd would stop, and keeps whole each composite op that lehr has a
rule for, since lehr's form of the whole is the faster and the more exact.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import fx

from lehr._autocast import autocast_off
from lehr._context import Unsupported
from lehr._internals import (
    FunctionalTensor,
    FunctionalTensorMode,
    enable_python_dispatcher,
    make_fx,
    tree_map_only,
)
from lehr._layout import is_dense
from lehr._step.gradients import reached_from, use_pytorchs_formulas
from lehr._step.inner_gradients import write_out_inner_gradients
from lehr._step.interpreter import Interpreter, calls_autograd_grad
from lehr._step.outputs import Output, View
from lehr._step.tracer import Memory, Tracer, original_of
from lehr._strides import nodes_with_visible_layouts
from lehr._symbols import SYMBOLIC, Source, expression, sources_of_symbols
from lehr._translate import is_view, op_name, tensors_in

aten = torch.ops.aten


@dataclass(frozen=True, eq=False)
class Trace:
    """`module` gives the score, then the results that outputs need, and then the new contents of written inputs."""

    module: fx.GraphModule
    examples: Sequence[Any]  # fake, one for each input
    outputs: Sequence[Output]  # of Dynamo's graph
    written: Sequence[int]
    reached: frozenset[int]  # the inputs that the loss's gradient may flow to
    sources: Mapping[sympy.Symbol, Source]

    @functools.cached_property
    def tensors(self) -> list[int]:
        return [i for i, x in enumerate(self.examples) if isinstance(x, torch.Tensor)]


def _as_tensor(output: Any) -> torch.Tensor:
    if isinstance(output, torch.Tensor):
        return output
    if not isinstance(output, (*SYMBOLIC, int, float)):
        raise Unsupported(f"the loss function's graph gives a {type(output).__name__}")
    is_real, is_truth = isinstance(output, torch.SymFloat | float), isinstance(output, torch.SymBool | bool)
    return torch.scalar_tensor(output, dtype=torch.float64 if is_real else torch.bool if is_truth else torch.int64)


def _unwrapped(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.from_functional() if isinstance(tensor, FunctionalTensor) else tensor


def _view_in(base: torch.Tensor, x: torch.Tensor) -> View:
    if x.dtype != base.dtype or (x.is_conj(), x.is_neg()) != (base.is_conj(), base.is_neg()):
        raise Unsupported("the loss function keeps a view of another dtype")
    offset = expression(x.storage_offset()) - expression(base.storage_offset())
    return View(tuple(map(expression, x.shape)), tuple(map(expression, x.stride())), offset)


def _fills(x: torch.Tensor, memory: Memory) -> bool:
    return expression(x.numel()) == expression(memory.first.numel()) and is_dense(x)


def _plan_outputs(tracer: Tracer, inputs: Sequence[Any], values: Sequence[Any]) -> tuple[list[Output], list[Any]]:
    """Also gives the values that the program has to compute. The others are views of those, or of inputs."""
    of_inputs = {tracer.memory_of(x): i for i, x in enumerate(inputs) if isinstance(x, torch.Tensor)}
    of_results: dict[Memory, int] = {}
    results: list[Any] = []
    for x in tensors_in(values):
        if (memory := tracer.memory_of(x)) not in of_inputs and memory not in of_results and _fills(x, memory):
            of_results[memory] = len(results)
            results.append(x)

    def plan(x: Any) -> Output:
        if not isinstance(x, torch.Tensor):
            results.append(_as_tensor(x))
            return Output(len(results) - 1, is_number=True)
        memory, has_gradient = tracer.memory_of(x), tracer.has_gradient(x)
        if memory.is_new_leaf:
            raise Unsupported("the loss function keeps a tensor that it has made require a gradient")
        is_of_input = memory in of_inputs
        position = (of_inputs if is_of_input else of_results).get(memory)
        if position is None:
            results.append(x)
            return Output(len(results) - 1, has_gradient=has_gradient)
        base = (inputs if is_of_input else results)[position]
        return Output(position, is_of_input, None if x is base else _view_in(base, x), has_gradient)

    return [plan(x) for x in values], results


def _check_old_values_unused(graph: fx.Graph, trained: Iterable[fx.Node], overwritten: Iterable[fx.Node]) -> None:
    """After a write through `.data`, autograd computes gradients from the new value, and a graph from the old one."""
    reached, flowing, old = reached_from(graph.output_node().args[0][0]), set(trained), set(overwritten)
    for node in graph.nodes:
        operands = set(node.all_input_nodes)
        if operands & old and is_view(node):
            old.add(node)
        elif operands & flowing and node in reached and node.target is not aten.detach.default:
            if operands & old and op_name(node.target) not in ("aten.add", "aten.sub"):  # which keep no operand
                raise Unsupported("the loss changes a tensor through .data that its backward pass reads")
            flowing.add(node)


def trace(captured: fx.GraphModule) -> Trace:
    examples = [node.meta["example_value"] for node in captured.graph.find_nodes(op="placeholder")]
    written: list[int] = []
    written_through_data: list[int] = []
    outputs: list[Output] = []

    def run(*inputs: Any) -> list[torch.Tensor]:
        with torch._C._AutoDispatchBelowAutograd(), FunctionalTensorMode():
            wrapped = tree_map_only(torch.Tensor, FunctionalTensor.to_functional, inputs)
            with Tracer(tensors_in(wrapped), keeps_dropout_whole=not calls_autograd_grad(captured)) as tracer:
                interpreter = Interpreter(captured, tracer)
                values = interpreter.run(*wrapped)
            if not tracer.has_gradient(interpreter.score.sum):
                raise Unsupported("the loss depends on no parameter")
            outputs[:], results = _plan_outputs(tracer, wrapped, values)
            ends = tree_map_only(torch.Tensor, _unwrapped, wrapped)
            written.extend(i for i, end in enumerate(ends) if isinstance(end, torch.Tensor) and end is not inputs[i])
            written_through_data.extend(i for i in written if tracer.memory_of(wrapped[i]).is_written_through_data)
            return [*map(_unwrapped, (*interpreter.score, *results)), *(ends[i] for i in written)]

    fake_mode = next(x.fake_mode for x in examples if isinstance(x, torch.Tensor))
    fake_mode.epoch += 1  # or item() would give the symbol that it gave to Dynamo
    functionalization = torch._C.DispatchKeySet(torch._C.DispatchKey.Functionalize)
    with (
        fake_mode,
        enable_python_dispatcher(),
        torch._C._ExcludeDispatchKeyGuard(functionalization),
        torch.enable_grad(),
    ):
        with fx.traceback.preserve_node_meta():
            module = make_fx(run, decomposition_table={})(*examples)  # the default table drops each detach
        if not module.graph.find_nodes(op="call_function", target=aten.detach.default):  # a Score's weight has one
            raise Unsupported(f"PyTorch {torch.__version__} leaves no trace of where gradients stop")
        for node in module.graph.nodes:
            node.target = original_of.get(node.target, node.target)
        with autocast_off():
            write_out_inner_gradients(module.graph)
        for obstacle in nodes_with_visible_layouts(module.graph).values():
            raise obstacle
        inputs = module.graph.find_nodes(op="placeholder")
        trained = [x for x, example in zip(inputs, examples) if getattr(example, "requires_grad", False)]
        _check_old_values_unused(module.graph, trained, [inputs[i] for i in written_through_data])
        with autocast_off():
            use_pytorchs_formulas(module.graph, trained)
    sources, reached = sources_of_symbols(examples), reached_from(module.graph.output_node().args[0][0])
    if any(output.view and not output.view.symbols <= sources.keys() for output in outputs):
        raise Unsupported("the loss function keeps a view whose place depends on the data")
    return Trace(
        module, examples, outputs, written, frozenset(i for i, x in enumerate(inputs) if x in reached), sources
    )
