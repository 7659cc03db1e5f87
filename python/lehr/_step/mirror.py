"""A lehr_optimizer that mirrors a torch.optim one: it works in the very memory of its parameters and its state.

The torch optimizer stays the owner. Between steps its user may change settings, load state or take a step of its own.
"""

from __future__ import annotations

import ctypes
from collections.abc import Hashable
from ctypes import c_int64, c_void_p
from typing import Any

import torch
from torch import nn

from lehr._context import Context
from lehr._layout import is_plain_memory
from lehr._library import array, lib
from lehr._step.obstacles import memory_order
from lehr._step.optimizers import Group, groups_of, parts_of, rule_of, settings_of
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
        (rule_of(owner, group).name, [(id(p), p.dtype, p.shape, p.stride(), p.device) for p in group["params"]])
        for owner, group in groups_of(optimizer)
    ]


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
        self._is_row_major = self.order == sorted(self.order)
        self._is_frozen = False  # as lehr knows it
        self._lent: dict[str, int] = {}  # where each piece of state was when lehr borrowed it

    def as_stored(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.detach().permute(self.order)

    def stored_gradient(self, gradient: torch.Tensor) -> torch.Tensor:
        """Dense and contiguous."""
        if self._is_row_major and gradient.layout == torch.strided and not gradient.requires_grad:
            return gradient.contiguous()
        return self.as_stored(gradient.to_dense()).contiguous()

    def follow(self) -> None:
        if self.parameter.data_ptr() != self.address:
            self.tensor.borrow(self.as_stored(self.parameter))
            self.address, self.storage = self.parameter.data_ptr(), storage_of(self.parameter)
        self.is_trained |= self.parameter.requires_grad
        if self._is_frozen == self.is_trained:
            self._is_frozen = not self.is_trained
            lib.lehr_set_frozen(self.tensor.pointer, self._is_frozen)

    def has_momentum(self) -> bool:
        """SGD and Muon have none for a parameter that has had no gradient. Another rank may have given it one."""
        return self.is_used or bool(self.moments["momentum_buffer"].any())

    def _state(self, optimizer: int, name: str) -> int:
        return lib.lehr_optimizer_state(optimizer, self.tensor.pointer, name.encode())

    def lend_moment(self, optimizer: int, state: dict[str, Any], name: str, initial: float) -> None:
        is_held = name in self.moments and state.get(name) is self.moments[name]
        if is_held and self._lent[name] == self.moments[name].data_ptr():
            return
        moment = self.moments[name] = self._moment(state, name, initial)
        lend(moment, self.tensor.context, self._state(optimizer, name))
        self._lent[name] = moment.data_ptr()

    def lend_steps(self, optimizer: int, count: int) -> None:
        self.steps.value = count
        if "step" not in self._lent:
            lib.lehr_tensor_borrow(self._state(optimizer, "step"), ctypes.addressof(self.steps))
            self._lent["step"] = ctypes.addressof(self.steps)

    def _moment(self, state: dict[str, Any], name: str, initial: float) -> torch.Tensor:
        """The optimizer's own tensor, laid out like the parameter, or a new one that will become it."""
        found, held, p = state.get(name), self.moments.get(name), self.parameter
        if found is None:
            found = torch.full_like(p, initial) if held is None or self.is_published else held
        elif found.is_sparse or _layout_of(found) != _layout_of(p) or not self._can_borrow(found):
            if found.shape != p.shape:
                raise ValueError(
                    f"the optimizer's {name} for {self.name} has the shape {list(found.shape)}, and not "
                    f"{list(p.shape)}; load the state of an optimizer over the same parameters"
                )
            found = state[name] = torch.empty_like(p).copy_(found.to_dense())
        return found

    def _can_borrow(self, moment: torch.Tensor) -> bool:
        return not moment.numel() or is_plain_memory(moment, self.tensor.context.alignment)


class _MirroredGroup:
    """A parameter group, as it was when the mirror last followed it."""

    def __init__(self, owner: torch.optim.Optimizer, group: Group, members: list[Trained]) -> None:
        self.owner, self.rule, self.members = owner, rule_of(owner, group), members
        self.settings: dict[int, float] = {}
        self.moments: tuple[str, ...] = ()
        self.is_counted = False  # whether lehr counts its parameters' updates
        self.counts_on_device = False  # as a fused or capturable optimizer does

    def follow(self, group: Group, context: Context, optimizer: int, number: int) -> None:
        settings = settings_of(self.rule, group)
        for setting, value in settings.items() - self.settings.items():
            lib.lehr_set_setting(optimizer, number, setting, value)
        context.check()
        self.settings, self.moments = settings, self.rule.moments(group)
        self.is_counted = self.rule.has_step or bool(settings.get(lib.LEHR_DAMPENING))
        self.counts_on_device = bool(group.get("fused") or group.get("capturable"))

    def with_state(self) -> list[Trained]:
        return [trained for trained in self.members if trained.is_trained] if self.moments else []

    def compiled_in(self) -> Hashable:
        """What a recorded update takes from the settings. The others are its inputs."""
        terms = (lib.LEHR_WEIGHT_DECAY, lib.LEHR_MOMENTUM, lib.LEHR_DAMPENING, lib.LEHR_INITIAL_LR)
        fixed = (value for setting, value in self.settings.items() if setting > lib.LEHR_LR_DECAY)
        return (*(self.settings.get(term) == 0 for term in terms), *fixed)


class Mirror:
    def __init__(
        self, parameters: dict[str, torch.Tensor], optimizer: torch.optim.Optimizer, options: Options, context: Context
    ) -> None:
        self._optimizer, self._context = optimizer, context
        self.trained = {id(p): Trained(name, p, context) for name, p in parameters.items()}
        self._groups = [
            _MirroredGroup(owner, group, [self.trained[id(p)] for p in group["params"]])
            for owner, group in groups_of(optimizer)
        ]
        self.pointer: int = lib.lehr_sgd(self._module(), 0, None)  # each group gets its own rule, and then settings
        for group in self._groups[1:]:
            tensors = [trained.tensor.pointer for trained in group.members]
            lib.lehr_add_group(self.pointer, array(c_void_p, tensors), len(tensors))
        for number, group in enumerate(self._groups):
            lib.lehr_set_group_rule(self.pointer, number, group.rule.name.encode())
        lib.lehr_set_exchange(
            self.pointer, lib.lehr_exchange_options(bucket_cap_mb=options.bucket_cap_mb or 0, whole_state=True)
        )
        lib.lehr_clip_grad_norm(self.pointer, options.clip_grad_norm or 0)
        lib.lehr_clip_grad_value(self.pointer, options.clip_grad_value or 0)
        context.check()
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

    def has_moved(self) -> bool:
        return any(trained.parameter.data_ptr() != trained.address for trained in self.trained.values())

    def follow(self) -> Hashable:
        """Catches up with the torch optimizer. Gives all that a recorded update depends on."""
        for number, (mirrored, group) in enumerate(zip(self._groups, self._optimizer.param_groups)):
            mirrored.follow(group, self._context, self.pointer, number)
        for trained in self.trained.values():
            trained.follow()
        counts = {}
        for mirrored in self._groups:
            initial = mirrored.owner.defaults.get("initial_accumulator_value", 0)
            for trained in mirrored.with_state():
                state = mirrored.owner.state.get(trained.parameter, {})
                for name in mirrored.moments:
                    trained.lend_moment(self.pointer, state, name, initial)
                trained.is_published = state.get(mirrored.moments[0]) is not None
                if mirrored.is_counted:
                    counts[trained] = state.get("step", trained.is_published)
        self._steps_before = dict(zip(counts, _read_counts(list(counts.values()))))
        for trained, count in self._steps_before.items():
            trained.lend_steps(self.pointer, count)
        self._context.check()
        return (*(group.compiled_in() for group in self._groups), *(t.is_trained for t in self.trained.values()))

    def publish(self) -> None:
        """After an update, leaves the torch optimizer as its own step would have."""
        advanced = []
        for group in self._groups:
            for trained in group.with_state():
                if not (
                    trained.steps.value if group.is_counted else not trained.is_published and trained.has_momentum()
                ):
                    continue
                state = group.owner.state[trained.parameter]
                if group.rule.has_step and not isinstance(state.get("step"), torch.Tensor):
                    device = trained.parameter.device if group.counts_on_device else "cpu"
                    state["step"] = torch.full((), trained.steps.value, dtype=torch.float32, device=device)
                elif group.rule.has_step and trained.steps.value > self._steps_before[trained]:
                    advanced.append(state["step"])
                for name in group.moments:
                    state[name] = trained.moments[name]
                trained.is_published = True
        if advanced:
            torch._foreach_add_(advanced, 1)
        torch.autograd.graph.increment_version([t.parameter for t in self.trained.values() if t.is_trained])
        for part in parts_of(self._optimizer):
            part._opt_called = True  # or a scheduler warns that it was stepped first
        self.end_update()

    def end_update(self) -> None:
        for trained in self.trained.values():
            trained.is_trained = trained.is_used = False


def _read_counts(counts: list[Any]) -> list[int]:
    """Each is a number or a scalar tensor. A fused optimizer's are on the GPU, where one wait serves for all."""
    on_gpu = [count.reshape(()) for count in counts if getattr(count, "is_cuda", False)]
    fetched = iter(torch.stack(on_gpu).tolist() if on_gpu else ())
    return [int(next(fetched) if getattr(count, "is_cuda", False) else count) for count in counts]
