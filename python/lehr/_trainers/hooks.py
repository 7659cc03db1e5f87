"""Finds the hooks of a trainer that a whole step cannot serve. Each check raises Unsupported, or finds nothing."""

from __future__ import annotations

import inspect
import types
from collections.abc import Iterable, Iterator
from typing import Any

from lehr._context import Unsupported

_CALLS_ON_GRADIENTS = ("clip_grad", "grad_norm", "unscale_")
# Calls into these are known by their names alone.
_LIBRARIES = ("torch", "numpy", "lightning", "composer", "transformers", "accelerate", "lehr")


def _function(hook: Any) -> Any:
    return inspect.unwrap(getattr(hook, "__func__", hook))


def _package_of(function: Any) -> str:
    return str(getattr(function, "__module__", None)).partition(".")[0]


def _own_hooks(owner: object, base: type, names: Iterable[str]) -> Iterator[tuple[str, Any]]:
    for name in names:
        hook = _function(getattr(owner, name, None))
        if callable(hook) and hook is not _function(getattr(base, name, None)):
            yield name, hook


def check_absent(owner: object, base: type, names: Iterable[str], unless_from: str | None = None) -> None:
    """For the hooks that run within the step, and may change what follows."""
    for name, hook in _own_hooks(owner, base, names):
        if _package_of(hook) != unless_from:
            raise Unsupported(f"{type(owner).__name__}.{name} runs within the step")


def _words_of(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _words_of(constant)
        elif constant == "grad":  # for getattr
            yield constant


def _callees(function: types.FunctionType, owner: object, words: set[str]) -> Iterator[Any]:
    """The functions and methods that it names, as far as that can be told without running it."""
    named = [function.__globals__.get(word) for word in words]
    named += inspect.getclosurevars(function).nonlocals.values()
    yield from named
    holders = [owner, *(x for x in named if isinstance(x, types.ModuleType | type))]
    holders += [x for word in words if (x := getattr(owner, "__dict__", {}).get(word)) is not None]
    for holder in holders:
        yield from (inspect.getattr_static(holder, word, None) for word in words | {"__call__"})


def _reads_gradients(hook: Any, owner: object) -> bool:
    pending, seen = [hook], {id(hook)}
    while pending:
        function = pending.pop()
        if not isinstance(function, types.FunctionType):
            continue
        words = set(_words_of(function.__code__))
        if "grad" in words or any(word.startswith(_CALLS_ON_GRADIENTS) for word in words):
            return True
        for callee in _callees(function, owner, words):
            callee = (
                _function(callee) if isinstance(callee, types.FunctionType | types.MethodType | staticmethod) else None
            )
            if callee and id(callee) not in seen and _package_of(callee) not in _LIBRARIES:
                seen.add(id(callee))
                pending.append(callee)
    return False


def check_no_gradients_read(owner: object, base: type, names: Iterable[str]) -> None:
    """For the hooks that run between steps, where the trainer's own loop would still have `p.grad`."""
    for name, hook in _own_hooks(owner, base, names):
        if _reads_gradients(hook, owner):
            raise Unsupported(f"{type(owner).__name__}.{name} reads gradients, which a whole step never stores")
