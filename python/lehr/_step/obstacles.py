"""What the surroundings, the parameters and the optimizer must be for lehr's step to be the plain loop's.

Each check raises Unsupported, or finds nothing.
"""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
from torch import nn
from torch.optim import SGD, Adam, AdamW

from lehr._context import Unsupported
from lehr._layout import align_parameter
from lehr._tensors import HALVES

T = TypeVar("T")

_HOOKS_OF_ALL_MODULES = [f"_global_{kind}_hooks" for kind in ("backward_pre", "backward", "forward_pre", "forward")]
# The options that lehr follows, or that only choose among PyTorch's implementations. Any other must be off.
_KNOWN_OPTIONS = {
    *("lr", "weight_decay", "momentum", "dampening", "nesterov", "betas", "eps", "decoupled_weight_decay"),
    *("foreach", "fused", "capturable"),
}
_LOWEST_SETTING = -1e-12  # lehr takes a schedule's rounding below 0, and no more


class BackendCan(Unsupported):
    """An obstacle to the whole step that the backend is known to handle as eager mode does."""


def _reading_internals(check: Callable[[T], None]) -> Callable[[T], None]:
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


def _modules_in(model: nn.Module) -> list[nn.Module]:
    """As `modules()`, which takes several times as long to make up their names."""
    found, seen = [model], {id(model), id(None)}
    for module in found:
        for child in module._modules.values():
            if id(child) not in seen:
                seen.add(id(child))
                found.append(child)
    return found


@_reading_internals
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
    for module in _modules_in(model):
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


@_reading_internals
def check_gradient_hooks(parameters: Mapping[str, torch.Tensor]) -> None:
    for name, p in parameters.items():
        if p.requires_grad and (p._backward_hooks or p._post_accumulate_grad_hooks or _accumulator_has_hooks(p)):
            raise BackendCan(f"{name} has a gradient hook")


def is_composers(optimizer: torch.optim.Optimizer) -> bool:
    """Whether it is DecoupledSGDW or DecoupledAdamW itself, whose weight decay follows the rate's schedule."""
    return type(optimizer).__module__ == "composer.optim.decoupled_weight_decay"


def rule_of(optimizer: torch.optim.Optimizer, group: dict[str, Any]) -> str:
    """sgd, nesterov, adam or adamw."""
    if isinstance(optimizer, SGD):
        return "nesterov" if group["nesterov"] else "sgd"
    return "adamw" if group.get("decoupled_weight_decay", isinstance(optimizer, AdamW)) else "adam"


def _has_own_step(optimizer: torch.optim.Optimizer) -> bool:
    """A scheduler's wrapper only notes the call."""
    step = vars(optimizer).get("step")
    return step is not None and "lr_scheduler" not in getattr(getattr(step, "__code__", None), "co_filename", "")


def _check_group(group: dict[str, Any], options: Mapping[str, Any]) -> None:
    for option in options.keys() - _KNOWN_OPTIONS:
        if group.get(option):
            raise BackendCan(f"the optimizer has {option} on")
    for option in ("lr", "weight_decay", "momentum", "dampening"):
        if group.get(option, 0) < _LOWEST_SETTING:
            raise BackendCan(f"the optimizer's {option} is negative")


@_reading_internals
def check_optimizer(optimizer: torch.optim.Optimizer) -> None:
    if type(optimizer) not in (SGD, Adam, AdamW) and not is_composers(optimizer):
        raise BackendCan(f"the optimizer is {type(optimizer).__name__}, and not torch.optim's SGD, Adam or AdamW")
    of_all = sys.modules[torch.optim.Optimizer.__module__]
    hooks = (optimizer._optimizer_step_pre_hooks, optimizer._optimizer_step_post_hooks)
    if any((*hooks, of_all._global_optimizer_pre_hooks, of_all._global_optimizer_post_hooks)):
        raise BackendCan("the optimizer has a step hook")
    if _has_own_step(optimizer):
        raise BackendCan("the optimizer's step method has been replaced")
    for group in optimizer.param_groups:
        _check_group(group, optimizer.defaults)
    if len({rule_of(optimizer, group) for group in optimizer.param_groups}) > 1:
        raise BackendCan("the optimizer's groups differ in nesterov or decoupled_weight_decay")
    listed = [id(p) for group in optimizer.param_groups for p in group["params"]]
    if len(set(listed)) < len(listed):
        raise BackendCan("the optimizer lists a parameter twice, and so updates it twice")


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
