"""What makes a gradient or an update differ from lehr's. Each check raises Unsupported, or finds nothing."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterable
from typing import Any

import torch
from torch import fx, nn
from torch.optim import SGD, Adam, AdamW

from lehr._context import Unsupported
from lehr._translate import source_line

_HOOKS_OF_ALL_MODULES = ("backward_pre", "backward", "forward_pre", "forward")
# By a part of the name that a call has in Dynamo's graph.
_CALLS = {
    "autograd_function": "an autograd.Function",
    "checkpoint": "activation checkpointing",
    "autocast": "autocast",
    "hook": "a hook",
    "inference_mode": "inference mode",
    "requires_grad_": "requires_grad_()",
    "retain_grad": "retain_grad()",
    "_functorch": "torch.func",
    "forward_ad": "forward-mode differentiation",
    "_dual": "forward-mode differentiation",
    "torch.autograd.grad": "torch.autograd.grad",
    "backward": "a backward pass of its own",
}
# Dynamo does not look into a function that allow_in_graph names, so it may hide any of those.
_KNOWN_PACKAGES = {"torch", "_operator", "operator", "math", "builtins", "einops", "lehr"}


def check_surroundings(model: nn.Module) -> None:
    """For what Dynamo puts no guard on."""
    if torch.is_autocast_enabled("cpu"):
        raise Unsupported("autocast is on")
    if not torch.is_grad_enabled() or torch.is_anomaly_enabled():
        raise Unsupported("autograd is off, or looks for anomalies")
    if any(getattr(nn.modules.module, f"_global_{kind}_hooks") for kind in _HOOKS_OF_ALL_MODULES):
        raise Unsupported("there is a hook on all modules")
    for module in model.modules():
        if module._backward_hooks or module._backward_pre_hooks:
            raise Unsupported(f"a {type(module).__name__} has a backward hook")
        if isinstance(module, nn.parallel.DistributedDataParallel):
            raise Unsupported("the model is in a DistributedDataParallel, which it does not need")


def check_parameter(name: str, parameter: torch.Tensor) -> None:
    if parameter._backward_hooks or parameter._post_accumulate_grad_hooks:
        raise Unsupported(f"{name} has a gradient hook")


def _obstacle_in(node: fx.Node) -> str | None:
    target = node.target
    module = "torch" if node.op == "call_method" else getattr(target, "__module__", None) or "torch"
    name = str(getattr(target, "__name__", target))
    if module.split(".")[0] not in _KNOWN_PACKAGES or node.op == "call_module":
        return f"{name}, which Dynamo does not look into"
    if name == "_exit_autocast" or (name == "_enter_autocast" and node.args[2:3] == (False,)):  # it is turned off
        return None
    for part, obstacle in _CALLS.items():
        if part in f"{module}.{name}":
            return obstacle
    return f"torch's {name}" if isinstance(target, torch._ops.HigherOrderOperator) else None


def check_graph(module: fx.GraphModule) -> None:
    """Of Dynamo's graph."""
    for node in module.graph.nodes:
        if node.op.startswith("call_") and (obstacle := _obstacle_in(node)):
            file, line = source_line(node)
            raise Unsupported(f"the loss uses {obstacle}" + (f" ({file}:{line})" if file else ""))


def rule_of(optimizer: torch.optim.Optimizer, group: dict[str, Any]) -> str:
    """sgd, nesterov, adam or adamw."""
    if isinstance(optimizer, SGD):
        return "nesterov" if group["nesterov"] else "sgd"
    return "adamw" if group.get("decoupled_weight_decay", isinstance(optimizer, AdamW)) else "adam"


def _has_own_step(optimizer: torch.optim.Optimizer) -> bool:
    """A scheduler's wrapper only notes the call."""
    step = vars(optimizer).get("step")
    return step is not None and "lr_scheduler" not in getattr(getattr(step, "__code__", None), "co_filename", "")


def check_optimizer(optimizer: torch.optim.Optimizer) -> None:
    if type(optimizer) not in (SGD, Adam, AdamW):
        raise Unsupported(f"the optimizer is {type(optimizer).__name__}, and not torch.optim's SGD, Adam or AdamW")
    of_all = sys.modules[torch.optim.Optimizer.__module__]
    hooks = (optimizer._optimizer_step_pre_hooks, optimizer._optimizer_step_post_hooks)
    if any((*hooks, of_all._global_optimizer_pre_hooks, of_all._global_optimizer_post_hooks)):
        raise Unsupported("the optimizer has a step hook")
    if _has_own_step(optimizer):
        raise Unsupported("the optimizer's step method has been replaced")
    for group, option in itertools.product(optimizer.param_groups, ("amsgrad", "maximize", "differentiable")):
        if group.get(option):
            raise Unsupported(f"the optimizer has {option} on")
    if len({rule_of(optimizer, group) for group in optimizer.param_groups}) > 1:
        raise Unsupported("the optimizer's groups differ in nesterov or decoupled_weight_decay")


def check_memory(parameters: Iterable[tuple[str, torch.Tensor]]) -> None:
    """That lehr can update each of these in place."""
    stretches = []
    for name, p in parameters:
        if type(p) not in (nn.Parameter, torch.Tensor) or p.layout != torch.strided:
            raise Unsupported(f"{name} is no plain, dense tensor")
        if p.dtype not in (torch.float32, torch.float64) or not p.is_cpu:
            raise Unsupported(f"{name} is {p.dtype} on {p.device}")
        if not p.permute(memory_order(p)).is_contiguous():
            raise Unsupported(f"{name} has gaps in its memory")
        stretches.append((p.data_ptr(), p.data_ptr() + p.nbytes, name))
    for (_, end, first), (start, _, second) in itertools.pairwise(sorted(stretches)):
        if start < end:
            raise Unsupported(f"{first} and {second} are two parameters in one memory")


def memory_order(tensor: torch.Tensor) -> list[int]:
    """The axes, outermost first."""
    axes = list(range(tensor.dim()))
    is_plain = tensor.layout != torch.strided or tensor.is_contiguous()
    return axes if is_plain else sorted(axes, key=lambda axis: -tensor.stride(axis))
