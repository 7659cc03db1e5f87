"""The programs that PyTorch's own tracing to ATen ops gets wrong. Each is rewritten first, or left to eager mode."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import fx

from lehr._assertions import assert_on_tensors
from lehr._context import Unsupported
from lehr._eager_calls import hide
from lehr._internals import tree_leaves
from lehr._translate import captured_example, custom_ops_of, op_name, source_line, tensors_in

# Functionalization turns a write to a view into a new base. For these views its formula also changes other elements,
# rounds, or misses that elements share their memory.
_IRREGULAR_VIEWS = ("unfold", "expand", "broadcast", "meshgrid", "as_strided")
_WRITING_OPERATORS = {operator.setitem} | {
    getattr(operator, f"i{name}")
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift")
}


def _name(node: fx.Node) -> str:
    """Of the function, method or op, without its overload."""
    return str(getattr(node.target, "__name__", node.target)).partition(".")[0]


def _arguments(node: fx.Node) -> dict[str, Any]:
    """By name. Of a function that is not written in Python, only the keywords."""
    if not inspect.isfunction(node.target):
        return dict(node.kwargs)
    call = inspect.signature(node.target).bind(*node.args, **node.kwargs)
    call.apply_defaults()
    return call.arguments


def _written_by(node: fx.Node) -> list[fx.Node]:
    name, arguments = _name(node), _arguments(node)
    writes_first = (name.endswith("_") and not name.endswith("__")) or name == "__setitem__"
    if writes_first or node.target in _WRITING_OPERATORS or arguments.get("inplace"):
        written = node.args[:1] or node.all_input_nodes[:1]
    else:
        written = arguments.get("out")
    return [x for x in tree_leaves(written) if isinstance(x, fx.Node)]


def _storages(node: fx.Node) -> set[torch.UntypedStorage]:
    examples = (
        x for x in tree_leaves(captured_example(node)) if isinstance(x, torch.Tensor) and x.layout == torch.strided
    )
    return {x.untyped_storage() for x in examples}


def _with_bases(node: fx.Node) -> Iterator[fx.Node]:
    """The node, the one that it is a view of, and so on."""
    storages = _storages(node)
    base: fx.Node | None = node
    while base:
        yield base
        base = next((x for x in base.all_input_nodes if storages & _storages(x)), None)


def _resizes_by_a_shortcut(node: fx.Node) -> bool:
    """PyTorch's kernels ignore a fractional scale where a size stays or doubles, and its decompositions do not."""
    arguments = _arguments(node) if _name(node) == "interpolate" else {"scale_factor": (node.args[1:], node.kwargs)}
    factors = map(captured_example, tree_leaves(arguments["scale_factor"]))
    scales = [x for x in factors if isinstance(x, float | torch.SymFloat)]
    x, y = captured_example(node.all_input_nodes[0]), captured_example(node)
    if not scales or x is None or y is None:
        return bool(scales)
    axes = range(2, y.dim())
    pairs = zip(axes, scales) if len(scales) == len(axes) else ((axis, scale) for axis in axes for scale in scales)
    return any(
        factor < scale < factor + 1 and y.shape[axis] == factor * x.shape[axis]  # which may add a guard
        for axis, scale in pairs
        for factor in ((1, 2) if "nearest" in arguments.get("mode", _name(node)) else (1,))
    )


def _has_empty_operand(node: fx.Node) -> bool:
    operands = tensors_in([captured_example(x) for x in node.all_input_nodes])
    return any(isinstance(size, int) and size == 0 for x in operands for size in x.shape)


def _fault_of_call(node: fx.Node) -> str | None:
    """One that ends with the call."""
    name = _name(node)
    if (name == "interpolate" or name.lstrip("_").startswith("upsample")) and _resizes_by_a_shortcut(node):
        return "a fractional scale factor that keeps or doubles a size"
    if name in ("multi_margin_loss", "multilabel_margin_loss"):  # their kernels pass over a NaN
        return f"{name} as its kernel computes it"
    if name == "ormqr" and not _has_empty_operand(node):  # its gradient magnifies any other rounding
        return "the gradient of ormqr"
    if name == "prod" and getattr(captured_example(node), "requires_grad", False):
        return "the gradient of prod"  # autograd's formula branches on the data
    return None


def _lacks_autograd_kernel(node: fx.Node) -> bool:
    """Eager mode then differentiates the ops that a custom op's kernel calls, and tracing gives no gradient."""
    if not (ops := custom_ops_of(node)):
        return False
    devices = {y.device.type.upper() for y in tensors_in(captured_example(node)) if y.requires_grad}
    keys = ["Autograd", "CompositeImplicitAutograd", *(f"Autograd{device}" for device in devices)]
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    return bool(devices) and not all(any(has_kernel(op.name(), key) for key in keys) for op in ops)


def _fault_of(node: fx.Node) -> str | None:
    if _lacks_autograd_kernel(node):
        return f"the gradient of {op_name(node.target)} without register_autograd"
    if _name(node) in ("shallow_copy_data_", "set_"):
        return "an assignment to a tensor's .data"
    for view in (view for written in _written_by(node) for view in _with_bases(written)):
        if view.op != "placeholder" and _name(view).startswith(_IRREGULAR_VIEWS):
            return f"a write through {_name(view)}"
    return _fault_of_call(node)


def _remove_idle_dropout(module: fx.GraphModule) -> None:
    """In eager mode it gives its operand itself, so a write to either changes both. Tracing makes a copy."""
    for node in module.graph.find_nodes(op="call_function", target=torch.nn.functional.dropout):
        arguments = _arguments(node)
        if isinstance(arguments["p"], int | float) and (arguments["training"] is False or arguments["p"] == 0):
            node.replace_all_uses_with(arguments["input"])
            module.graph.erase_node(node)
    module.recompile()


def _calls(module: fx.GraphModule) -> Iterator[fx.Node]:
    return (node for node in module.graph.nodes if node.op in ("call_function", "call_method"))


def writes_to_inputs(captured: fx.GraphModule) -> bool:
    for node in _calls(captured):
        arguments = _arguments(node)
        keeps_statistics = arguments.get("training") or arguments.get("use_input_stats")
        written = [*_written_by(node), *filter(None, [keeps_statistics and arguments.get("running_mean")])]
        if any(base.op == "placeholder" for x in written for base in _with_bases(x)):
            return True
    return False


def hide_untraceable_calls(captured: fx.GraphModule) -> None:
    """Before `make_traceable`, where PyTorch may run single ops."""
    for node in _calls(captured):
        if _fault_of_call(node):
            hide(node, _name(node))


def make_traceable(captured: fx.GraphModule) -> None:
    """Of Dynamo's graph. Raises Unsupported if only eager mode runs it rightly."""
    for module in captured.modules():
        if not isinstance(module, fx.GraphModule):
            continue
        _remove_idle_dropout(module)
        assert_on_tensors(module)
        for node in _calls(module):
            if fault := _fault_of(node):
                file, line = source_line(node)
                raise Unsupported(f"PyTorch cannot trace {fault}" + (f" ({Path(file).name}:{line})" if file else ""))
