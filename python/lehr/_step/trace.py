"""Turns Dynamo's graph into one of ATen ops that lehr can differentiate.

It writes nothing in place, has a detach wherever autograd would stop, and keeps whole each composite op that lehr has a
rule for, since lehr's form of the whole is the faster and the more exact.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import fx

from lehr._autocast import Autocast, autocast_as, autocast_off, cast_as_its_parts, current_autocast, within
from lehr._context import Unsupported
from lehr._internals import (
    FunctionalTensor,
    FunctionalTensorMode,
    PropagateUnbackedSymInts,
    TorchDispatchMode,
    at_import,
    decomposition_table,
    enable_python_dispatcher,
    make_fx,
    tree_map_only,
)
from lehr._layout import is_dense
from lehr._rules import rule_for
from lehr._step.gradients import reached_from, use_pytorchs_formulas
from lehr._step.obstacles import BackendCan
from lehr._step.outputs import Output, View
from lehr._step.score import Score
from lehr._strides import nodes_with_visible_layouts
from lehr._symbols import SYMBOLIC, Source, expression, sources_of_symbols
from lehr._translate import in_schema_order, is_view, op_name, tensors_in

aten = torch.ops.aten
_library = torch.library.Library("lehr_whole", "DEF")
_STOPS: tuple[Any, ...] = (aten.detach.default, aten._local_scalar_dense.default)  # the second is item()
_STOPS += tuple(getattr(aten, f"{name}_like").default for name in ("empty", "zeros", "ones", "full", "rand", "randn"))
_composite_of: dict[torch._ops.OpOverload, torch._ops.OpOverload] = {}


def mark_score(total: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """Shows in Dynamo's graph which of its values are the loss and its weight."""
    return total.new_zeros(())


with at_import():
    torch.compiler.allow_in_graph(mark_score)


@functools.cache
def _opaque_twin(composite: torch._ops.OpOverload) -> torch._ops.OpOverload:
    """An op of the same schema, which PyTorch knows no way to take apart."""
    name = composite.__name__.replace(".", "_")
    _library.define(name + "(" + str(composite._schema).split("(", 1)[1])
    torch.library.register_fake(f"lehr_whole::{name}", composite.decompose, lib=_library)
    twin = getattr(torch.ops.lehr_whole, name).default
    _composite_of[twin] = composite
    return twin


def _stays_whole(op: torch._ops.OpOverload, arguments: dict[str, Any]) -> bool:
    if op is aten.dropout.default and not (arguments["train"] and arguments["p"] != 0):
        return False  # it gives its operand itself, which may be written to next
    has_aliases = any(formal.alias_info for formal in op._schema.arguments)
    is_complex = any(tensor.is_complex() for tensor in tensors_in(arguments))
    return not has_aliases and not is_complex and rule_for(op, False) is not None


def _unify_sizes(op: torch._ops.OpOverload, arguments: dict[str, Any]) -> None:
    """PyTorch does not check that per-pixel targets have the sizes of their logits, so these would stay two symbols."""
    if op in (aten.cross_entropy_loss.default, aten.nll_loss2d_forward.default):
        logits, target = arguments["self"], arguments["target"]
        if logits.dim() == target.dim() + 1:
            for size, wanted in zip(target.shape[1:], logits.shape[2:]):
                torch._check(size == wanted)


@dataclass(eq=False)
class _Memory:
    first: torch.Tensor  # the input, or the op's result, that all views of it come from
    has_gradient: bool
    is_written_through_data: bool = False


@dataclass(frozen=True)
class _View:
    tensor: torch.Tensor  # kept alive, as it is known by its id
    memory: _Memory
    is_cut: bool  # by a detach, or by no_grad
    is_data: bool = False  # it comes from `.data`, so autograd does not even count its writes


