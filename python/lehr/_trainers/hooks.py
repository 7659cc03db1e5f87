"""Finds the hooks of a trainer that a whole step cannot serve. Each check raises Unsupported, or finds nothing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from lehr._context import Unsupported
from lehr._mentions import function_of, mentioned_by, package_of

_CALLS_ON_GRADIENTS = ("clip_grad", "grad_norm", "unscale_")


def _own_hooks(owner: object, base: type, names: Iterable[str]) -> Iterator[tuple[str, Any]]:
    for name in names:
        hook = function_of(getattr(owner, name, None))
        if callable(hook) and hook is not function_of(getattr(base, name, None)):
            yield name, hook


def check_absent(owner: object, base: type, names: Iterable[str], unless_from: str | None = None) -> None:
    """For the hooks that run within the step, and may change what follows."""
    for name, hook in _own_hooks(owner, base, names):
        if package_of(hook) != unless_from:
            raise Unsupported(f"{type(owner).__name__}.{name} runs within the step")


def _reads_gradients(hook: Any, owner: object) -> bool:
    return any(word == "grad" or word.startswith(_CALLS_ON_GRADIENTS) for word in mentioned_by(hook, owner))


def check_no_gradients_read(owner: object, base: type, names: Iterable[str]) -> None:
    """For the hooks that run between steps, where the trainer's own loop would still have `p.grad`."""
    for name, hook in _own_hooks(owner, base, names):
        if _reads_gradients(hook, owner):
            raise Unsupported(f"{type(owner).__name__}.{name} reads gradients, which a whole step never stores")
