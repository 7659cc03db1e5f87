"""The calls in Dynamo's graph that a TrainStep takes: those that do nothing but dispatch ops."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import fx

from lehr._checkpoints import is_checkpoint
from lehr._context import Unsupported
from lehr._step.obstacles import BackendCan
from lehr._tracing_faults import writes_to_inputs
from lehr._translate import custom_ops_of, source_line

# All functions of these modules, and of those within them.
_KNOWN_MODULES = (
    *("_operator", "operator", "math", "builtins", "einops", "lehr._step.interpreter"),
    *("torch.functional", "torch.nn.functional", "torch.nn.attention", "torch.nn.modules.utils", "torch._numpy"),
    *("torch.masked._ops", "torch.signal"),
    *("torch._C._nn", "torch._C._linalg", "torch._C._special", "torch._C._fft", "torch.fx.experimental"),
)
# PyTorch's functions and methods that have no ATen op of their name.
_CONVERSIONS = """as_tensor asarray bfloat16 bool byte cdouble cfloat char cpu double float half int long new new_tensor
    short tensor type"""
_QUERIES = "element_size get_device is_tensor ndimension nelement tolist Size _shape_as_tensor"
_NUMBERS = "sym_float sym_int sym_ite sym_max sym_min sym_not sym_sum sym_sqrt _sym_sqrt _check _check_is_size _assert"
_BOOKKEEPING = "_get_data_attr _set_grad_enabled _log_api_usage_once"
_KNOWN_NAMES = set(f"{_CONVERSIONS} {_QUERIES} {_NUMBERS} {_BOOKKEEPING}".split())
# torch.vmap, whose batching rules dispatch plain ops. `associative_scan` is made of it on a CPU.
_VMAP = "lazy_load_decompositions _vmap_increment_nesting _vmap_decrement_nesting _add_batch_dim _remove_batch_dim"
# ATen's ops that act on autograd's records, or on which memory a tensor has.
_OTHER_OPS = {
    *("backward", "_backward", "requires_grad_", "retain_grad", "detach_", "_make_dual", "_unpack_dual", "_fw_primal"),
    *("set_", "set_data", "shallow_copy_data_", "resize_", "resize_as_"),
}
# For the warning, by a part of the call's name.
_DESCRIPTIONS = {
    "checkpoint": "activation checkpointing",
    "hook": "a hook",
    "copy_data_": "an assignment to .data",
}


def _name_of(node: fx.Node) -> str:
    target = getattr(node.target, "overloadpacket", node.target)
    return str(getattr(target, "__name__", target))


def _is_known(node: fx.Node) -> bool:
    name = _name_of(node)
    module = "torch" if node.op == "call_method" else getattr(node.target, "__module__", None) or "torch"
    if node.op == "call_module" or name in _OTHER_OPS:
        return False
    if name in ("_enter_autocast", "_exit_autocast", *_VMAP.split()):
        return True
    if any(f"{module}.".startswith(f"{known}.") for known in _KNOWN_MODULES):
        return name not in ("setattr", "delattr")
    if module == "torch._dynamo.utils":  # NumPy's functions, as Dynamo wraps them
        return name.startswith("wrapped_") or name in ("to_numpy_helper", "numpy_attr_wrapper", "numpy_to_tensor")
    if module == "torch._ops.transformers":
        return name == "grouped_mm_fallback"  # its mixtures of experts
    if module not in ("torch", "torch._tensor", "torch._ops.aten", "torch._C", "torch._C._autograd"):
        return False
    return name in _KNOWN_NAMES or name.startswith("__") or hasattr(torch.ops.aten, name)


def _place_of(node: fx.Node) -> str:
    file, line = source_line(node)
    return f" ({file}:{line})" if file else ""


def _describe(node: fx.Node) -> str:
    name = _name_of(node)
    name = "shallow_copy_data_" if name == "set_" else name  # PyTorch 2.7's way to write it
    what = next((words for part, words in _DESCRIPTIONS.items() if part in name), name)
    return f"the loss uses {what}{_place_of(node)}"


def _is_opaque_function(op: torch._ops.OpOverload) -> bool:
    """Whether it only computes new tensors, by a kernel and not by other ops. Collectives must keep their order."""
    has_aliases = any(formal.alias_info for formal in op._schema.arguments)
    return bool(op._schema.returns) and not (has_aliases or op._can_decompose() or "c10d" in op.namespace)


def _is_for_inner_gradient(node: fx.Node) -> bool:
    """Only the whole step's interpreter takes these."""
    return node.target is torch.autograd.grad or _name_of(node) in (
        "requires_grad_",
        "set_inplace_requires_grad_allowed",
    )


def _only_parameters_need_gradients(node: fx.Node) -> bool:
    examples = (x.meta.get("example_value") for x in node.all_input_nodes)
    wanting = [x for x in examples if getattr(x, "requires_grad", False)]
    return bool(wanting) and all(isinstance(x, torch.nn.Parameter) for x in wanting)


def _obstacles_of_checkpoint(node: fx.Node, body: fx.GraphModule) -> Iterator[Unsupported]:
    where = _place_of(node)
    if writes_to_inputs(body):
        yield Unsupported(f"a checkpointed function changes a buffer or an input, which eager mode does twice{where}")
    if node.kwargs.get("use_reentrant") is not False and _only_parameters_need_gradients(node):
        yield Unsupported(f"a reentrant checkpoint has no input that requires a gradient, and so gives none{where}")
    if "_checkpoint_context_fn" in body.meta:
        yield BackendCan(f"a checkpoint has a context_fn{where}")


def _obstacles(module: fx.GraphModule, is_whole: bool) -> Iterator[Unsupported]:
    for node in module.graph.nodes:
        if not node.op.startswith("call_") or _is_known(node) or _name_of(node) == "FunctionCtx":
            continue
        if custom_ops := custom_ops_of(node):
            if not all(map(_is_opaque_function, custom_ops)):
                yield BackendCan(_describe(node))
        elif is_checkpoint(node.target):
            body = getattr(module, node.args[0].target)
            yield from _obstacles_of_checkpoint(node, body)
            yield from _obstacles(body, is_whole)
        elif _name_of(node) == "autograd_function_apply":
            for method in node.args[:2]:
                inner = _obstacles(getattr(module, method.target), is_whole=False)
                yield from (BackendCan(f"{obstacle} in an autograd.Function") for obstacle in inner)
        elif not (is_whole and _is_for_inner_gradient(node)):
            yield Unsupported(_describe(node))


def check_calls(module: fx.GraphModule, is_whole: bool) -> None:
    """Raises Unsupported, which is a BackendCan if the backend knows all calls that the whole step does not."""
    for obstacle in sorted(_obstacles(module, is_whole), key=lambda found: isinstance(found, BackendCan)):
        raise obstacle
