"""Makes declarations for ctypes from the preprocessed text of lehr's headers.

It reads the part of C that they use: typedefs of structs, enums and functions, and prototypes. Each is converted when
it is first asked for.
"""

from __future__ import annotations

import ctypes
import functools
import re
from typing import Any

_SCALARS: dict[str, Any] = {
    "void": None,
    "_Bool": ctypes.c_bool,
    "char": ctypes.c_char,
    "int": ctypes.c_int,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
    "size_t": ctypes.c_size_t,
    **{f"{sign}int{bits}_t": getattr(ctypes, f"c_{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)},
    # These are structs of eight bytes, which x86-64 and AArch64 pass as they do an integer.
    "lehr_value": ctypes.c_uint64,
    "lehr_size": ctypes.c_int64,
}
_STRUCT = re.compile(r"typedef struct (?:\w+ )?\{([^{}]*)\} (lehr_\w+);")
_ENUM = re.compile(r"enum \{([^{}]*)\} ?(\w*);")
_FUNCTION = re.compile(r"(?<=[;}]) (typedef )?(\w+[ *]+)(lehr_\w+)\(([^;{}]*)\);")
_POINTER_TO_FUNCTION = re.compile(r"(\w+[ *]+)\(\*(\w+)\)\((.*)\)")
_DECLARATOR = re.compile(r"([ *]*)(\w*)(?:\[(\d+)\])?")


def _items(text: str, separator: str) -> list[str]:
    return [item.strip() for item in text.split(separator) if item.strip()]


def _enumerators(body: str) -> dict[str, int]:
    found, number = {}, -1
    for item in _items(body, ","):
        name, _, value = item.partition(" = ")
        found[name] = number = int(value) if value else number + 1
    return found


class Declarations:
    def __init__(self, text: str) -> None:
        text = " ".join(re.sub(r"\bconst\b", " ", text).split())
        self.structs = {name: body for body, name in _STRUCT.findall(text) if name not in _SCALARS}
        self.enums = {name: _enumerators(body) for body, name in _ENUM.findall(text) if name.startswith("lehr_")}
        bodies = (body for body, _ in _ENUM.findall(text) if body.lstrip().startswith("LEHR_"))
        self.constants = {name: value for body in bodies for name, value in _enumerators(body).items()}
        found = [parts for parts in _FUNCTION.findall(text) if "..." not in parts[-1]]
        self.functions = {name: (result, rest) for is_type, result, name, rest in found if not is_type}
        self.callbacks = {name: (result, rest) for is_type, result, name, rest in found if is_type}
        self.type = functools.cache(self._type)

    def _type(self, name: str) -> Any:
        """Of a callback, it is a pointer to one."""
        if name in self.structs:
            fields = [field for member in _items(self.structs[name], ";") for field in self._fields(member)]
            return type(name, (ctypes.Structure,), {"_fields_": fields})
        if name in self.callbacks:
            return ctypes.CFUNCTYPE(*self.prototype(*self.callbacks[name]))
        return ctypes.c_int if name in self.enums else _SCALARS[name]

    def _pointer(self, base: str, depth: int) -> Any:
        if depth == 0 or (depth == 1 and base in self.callbacks):
            return self.type(base)
        if depth == 1 and base == "char":
            return ctypes.c_char_p
        is_opaque = base == "void" or not any(base in table for table in (_SCALARS, self.structs, self.enums))
        return ctypes.c_void_p if depth == 1 and is_opaque else ctypes.POINTER(self._pointer(base, depth - 1))

    def _fields(self, declaration: str) -> list[tuple[str, Any]]:
        """The names and types in one such as `int64_t *at, stride[2]`."""
        if function := _POINTER_TO_FUNCTION.fullmatch(declaration):
            return [(function[2], ctypes.CFUNCTYPE(*self.prototype(function[1], function[3])))]
        base, _, declarators = declaration.partition(" ")
        fields = []
        for declarator in declarators.split(","):
            parts = _DECLARATOR.fullmatch(declarator)
            if not parts:
                raise ValueError(f"lehr cannot read the declaration `{declaration}`")
            kind = self._pointer(base, parts[1].count("*"))
            fields.append((parts[2], kind * int(parts[3]) if parts[3] else kind))
        return fields

    def prototype(self, result: str, parameters: str) -> list[Any]:
        """The type of the result, and then those of the parameters."""
        declarations = [result.strip(), *(item for item in _items(parameters, ",") if item != "void")]
        return [self._fields(declaration)[0][1] for declaration in declarations]