class _Tracer(TorchDispatchMode):
    """Runs below autograd, where composite ops arrive whole, and does the bookkeeping of gradients in its place."""

    def __init__(self, inputs: Iterable[torch.Tensor]) -> None:
        super().__init__()
        self._views = {id(tensor): _View(tensor, _Memory(tensor, tensor.requires_grad), False) for tensor in inputs}
        self._inputs = set(self._views)
        self.newborn: set[int] = set()  # the tensors that the current call of Dynamo's graph has made
        self.autocast: Autocast = {}  # around the current op; PyTorch turns it off while a mode runs

    def memory_of(self, tensor: torch.Tensor) -> _Memory:
        return self._view(tensor).memory

    def note_data(self, tensor: torch.Tensor) -> None:
        self._views[id(tensor)] = _View(tensor, self.memory_of(tensor), is_cut=True, is_data=True)

    def _view(self, tensor: torch.Tensor) -> _View:
        return self._views.setdefault(id(tensor), _View(tensor, _Memory(tensor, False), False))

    def has_gradient(self, tensor: torch.Tensor) -> bool:
        view = self._view(tensor)
        return view.memory.has_gradient and not view.is_cut

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace == "prim" or op in FunctionalTensor.metadata_fns:
            return op(*args, **kwargs)
        if op is aten.detach.default and id(args[0]) in self.newborn and not self.has_gradient(args[0]):
            op = aten.alias.default  # how torch.zeros and its kin hand over their result, which may yet get a gradient
        named = in_schema_order(op, args, kwargs)
        _unify_sizes(op, named)
        if op is aten.cudnn_batch_norm.default:  # its schema hides that it writes to the running statistics
            with self._tracing_parts_of(op):
                return decomposition_table[op](*args, **kwargs)
        if op._can_decompose():
            if _stays_whole(op, named):
                with self._tracing_parts_of(op):
                    named = cast_as_its_parts(op, named, self.autocast)
                return self._run(_opaque_twin(op), (), named, named)
            with self._tracing_parts_of(op):
                parts = op.decompose(*args, **kwargs)
            if parts is not NotImplemented:
                return parts
        return self._run(op, args, kwargs, named)

    @contextlib.contextmanager
    def _tracing_parts_of(self, op: torch._ops.OpOverload) -> Iterator[None]:
        outer, self.autocast = self.autocast, within(op, self.autocast)
        try:
            with self, torch._C._AutoDispatchBelowAutograd(), autocast_as(self.autocast):
                yield
        finally:
            self.autocast = outer

    def _run(self, op: torch._ops.OpOverload, args: Any, kwargs: Any, named: dict[str, Any]) -> Any:
        aliased = [formal for formal in op._schema.arguments if formal.alias_info]
        written = tensors_in([named[formal.name] for formal in aliased if formal.alias_info.is_write])
        has_gradient = any(map(self.has_gradient, tensors_in(named)))
        flows = has_gradient and torch.is_grad_enabled() and op not in _STOPS
        if has_gradient and not flows:
            self._check_writes(written, is_seen=False)
            args, kwargs = tree_map_only(torch.Tensor, self._detached, (args, kwargs))
        if torch.Tag.inplace_view in op.tags and any(id(target) in self._inputs for target in written):
            raise Unsupported("the loss changes the shape of an input in place")
        result = op(*args, **kwargs)
        for tensor in tensors_in(result):
            carries = flows and (tensor.is_floating_point() or tensor.is_complex())
            if any(tensor is target for target in written):
                self._note_write(tensor, carries)
            elif aliased and not written:
                base = self._view(named[aliased[0].name])
                is_cut = base.is_cut or op is aten.detach.default or not torch.is_grad_enabled()
                self._views[id(tensor)] = _View(tensor, base.memory, is_cut, base.is_data)
            else:
                self._view(tensor).memory.has_gradient = carries
                self.newborn.add(id(tensor))
        return result

    def _detached(self, tensor: torch.Tensor) -> torch.Tensor:
        return aten.detach.default(tensor) if self.has_gradient(tensor) else tensor

    def _check_writes(self, targets: Iterable[torch.Tensor], is_seen: bool) -> None:
        """Autograd keeps the history that a tensor had before a write that it did not see. A graph cannot."""
        if not is_seen and any(self._view(target).memory.has_gradient for target in targets):
            raise Unsupported("the loss changes a tensor in place where autograd does not see it")

    def _note_write(self, target: torch.Tensor, has_gradient: bool) -> None:
        view = self._view(target)
        view.memory.has_gradient |= has_gradient
        view.memory.is_written_through_data |= view.is_data
        self._check_writes([target], is_seen=not view.is_cut)


class _Interpreter(PropagateUnbackedSymInts):
    score: Score

    def __init__(self, captured: fx.GraphModule, tracer: _Tracer) -> None:
        super().__init__(captured)
        self.tracer, self.extra_traceback = tracer, False
        self._open_regions: list[torch.autocast] = []

    def run(self, *inputs: Any) -> Any:
        open_vmaps = torch._C._functorch.get_dynamic_layer_stack_depth()
        try:
            return super().run(*inputs)
        finally:
            torch._C._functorch.pop_dynamic_layer_stack_and_undo_to_depth(open_vmaps)
            for region in reversed(self._open_regions):  # after an error
                region.__exit__(None, None, None)

    def run_node(self, node: fx.Node) -> Any:
        self.tracer.newborn.clear()
        self.tracer.autocast = current_autocast()
        result, expected = super().run_node(node), node.meta.get("example_value")
        if isinstance(result, torch.Tensor) and isinstance(expected, torch.Tensor) and result.dtype != expected.dtype:
            raise BackendCan(f"tracing {node.name} gives {result.dtype}, where eager mode has {expected.dtype}")
        return result

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target is mark_score:
            self.score = Score(*args)
        result = super().call_function(target, args, kwargs)
        name = getattr(target, "__name__", None)
        if name == "_get_data_attr":
            self.tracer.note_data(result)
        elif name == "_enter_autocast":
            self._open_regions.append(result)
        elif name == "_exit_autocast":
            self._open_regions.remove(args[0])
        return result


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


def _fills(x: torch.Tensor, memory: _Memory) -> bool:
    return expression(x.numel()) == expression(memory.first.numel()) and is_dense(x)


def _plan_outputs(tracer: _Tracer, inputs: Sequence[Any], values: Sequence[Any]) -> tuple[list[Output], list[Any]]:
    """Also gives the values that the program has to compute. The others are views of those, or of inputs."""
    of_inputs = {tracer.memory_of(x): i for i, x in enumerate(inputs) if isinstance(x, torch.Tensor)}
    of_results: dict[_Memory, int] = {}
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
            with _Tracer(tensors_in(wrapped)) as tracer:
                interpreter = _Interpreter(captured, tracer)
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
            node.target = _composite_of.get(node.target, node.target)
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
