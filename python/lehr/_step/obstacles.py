"""What the surroundings and the parameters must be for lehr's step to be the plain loop's.

Each check raises Unsupported, or finds nothing.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping
from typing import TypeVar

import torch
from torch import nn

from lehr._context import Unsupported
from lehr._layout import align_parameter
from lehr._tensors import HALVES

T = TypeVar("T")

_HOOKS_OF_ALL_MODULES = [f"_global_{kind}_hooks" for kind in ("backward_pre", "backward", "forward_pre", "forward")]


class BackendCan(Unsupported):
    """An obstacle to the whole step that the backend is known to handle as eager mode does."""


def reading_internals(check: Callable[[T], None]) -> Callable[[T], None]:
    """Hooks can be seen only through private attributes, which a new PyTorch may lack."""

    @functools.wraps(check)
    def careful_check(subject: T) -> None:
        try:
            check(subject)
        except AttributeError as error:
            raise Unsupported(f"lehr cannot look for hooks in PyTorch {torch.__version__} ({error})") from None

    return careful_check


def _saved_tensors_have_hooks() -> bool:
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks("TrainStep is looking for such hooks"):
            return False
    except RuntimeError:
        return True


def modules_in(*roots: nn.Module) -> list[nn.Module]:
    """As `modules()`, which takes several times as long to make up their names."""
    distinct = {id(root): root for root in roots}
    found, seen = [*distinct.values()], {*distinct, id(None)}
    for module in found:
        for child in module._modules.values():
            if id(child) not in seen:
                seen.add(id(child))
                found.append(child)
    return found


@reading_internals
def check_surroundings(model: nn.Module) -> None:
    """For what Dynamo puts no guard on."""
    if not torch.is_grad_enabled() or torch.is_anomaly_enabled():
        raise Unsupported("autograd is off, or looks for anomalies")
    if torch._C._len_torch_dispatch_stack():
        raise Unsupported("a TorchDispatchMode is on")
    if _saved_tensors_have_hooks():
        raise Unsupported("there is a hook on saved tensors")
    if any(getattr(nn.modules.module, name) for name in _HOOKS_OF_ALL_MODULES):
        raise Unsupported("there is a hook on all modules")
    for module in modules_in(model):
        if module._backward_hooks or module._backward_pre_hooks:
            raise Unsupported(f"a {type(module).__name__} has a backward hook")
        if isinstance(module, nn.parallel.DistributedDataParallel):
            raise Unsupported("the model is in a DistributedDataParallel, which it does not need")


def _accumulator_has_hooks(parameter: torch.Tensor) -> bool:
    """AccumulateGrad lives only while someone holds it, and then holds its parameter. Its hooks share two dicts."""
    if parameter._use_count() == 1:
        return False
    node = torch.autograd.graph.get_gradient_edge(parameter).node
    with node.register_prehook(id) as before, node.register_hook(id) as after:
        return len(before.hooks_dict_ref()) > 1 or len(after.hooks_dict_ref()) > 1


@reading_internals
def check_gradient_hooks(parameters: Mapping[str, torch.Tensor]) -> None:
    for name, p in parameters.items():
        if p.requires_grad and (p._backward_hooks or p._post_accumulate_grad_hooks or _accumulator_has_hooks(p)):
            raise BackendCan(f"{name} has a gradient hook")


def check_kinds(parameters: Mapping[str, torch.Tensor]) -> None:
    """That lehr computes with tensors like these."""
    for name, p in parameters.items():
        if type(p) not in (nn.Parameter, torch.Tensor):
            raise Unsupported(f"{name} is a {type(p).__name__}")
        if p.layout != torch.strided:
            raise Unsupported(f"{name} is not dense")
        if p.dtype not in (torch.float32, torch.float64, *HALVES) or not (p.is_cpu or p.is_cuda):
            raise Unsupported(f"{name} is {p.dtype} on {p.device}")
        if getattr(p, "grad_dtype", p.dtype) != p.dtype:
            raise Unsupported(f"{name} has a grad_dtype of its own")
    if len(devices := {str(p.device) for p in parameters.values()}) > 1:
        raise BackendCan(f"the parameters are on {' and '.join(sorted(devices))}")


def check_memory(parameters: Mapping[str, torch.Tensor], alignment: int) -> None:
    """That lehr can update each of these in place."""
    stretches = []
    for name, p in parameters.items():
        if not p.permute(memory_order(p)).is_contiguous() or p.untyped_storage().nbytes() < p.nbytes:
            raise Unsupported(f"{name} has gaps in its memory")
        stretches.append((p.data_ptr(), p.data_ptr() + p.nbytes, name))
    for (_, end, first), (start, _, second) in itertools.pairwise(sorted(stretches)):
        if start < end:
            raise Unsupported(f"{first} and {second} are two parameters in one memory")
    for name, p in parameters.items():
        align_parameter(p)
        if p.data_ptr() % (needed := max(alignment, p.itemsize)):
            raise BackendCan(f"{name} does not start at a multiple of {needed} bytes")


def memory_order(tensor: torch.Tensor) -> list[int]:
    """The axes, outermost first."""
    axes = list(range(tensor.dim()))
    is_plain = tensor.layout != torch.strided or tensor.is_contiguous()
    return axes if is_plain else sorted(axes, key=lambda axis: -tensor.stride(axis))
