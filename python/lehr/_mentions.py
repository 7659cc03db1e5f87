"""Finds the names that a user's function mentions, itself or through those that it calls, without running it."""

from __future__ import annotations

import contextlib
import inspect
import types
from collections.abc import Iterator
from typing import Any

# Calls into these are known by their names alone.
_LIBRARIES = ("torch", "numpy", "lightning", "composer", "transformers", "accelerate", "lehr")


def function_of(method: Any) -> Any:
    return inspect.unwrap(getattr(method, "__func__", method))


def package_of(function: Any) -> str:
    return str(getattr(function, "__module__", None)).partition(".")[0]


def is_users_own(function: Any) -> bool:
    return package_of(function) not in _LIBRARIES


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
    with contextlib.suppress(ValueError):  # an empty cell
        named += inspect.getclosurevars(function).nonlocals.values()
    yield from named
    holders = [owner, *(x for x in named if isinstance(x, types.ModuleType | type))]
    holders += [x for word in words if (x := getattr(owner, "__dict__", {}).get(word)) is not None]
    for holder in holders:
        yield from (inspect.getattr_static(holder, word, None) for word in words | {"__call__"})


def mentioned_by(start: Any, owner: object) -> set[str]:
    """The globals and attributes. `owner` is the object whose methods it may call."""
    found: set[str] = set()
    pending, seen = [start], {id(start)}
    while pending:
        function = pending.pop()
        if not isinstance(function, types.FunctionType):
            continue
        words = set(_words_of(function.__code__))
        found |= words
        for callee in _callees(function, owner, words):
            if not isinstance(callee, types.FunctionType | types.MethodType | staticmethod):
                continue
            if id(callee := function_of(callee)) not in seen and is_users_own(callee):
                seen.add(id(callee))
                pending.append(callee)
    return found
