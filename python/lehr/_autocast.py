"""Reads and sets torch.autocast, for code that runs at another time or level than the user's call."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from lehr._tensors import HALVES

Autocast = Mapping[str, torch.dtype]  # by the type of each device that it is on for

_DISPATCH_KEYS = {"cpu": "AutocastCPU", "cuda": "AutocastCUDA"}


def current_autocast() -> Autocast:
    return {device: torch.get_autocast_dtype(device) for device in _DISPATCH_KEYS if torch.is_autocast_enabled(device)}


@contextlib.contextmanager
def autocast_as(autocast: Autocast) -> Iterator[None]:
    """With no cache, which nothing would clear."""
    before = [(torch.is_autocast_enabled(device), torch.get_autocast_dtype(device)) for device in _DISPATCH_KEYS]
    had_cache = torch.is_autocast_cache_enabled()
    try:
        torch.set_autocast_cache_enabled(False)
        for device, (_, dtype) in zip(_DISPATCH_KEYS, before):
            torch.set_autocast_enabled(device, device in autocast)
            torch.set_autocast_dtype(device, autocast.get(device, dtype))
        yield
    finally:
        torch.set_autocast_cache_enabled(had_cache)
        for device, (was_on, dtype) in zip(_DISPATCH_KEYS, before):
            torch.set_autocast_enabled(device, was_on)
            torch.set_autocast_dtype(device, dtype)


def autocast_off() -> contextlib.AbstractContextManager[None]:
    return autocast_as({}) if current_autocast() else contextlib.nullcontext()


def within(composite: torch._ops.OpOverload, autocast: Autocast) -> Autocast:
    """What holds for the op's parts. Where autocast has a policy for the op itself, it is off within."""
    has_policy = torch._C._dispatch_has_kernel_for_dispatch_key
    return {device: x for device, x in autocast.items() if not has_policy(composite.name(), _DISPATCH_KEYS[device])}


def cast_as_its_parts(
    composite: torch._ops.OpOverload, arguments: dict[str, Any], autocast: Autocast
) -> dict[str, Any]:
    """The arguments of an op that is kept whole. On a GPU, cross-entropy gets its float32 from the policy of a part."""
    if composite is not torch.ops.aten.cross_entropy_loss.default or arguments["self"].device.type not in autocast:
        return arguments
    return {name: x.float() if getattr(x, "dtype", None) in HALVES else x for name, x in arguments.items()}
