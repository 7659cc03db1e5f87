"""The dispatch mode under which a loss is traced. It knows which tensors have a gradient, and which share memory."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from lehr._autocast import Autocast, autocast_as, cast_as_its_parts, within
from lehr._context import Unsupported
from lehr._internals import (
    FunctionalTensor,
    TorchDispatchMode,
    decomposition_table,
    tree_map_only,
)
from lehr._rules import rule_for
from lehr._step.obstacles import BackendCan
from lehr._translate import in_schema_order, tensors_in

aten = torch.ops.aten
_library = torch.library.Library("lehr_whole", "DEF")
_STOPS: tuple[Any, ...] = (aten.detach.default, aten._local_scalar_dense.default)  # the second is item()
_STOPS += tuple(getattr(aten, f"{name}_like").default for name in ("empty", "zeros", "ones", "full", "rand", "randn"))
original_of: dict[torch._ops.OpOverload, torch._ops.OpOverload] = {}


@functools.cache
def _opaque_twin(op: torch._ops.OpOverload) -> torch._ops.OpOverload:
    """An op of the same schema, which PyTorch knows no way to take apart, nor any effect of."""
    name = op.__name__.replace(".", "_")
    _library.define(name + "(" + str(op._schema).split("(", 1)[1])
    example = op.decompose if op._schema.returns else lambda *_, **__: None
    torch.library.register_fake(f"lehr_whole::{name}", example, lib=_library)
    twin = getattr(torch.ops.lehr_whole, name).default
    original_of[twin] = op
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
class Memory:
    first: torch.Tensor  # the input, or the op's result, that all views of it come from
    has_gradient: bool
    is_written_through_data: bool = False
    is_pinned: bool = False  # a gradient has been traced from what it holds now, which eager mode reads later
    is_new_leaf: bool = False  # by `requires_grad_()`


@dataclass(frozen=True)
class _View:
    tensor: torch.Tensor  # kept alive, as it is known by its id
    memory: Memory
    is_cut: bool  # by a detach, or by no_grad
    is_data: bool = False  # it comes from `.data`, so autograd does not even count its writes


class Tracer(TorchDispatchMode):
    """Runs below autograd, where composite ops arrive whole, and does the bookkeeping of gradients in its place."""

    def __init__(self, inputs: Iterable[torch.Tensor], keeps_dropout_whole: bool) -> None:
        """Dropout's formula needs the mask, which only its parts show."""
        super().__init__()
        self._keeps_dropout_whole = keeps_dropout_whole
        self._views = {id(tensor): _View(tensor, Memory(tensor, tensor.requires_grad), False) for tensor in inputs}
        self._inputs = set(self._views)
        self.newborn: set[int] = set()  # the tensors that the current call of Dynamo's graph has made
        self.autocast: Autocast = {}  # around the current op; PyTorch turns it off while a mode runs

    def memory_of(self, tensor: torch.Tensor) -> Memory:
        return self._view(tensor).memory

    def note_data(self, tensor: torch.Tensor) -> None:
        self._views[id(tensor)] = _View(tensor, self.memory_of(tensor), is_cut=True, is_data=True)

    def new_leaf(self, tensor: torch.Tensor) -> torch.Tensor:
        """The tensor after `requires_grad_()`. It is another node, since its earlier readers give it no gradient."""
        leaf = aten.alias.default(tensor)
        self.memory_of(tensor).is_pinned = True
        self._views[id(leaf)] = _View(leaf, Memory(leaf, True, is_pinned=True, is_new_leaf=True), is_cut=False)
        return leaf

    def _view(self, tensor: torch.Tensor) -> _View:
        return self._views.setdefault(id(tensor), _View(tensor, Memory(tensor, False), False))

    def has_gradient(self, tensor: torch.Tensor) -> bool:
        view = self._view(tensor)
        return view.memory.has_gradient and not view.is_cut

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace == "prim" or op in FunctionalTensor.metadata_fns:
            return op(*args, **kwargs)
        if op is aten.detach.default and id(args[0]) in self.newborn and not self.has_gradient(args[0]):
            op = aten.alias.default  # how torch.zeros and its kin hand over their result, which may yet get a gradient
        if op is aten._embedding_bag_forward_only.default:
            op = aten._embedding_bag.default  # below autograd, a table that is no leaf seems to need no gradient
        named = in_schema_order(op, args, kwargs)
        _unify_sizes(op, named)
        if op is aten.cudnn_batch_norm.default:  # its schema hides that it writes to the running statistics
            with self._tracing_parts_of(op):
                return decomposition_table[op](*args, **kwargs)
        if op is aten._linalg_check_errors.default:  # whose effect would need a token
            return _opaque_twin(op)(*args, **kwargs)
        if op._can_decompose():
            if _stays_whole(op, named) and (self._keeps_dropout_whole or op is not aten.dropout.default):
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
        if view.memory.is_pinned:
            raise BackendCan("the loss writes to a tensor that an autograd.Function or autograd.grad reads")
        view.memory.has_gradient |= has_gradient
        view.memory.is_written_through_data |= view.is_data
        self._check_writes([target], is_seen=not view.is_cut)
