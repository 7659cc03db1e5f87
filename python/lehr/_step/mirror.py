"""A lehr_optimizer that mirrors a torch.optim one: it works in the very memory of its parameters and its state.

The torch optimizer stays the owner. Between steps its user may change settings, load state or take a step of its own.
"""

from __future__ import annotations

import ctypes
from collections.abc import Hashable, Iterator
from ctypes import c_int64, c_void_p
from typing import Any

import torch
from torch import nn

from lehr._context import Context
from lehr._library import array, lib
from lehr._step.obstacles import is_composers, memory_order, rule_of
from lehr._step.options import Options
from lehr._tensors import Tensor, lend


def parameters_of(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    """Each once."""
    return list({id(p): p for group in optimizer.param_groups for p in group["params"]}.values())


def named_parameters(model: nn.Module, optimizer: torch.optim.Optimizer) -> dict[str, torch.Tensor]:
    """The optimizer's, in the model's order and by its names, and then any others."""
    rest = {
        id(p): (f"param_groups[{g}][{i}]", p)
        for g, group in enumerate(optimizer.param_groups)
        for i, p in enumerate(group["params"])
    }
    known = {name: p for name, p in model.named_parameters() if rest.pop(id(p), None)}
    return known | dict(rest.values())


def _layout_of(x: torch.Tensor) -> Hashable:
    return x.dtype, x.shape, x.stride(), x.device


def storage_of(x: torch.Tensor) -> int:
    return x.untyped_storage().data_ptr() if x.layout == torch.strided else 0


def structure_of(optimizer: torch.optim.Optimizer) -> object:
    """What a mirror cannot follow a change of."""
    return [
        (rule_of(optimizer, group), [(id(p), p.dtype, p.shape, p.stride(), p.device) for p in group["params"]])
        for group in optimizer.param_groups
    ]


def _settings_of(group: dict[str, Any], is_decoupled: bool) -> dict[int, float]:
    common = {lib.LEHR_LR: group["lr"], lib.LEHR_WEIGHT_DECAY: group["weight_decay"]}
    if is_decoupled:
        common[lib.LEHR_INITIAL_LR] = group.setdefault("initial_lr", group["lr"])
    if "betas" in group:
        own = {lib.LEHR_MOMENTUM: group["betas"][0], lib.LEHR_BETA2: group["betas"][1], lib.LEHR_EPS: group["eps"]}
    else:
        own = {lib.LEHR_MOMENTUM: group["momentum"], lib.LEHR_DAMPENING: group["dampening"]}
    return {setting: float(value) for setting, value in (common | own).items()}


class Trained:
    """A parameter. lehr sees it, and its state, with the axes in the order that they have in memory."""

    def __init__(self, name: str, parameter: torch.Tensor, context: Context) -> None:
        self.name, self.parameter, self.order = name, parameter, memory_order(parameter)
        self.tensor = Tensor(self.as_stored(parameter), context)
        self.moments: dict[str, torch.Tensor] = {}  # those that lehr borrows
        self.steps = c_int64(0)
        self.is_published = False  # torch.optim has no state for a parameter until its first update
        self.is_trained = False  # from when it requires a gradient to the end of that update
        self.is_used = False  # by a program of this rank, since the last update
        self.address = parameter.data_ptr()  # share_memory() moves a storage, so a tensor does not remember this
        self.storage = storage_of(parameter)
        self._is_frozen = False  # as lehr knows it
        self._lent: dict[str, int] = {}  # where each piece of state was when lehr borrowed it

    def as_stored(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.detach().permute(self.order)

    def follow(self) -> None:
        if self.parameter.data_ptr() != self.address:
            self.tensor.borrow(self.as_stored(self.parameter))
            self.address, self.storage = self.parameter.data_ptr(), storage_of(self.parameter)
        self.is_trained |= self.parameter.requires_grad
        if self._is_frozen == self.is_trained:
            self._is_frozen = not self.is_trained
            lib.lehr_set_frozen(self.tensor.pointer, self._is_frozen)

    def has_momentum(self) -> bool:
        """SGD has none for a parameter that has had no gradient. Another rank may have given it one."""
        return self.is_used or bool(self.moments["momentum_buffer"].any())

    def _state(self, optimizer: int, name: str) -> int:
        return lib.lehr_optimizer_state(optimizer, self.tensor.pointer, name.encode())

    def lend_moment(self, optimizer: int, state: dict[str, Any], name: str) -> None:
        is_held = name in self.moments and state.get(name) is self.moments[name]
        if is_held and self._lent[name] == self.moments[name].data_ptr():
            return
        moment = self.moments[name] = self._moment(state, name)
        lend(moment, self.tensor.context, self._state(optimizer, name))
        self._lent[name] = moment.data_ptr()

    def lend_steps(self, optimizer: int, count: int) -> None:
        self.steps.value = count
        if "step" not in self._lent:
            lib.lehr_tensor_borrow(self._state(optimizer, "step"), ctypes.addressof(self.steps))
            self._lent["step"] = ctypes.addressof(self.steps)

    def _moment(self, state: dict[str, Any], name: str) -> torch.Tensor:
        """The optimizer's own tensor, laid out like the parameter, or zeros that will become it."""
        found, held, p = state.get(name), self.moments.get(name), self.parameter
        if found is None:
            found = torch.zeros_like(p) if held is None or self.is_published else held
        elif found.is_sparse or _layout_of(found) != _layout_of(p) or found.data_ptr() % self.tensor.context.alignment:
            if found.shape != p.shape:
                raise ValueError(
                    f"the optimizer's {name} for {self.name} has the shape {list(found.shape)}, and not "
                    f"{list(p.shape)}; load the state of an optimizer over the same parameters"
                )
            found = state[name] = torch.empty_like(p).copy_(found.to_dense())
        return found


class Mirror:
    def __init__(
        self, parameters: dict[str, torch.Tensor], optimizer: torch.optim.Optimizer, options: Options, context: Context
    ) -> None:
        self._optimizer, self._context = optimizer, context
        self.trained = {id(p): Trained(name, p, context) for name, p in parameters.items()}
        self._rule = rule_of(optimizer, optimizer.param_groups[0])
        self.pointer: int = self._create(self._module())
        self._groups = [[self.trained[id(p)] for p in group["params"]] for group in optimizer.param_groups]
        for members in self._groups[1:]:
            lib.lehr_add_group(self.pointer, array(c_void_p, [t.tensor.pointer for t in members]), len(members))
        lib.lehr_set_exchange(
            self.pointer, lib.lehr_exchange_options(bucket_cap_mb=options.bucket_cap_mb or 0, whole_state=True)
        )
        lib.lehr_clip_grad_norm(self.pointer, options.clip_grad_norm or 0)
        lib.lehr_clip_grad_value(self.pointer, options.clip_grad_value or 0)
        context.check()
        self._settings: list[dict[int, float]] = [{} for _ in self._groups]
        self._steps_before: dict[Trained, int] = {}  # the update under way

    def _module(self) -> int:
        """A tree that has only the parameters, for their names' sake."""
        modules = {"": lib.lehr_module_create(self._context.pointer, b"Module", lib.lehr_forward())}

        def module_at(path: str) -> int:
            if path not in modules:
                parent, _, name = path.rpartition(".")
                child = lib.lehr_module_create(self._context.pointer, b"Module", lib.lehr_forward())
                modules[path] = lib.lehr_add_module(module_at(parent), name.encode(), child)
            return modules[path]

        for trained in self.trained.values():
            path, _, name = trained.name.rpartition(".")
            lib.lehr_add_parameter(module_at(path), name.encode(), trained.tensor.pointer)
        return modules[""]

    def _create(self, module: int) -> int:
        """`follow` gives it the real settings."""
        is_decoupled = is_composers(self._optimizer)
        if self._rule in ("adam", "adamw"):
            return getattr(lib, "lehr_decoupled_adamw" if is_decoupled else f"lehr_{self._rule}")(module, 0, 0, None)
        sgd = lib.lehr_decoupled_sgdw if is_decoupled else lib.lehr_sgd
        return sgd(module, 0, lib.lehr_sgd_options(momentum=1, nesterov=self._rule == "nesterov"))

    def _with_state(self) -> Iterator[tuple[Trained, tuple[str, ...], bool]]:
        """Each parameter that has any, with the names of its moments, and whether lehr counts its updates."""
        is_adam = self._rule in ("adam", "adamw")
        for members, settings in zip(self._groups, self._settings):
            names = ("exp_avg", "exp_avg_sq") if is_adam else ("momentum_buffer",)
            if is_adam or settings[lib.LEHR_MOMENTUM]:
                is_counted = is_adam or settings[lib.LEHR_DAMPENING] != 0
                yield from ((t, names, is_counted) for t in members if t.is_trained)

    def has_moved(self) -> bool:
        return any(trained.parameter.data_ptr() != trained.address for trained in self.trained.values())

    def follow(self) -> Hashable:
        """Catches up with the torch optimizer. Gives all that a recorded update depends on."""
        for number, (group, known) in enumerate(zip(self._optimizer.param_groups, self._settings)):
            settings = _settings_of(group, is_composers(self._optimizer))
            for setting, value in settings.items() - known.items():
                lib.lehr_set_setting(self.pointer, number, setting, value)
            self._context.check()
            known.update(settings)
        for trained in self.trained.values():
            trained.follow()
        counts = {}
        for trained, names, is_counted in self._with_state():
            state = self._optimizer.state.get(trained.parameter, {})
            for name in names:
                trained.lend_moment(self.pointer, state, name)
            trained.is_published = state.get(names[0]) is not None
            if is_counted:
                counts[trained] = state.get("step", trained.is_published)
        self._steps_before = dict(zip(counts, _read_counts(list(counts.values()))))
        for trained, count in self._steps_before.items():
            trained.lend_steps(self.pointer, count)
        self._context.check()
        terms = (lib.LEHR_WEIGHT_DECAY, lib.LEHR_MOMENTUM, lib.LEHR_DAMPENING)
        zeros = [settings.get(term) == 0 for settings in self._settings for term in terms]
        return (*zeros, *(trained.is_trained for trained in self.trained.values()))

    def publish(self) -> None:
        """After an update, leaves the torch optimizer as its own step would have."""
        advanced = []
        for trained, names, is_counted in self._with_state():
            if not (trained.steps.value if is_counted else not trained.is_published and trained.has_momentum()):
                continue
            state = self._optimizer.state[trained.parameter]
            if "exp_avg" in names and not isinstance(state.get("step"), torch.Tensor):
                state["step"] = self._new_step(trained)
            elif "exp_avg" in names and trained.steps.value > self._steps_before[trained]:
                advanced.append(state["step"])
            state.update(trained.moments)
            trained.is_published = True
        if advanced:
            torch._foreach_add_(advanced, 1)
        torch.autograd.graph.increment_version([t.parameter for t in self.trained.values() if t.is_trained])
        self._optimizer._opt_called = True  # or a scheduler warns that it was stepped first
        self.end_update()

    def _new_step(self, trained: Trained) -> torch.Tensor:
        """Where torch.optim would keep it."""
        group = next(group for group, members in zip(self._optimizer.param_groups, self._groups) if trained in members)
        device = trained.parameter.device if group.get("fused") or group.get("capturable") else "cpu"
        return torch.full((), trained.steps.value, dtype=torch.float32, device=device)

    def end_update(self) -> None:
        for trained in self.trained.values():
            trained.is_trained = trained.is_used = False


def _read_counts(counts: list[Any]) -> list[int]:
    """Each is a number or a scalar tensor. A fused optimizer's are on the GPU, where one wait serves for all."""
    on_gpu = [count.reshape(()) for count in counts if getattr(count, "is_cuda", False)]
    fetched = iter(torch.stack(on_gpu).tolist() if on_gpu else ())
    return [int(next(fetched) if getattr(count, "is_cuda", False) else count) for count in counts]
