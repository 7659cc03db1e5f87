"""Adds "lehr" to the backends that Accelerate knows, and so to those that Transformers' Trainer takes.

Accelerate checks a backend's name against an enum of its own, and has no way to register one.
"""

from __future__ import annotations

import importlib.abc
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_MODULE = "accelerate.utils.dataclasses"


def _add_name(module: ModuleType) -> None:
    backends = getattr(module, "DynamoBackend", None)
    if backends is None or not issubclass(backends, str) or "LEHR" in backends.__members__:
        return
    member: Any = str.__new__(backends, "LEHR")
    member._name_ = member._value_ = "LEHR"
    backends.LEHR = member
    backends._member_map_["LEHR"] = backends._value2member_map_["LEHR"] = member


class _Finder(importlib.abc.MetaPathFinder):
    """Waits for the program to import Accelerate, which would cost every other program a second."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != _MODULE:
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_add_name(module: ModuleType) -> None:
                execute(module)
                _add_name(module)

            spec.loader.exec_module = execute_and_add_name  # type: ignore[method-assign]
        return spec


def register() -> None:
    if _MODULE in sys.modules:
        _add_name(sys.modules[_MODULE])
    else:
        sys.meta_path.insert(0, _Finder())
