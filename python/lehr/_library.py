"""Finds liblehr. `lib` has its functions, types and enumerators, by their names in C.

The library holds the text of src/runtime/front_end.h as it was built, so what Python declares cannot differ from it.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch  # noqa: F401 (loaded first, so that liblehr shares its OpenMP threads)

from lehr._declarations import Declarations


class _Library:
    def __init__(self, path: str) -> None:
        self.path, self._functions = path, ctypes.CDLL(path)
        text = ctypes.c_char.in_dll(self._functions, "lehr_interface")
        self.declarations = Declarations(ctypes.string_at(ctypes.addressof(text)).decode())

    def _find(self, name: str) -> Any:
        declarations = self.declarations
        if name in declarations.functions:
            function = self._functions[name]
            function.restype, *function.argtypes = declarations.prototype(*declarations.functions[name])
            return function
        return declarations.constants[name] if name in declarations.constants else declarations.type(name)

    def __getattr__(self, name: str) -> Any:
        try:
            found = self._find(name)
        except KeyError as missing:
            raise AttributeError(f"src/runtime/front_end.h does not declare {missing}") from None
        setattr(self, name, found)
        return found


def _load() -> _Library:
    try:
        return _Library(os.environ.get("LEHR_LIBRARY") or str(Path(__file__).with_name("_native") / "liblehr.so"))
    except (OSError, ValueError) as error:
        raise ImportError(
            f"lehr cannot load its library: {error}; install the package with pip, "
            "or in a checkout run `make` and set LEHR_LIBRARY to build/liblehr.so"
        ) from None


lib = _load()


def array(kind: Any, items: Sequence[Any]) -> Any:
    return (kind * len(items))(*items)


def ints(items: Sequence[int]) -> Any:
    return lib.lehr_ints(len(items), array(ctypes.c_int64, items))
