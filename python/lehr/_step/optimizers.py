"""The optimizers that lehr compiles: a table row for each, and the checks that one is used as its row describes."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.optim import Optimizer

from lehr._library import lib
from lehr._step.obstacles import BackendCan, memory_order, reading_internals

Group = dict[str, Any]


class Rule(NamedTuple):
    name: str  # lehr's
    options: tuple[str, ...]  # of a group, which become lehr's settings
    moments: Callable[[Group], tuple[str, ...]]  # the names of a parameter's arrays of state
    has_step: bool = True  # whether PyTorch keeps a count of updates among them


def _of_sgd(group: Group) -> tuple[str, ...]:
    return ("momentum_buffer",) if group["momentum"] else ()


def _of_adam(group: Group) -> tuple[str, ...]:
    return ("exp_avg", "exp_avg_sq", "max_exp_avg_sq") if group["amsgrad"] else ("exp_avg", "exp_avg_sq")


def _of_rmsprop(group: Group) -> tuple[str, ...]:
    return ("square_avg", *_of_sgd(group), *(["grad_avg"] if group["centered"] else []))


def _in_torch(name: str) -> tuple[str, str]:
    """An older PyTorch may lack the class."""
    return getattr(torch.optim, name, Optimizer).__module__, name


_SGD = ("lr", "weight_decay", "momentum", "dampening", "nesterov")
_ADAM = ("lr", "weight_decay", "betas", "eps", "amsgrad")
_MUON = ("lr", "weight_decay", "momentum", "nesterov", "ns_coefficients", "eps", "ns_steps", "adjust_lr_fn")
_COMPOSER = "composer.optim.decoupled_weight_decay"
# By the module and the name of the class itself. A subclass may step in any way.
_RULES = {
    _in_torch("SGD"): Rule("sgd", (*_SGD, "maximize"), _of_sgd, has_step=False),
    _in_torch("Adam"): Rule("adam", (*_ADAM, "maximize"), _of_adam),
    _in_torch("AdamW"): Rule("adamw", (*_ADAM, "maximize"), _of_adam),
    _in_torch("RMSprop"): Rule(
        "rmsprop", ("lr", "weight_decay", "momentum", "alpha", "eps", "centered", "maximize"), _of_rmsprop
    ),
    _in_torch("Adagrad"): Rule("adagrad", ("lr", "weight_decay", "lr_decay", "eps", "maximize"), lambda _: ("sum",)),
    _in_torch("Muon"): Rule("muon", _MUON, lambda _: ("momentum_buffer",), has_step=False),
    (_COMPOSER, "DecoupledSGDW"): Rule("decoupled_sgdw", (*_SGD, "initial_lr"), _of_sgd, has_step=False),
    (_COMPOSER, "DecoupledAdamW"): Rule("decoupled_adamw", (*_ADAM, "initial_lr"), _of_adam),
}
# An option becomes the setting of its own name, but for these.
_SEQUENCES = {"betas": ("LEHR_MOMENTUM", "LEHR_BETA2"), "ns_coefficients": ("LEHR_NS_A", "LEHR_NS_B", "LEHR_NS_C")}
_ADJUSTMENTS = {
    None: "LEHR_ADJUST_ORIGINAL",
    "original": "LEHR_ADJUST_ORIGINAL",
    "match_rms_adamw": "LEHR_ADJUST_MATCH_RMS_ADAMW",
    "spectral_unclamped": "LEHR_ADJUST_SPECTRAL_UNCLAMPED",
}
_FLAGS = {"nesterov", "amsgrad", "centered", "maximize"}
# These choose the rule, the state's first value, or one of PyTorch's implementations. Any other option must be off.
_OTHER_OPTIONS = {"decoupled_weight_decay", "initial_accumulator_value", "foreach", "fused", "capturable"}
_LOWEST_SETTING = -1e-12  # lehr takes a schedule's rounding below 0, and no more
_HIGHEST_SETTINGS = {"alpha": 1, "ns_steps": 99}


class Together:
    """Optimizers that all step on the gradients of one backward pass, as Muon and AdamW do."""

    def __init__(self, parts: Sequence[Optimizer]) -> None:
        self.parts = tuple(parts)

    @property
    def param_groups(self) -> list[Group]:
        return [group for part in self.parts for group in part.param_groups]

    def step(self) -> None:
        for part in self.parts:
            part.step()


def as_one(optimizer: Any) -> Any:
    """A list of optimizers as one optimizer. Anything else stays as it is."""
    if isinstance(optimizer, list | tuple) and optimizer and all(hasattr(part, "param_groups") for part in optimizer):
        return Together(optimizer) if len(optimizer) > 1 else optimizer[0]
    return optimizer


def parts_of(optimizer: Optimizer | Together) -> Sequence[Optimizer]:
    return optimizer.parts if isinstance(optimizer, Together) else (optimizer,)


def groups_of(optimizer: Optimizer | Together) -> Iterator[tuple[Optimizer, Group]]:
    """Each with the optimizer that has its state."""
    return ((part, group) for part in parts_of(optimizer) for group in part.param_groups)


def rule_of(optimizer: Optimizer, group: Group) -> Rule:
    """Raises BackendCan."""
    rule = _RULES.get((type(optimizer).__module__, type(optimizer).__qualname__))
    if rule is None:
        known = ", ".join(name for _, name in _RULES)
        raise BackendCan(f"the optimizer is {type(optimizer).__name__}, and none of those that lehr compiles ({known})")
    if rule.name in ("adam", "adamw") and "decoupled_weight_decay" in group:
        name = "adamw" if group["decoupled_weight_decay"] else "adam"
        return rule if name == rule.name else rule._replace(name=name)
    return rule


def settings_of(rule: Rule, group: Group) -> dict[int, float]:
    """By lehr_optimizer_setting."""
    settings = {}
    for option in rule.options:
        value: Any = group.setdefault(option, group["lr"]) if option == "initial_lr" else group[option]
        if option in _SEQUENCES:
            settings.update({getattr(lib, name): float(item) for name, item in zip(_SEQUENCES[option], value)})
        elif option == "adjust_lr_fn":
            settings[lib.LEHR_ADJUST_LR_FN] = getattr(lib, _ADJUSTMENTS[value])
        else:
            settings[getattr(lib, f"LEHR_{option.upper()}")] = float(bool(value) if option in _FLAGS else value)
    return settings


def _has_own_step(optimizer: Optimizer) -> bool:
    """A scheduler's wrapper only notes the call."""
    step = vars(optimizer).get("step")
    return step is not None and "lr_scheduler" not in getattr(getattr(step, "__code__", None), "co_filename", "")


