"""Turns Dynamo's graph into one of ATen ops that lehr can differentiate.

It writes nothing in place, has a detach wherever autograd would stop, and keeps whole each composite op that lehr has a
rule for, since lehr's gradient of the whole is the faster and the more exact.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import PropagateUnbackedSymInts
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from lehr._context import Unsupported
from lehr._rules import rule_for
from lehr._step.score import Score
from lehr._strides import nodes_with_visible_layouts
from lehr._symbols import SYMBOLIC, Source, sources_of_symbols
from lehr._translate import in_schema_order, tensors_in

aten = torch.ops.aten
_library = torch.library.Library("lehr_whole", "DEF")
_composite_of: dict[torch._ops.OpOverload, torch._ops.OpOverload] = {}


def mark_score(total: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """Shows in Dynamo's graph which of its values are the loss and its weight."""
    return total.new_zeros(())


torch._dynamo.allow_in_graph(mark_score)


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


@dataclass
class _Memory:
    has_gradient: bool


@dataclass(frozen=True)
class _View:
    tensor: torch.Tensor  # kept alive, as it is known by its id
    memory: _Memory
    is_cut: bool  # by a detach, or by no_grad


class _Tracer(TorchDispatchMode):
    """Runs below autograd, where composite ops arrive whole, and does the bookkeeping of gradients in its place."""

    def __init__(self, trained: Iterable[torch.Tensor]) -> None:
        super().__init__()
        self._views = {id(tensor): _View(tensor, _Memory(True), False) for tensor in trained}
        self.newborn: set[int] = set()  # the tensors that the current call of Dynamo's graph has made

    def _view(self, tensor: torch.Tensor) -> _View:
        return self._views.setdefault(id(tensor), _View(tensor, _Memory(False), False))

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
        if op._can_decompose():
            if _stays_whole(op, named):
                return self._run(_opaque_twin(op), args, kwargs, named)
            with self, torch._C._AutoDispatchBelowAutograd():
                parts = op.decompose(*args, **kwargs)
            if parts is not NotImplemented:
                return parts
        return self._run(op, args, kwargs, named)

    def _run(self, op: torch._ops.OpOverload, args: Any, kwargs: Any, named: dict[str, Any]) -> Any:
        aliased = [formal for formal in op._schema.arguments if formal.alias_info]
        written = tensors_in([named[formal.name] for formal in aliased if formal.alias_info.is_write])
        has_gradient = any(map(self.has_gradient, tensors_in(named)))
        flows = has_gradient and torch.is_grad_enabled() and op is not aten.detach.default
        if has_gradient and not flows:
            self._check_writes(written, is_seen=False)
            args, kwargs = tree_map_only(torch.Tensor, self._detached, (args, kwargs))
        result = op(*args, **kwargs)
        for tensor in tensors_in(result):
            carries = flows and (tensor.is_floating_point() or tensor.is_complex())
            if any(tensor is target for target in written):
                self._note_write(tensor, carries)
            elif aliased and not written:
                base = self._view(named[aliased[0].name])
                is_cut = base.is_cut or op is aten.detach.default or not torch.is_grad_enabled()
                self._views[id(tensor)] = _View(tensor, base.memory, is_cut)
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
        self._check_writes([target], is_seen=not view.is_cut)


class _Interpreter(PropagateUnbackedSymInts):
    score: Score

    def __init__(self, captured: fx.GraphModule, tracer: _Tracer) -> None:
        super().__init__(captured)
        self.tracer, self.extra_traceback = tracer, False

    def run_node(self, node: fx.Node) -> Any:
        self.tracer.newborn.clear()
        return super().run_node(node)

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target is mark_score:
            self.score = Score(*args)
        return super().call_function(target, args, kwargs)


@dataclass(frozen=True, eq=False)
class Trace:
    """`module` gives the score, then Dynamo's outputs, and then the new contents of each input that is written to."""

    module: fx.GraphModule
    examples: Sequence[Any]  # fake, one for each input
    written: Sequence[int]
    numbers: Sequence[int]  # the outputs that are Python's numbers, and here scalar tensors
    sources: Mapping[sympy.Symbol, Source]


def _as_tensor(output: Any) -> torch.Tensor:
    if isinstance(output, torch.Tensor):
        return output
    if not isinstance(output, (*SYMBOLIC, int, float)):
        raise Unsupported(f"the loss function's graph gives a {type(output).__name__}")
    is_real, is_truth = isinstance(output, torch.SymFloat | float), isinstance(output, torch.SymBool | bool)
    return torch.scalar_tensor(output, dtype=torch.float64 if is_real else torch.bool if is_truth else torch.int64)


def _unwrapped(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.from_functional() if isinstance(tensor, FunctionalTensor) else tensor


def trace(captured: fx.GraphModule) -> Trace:
    examples = [node.meta["example_value"] for node in captured.graph.find_nodes(op="placeholder")]
    written: list[int] = []
    numbers: list[int] = []

    def run(*inputs: Any) -> list[torch.Tensor]:
        with torch._C._AutoDispatchBelowAutograd(), FunctionalTensorMode():
            wrapped = tree_map_only(torch.Tensor, FunctionalTensor.to_functional, inputs)
            with _Tracer(x for x in tensors_in(wrapped) if x.requires_grad) as tracer:
                interpreter = _Interpreter(captured, tracer)
                outputs = interpreter.run(*wrapped)
            if not tracer.has_gradient(interpreter.score.sum):
                raise Unsupported("the loss depends on no parameter")
            numbers.extend(i for i, output in enumerate(outputs) if not isinstance(output, torch.Tensor))
            ends = tree_map_only(torch.Tensor, _unwrapped, wrapped)
            written.extend(i for i, end in enumerate(ends) if isinstance(end, torch.Tensor) and end is not inputs[i])
            return [*map(_unwrapped, (*interpreter.score, *map(_as_tensor, outputs))), *(ends[i] for i in written)]

    fake_mode = next(x.fake_mode for x in examples if isinstance(x, torch.Tensor))
    functionalization = torch._C.DispatchKeySet(torch._C.DispatchKey.Functionalize)
    with (
        fake_mode,
        enable_python_dispatcher(),
        torch._C._ExcludeDispatchKeyGuard(functionalization),
        fx.traceback.preserve_node_meta(),
        torch.enable_grad(),
    ):
        module = make_fx(run, decomposition_table={})(*examples)  # the default table drops each detach
    if not module.graph.find_nodes(op="call_function", target=aten.detach.default):  # every weight of a Score has one
        raise Unsupported(f"PyTorch {torch.__version__} leaves no trace of where gradients stop")
    for node in module.graph.nodes:
        node.target = _composite_of.get(node.target, node.target)
    for obstacle in nodes_with_visible_layouts(module.graph).values():
        raise obstacle
    return Trace(module, examples, written, numbers, sources_of_symbols(examples))
