"""The calls in Dynamo's graph that a TrainStep takes: those that do nothing but dispatch ATen ops."""

from __future__ import annotations

import torch
from torch import fx

from lehr._context import Unsupported
from lehr._step.obstacles import BackendCan
from lehr._translate import source_line

# All functions of these modules, and of those within them.
_KNOWN_MODULES = (
    *("_operator", "operator", "math", "builtins", "einops", "lehr._step.trace"),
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
    "autograd_function": "an autograd.Function",
    "FunctionCtx": "an autograd.Function",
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


def _describe(node: fx.Node) -> str:
    name, (file, line) = _name_of(node), source_line(node)
    name = "shallow_copy_data_" if name == "set_" else name  # PyTorch 2.7's way to write it
    what = next((words for part, words in _DESCRIPTIONS.items() if part in name), name)
    return f"the loss uses {what}" + (f" ({file}:{line})" if file else "")


def _backend_knows(node: fx.Node) -> bool:
    """An autograd.Function that Dynamo has traced, or a custom op."""
    module = str(getattr(node.target, "__module__", ""))
    is_custom_op = module.startswith("torch._ops.") and module not in ("torch._ops.aten", "torch._ops.higher_order")
    return _name_of(node) in ("autograd_function_apply", "FunctionCtx") or is_custom_op


def check_calls(module: fx.GraphModule) -> None:
    """Raises Unsupported, which is a BackendCan if the backend knows all calls that the whole step does not."""
    unknown = [node for node in module.graph.nodes if node.op.startswith("call_") and not _is_known(node)]
    for node in unknown:
        if not _backend_knows(node):
            raise Unsupported(_describe(node))
    if unknown:
        raise BackendCan(_describe(unknown[0]))