def _is_followed(option: str, value: Any) -> bool:
    if option in _SEQUENCES:
        return len(value) == len(_SEQUENCES[option])
    if option == "adjust_lr_fn":
        return value in _ADJUSTMENTS
    return option in _FLAGS or not (value < _LOWEST_SETTING or value > _HIGHEST_SETTINGS.get(option, value))


def _check_group(optimizer: Optimizer, group: Group) -> None:
    rule = rule_of(optimizer, group)
    for option in optimizer.defaults:
        if option not in rule.options:
            if option not in _OTHER_OPTIONS and group.get(option):
                raise BackendCan(f"the optimizer has {option} on")
        elif not _is_followed(option, group[option]):
            is_negative = option not in (*_SEQUENCES, "adjust_lr_fn") and group[option] < 0
            raise BackendCan(f"the optimizer's {option} is {'negative' if is_negative else repr(group[option])}")
    # lehr sees a parameter as it lies in memory, and Muon's rate depends on which axis has the rows.
    if rule.name == "muon" and not all(p.numel() and memory_order(p) == [0, 1] for p in group["params"]):
        raise BackendCan("Muon has a parameter that is not a matrix stored row by row")


@reading_internals
def check_optimizer(optimizer: Optimizer | Together) -> None:
    """Raises Unsupported, unless lehr's update is the one that the optimizer's own step would make."""
    of_all = sys.modules[Optimizer.__module__]
    for part in parts_of(optimizer):
        for group in part.param_groups:
            _check_group(part, group)
        hooks = (part._optimizer_step_pre_hooks, part._optimizer_step_post_hooks)
        if any((*hooks, of_all._global_optimizer_pre_hooks, of_all._global_optimizer_post_hooks)):
            raise BackendCan("the optimizer has a step hook")
        if _has_own_step(part):
            raise BackendCan("the optimizer's step method has been replaced")
    listed = [id(p) for group in optimizer.param_groups for p in group["params"]]
    if len(set(listed)) < len(listed):
        raise BackendCan("the optimizer lists a parameter twice, and so updates it twice")
