"""A recording that also notes each call of the C API, as a statement."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from lehr._context import Context
from lehr._export import c_text
from lehr._graph import Graph
from lehr._library import lib
from lehr._tensors import Tensor, dtype_code
from lehr._values import Dynamic, Size, Value, c_shape, size_code, size_of_code

# The calls of modules that a statement lies within, from the outermost on: a key for each call, and its class.
Scope = tuple[tuple[str, str], ...]
ANY_MODULE = ("",)  # as a path; each has the constants


@dataclass(frozen=True)
class Use:
    """Of an earlier statement's value, or of the model's input."""

    code: int


@dataclass(frozen=True)
class Member:
    """A module, by its path from the model."""

    path: tuple[str, ...]


# A statement's text is in parts, since the names in it depend on the function that it ends up in.
Part = str | Use | Member | Dynamic


@dataclass(eq=False)
class Statement:
    parts: list[Part]
    scope: Scope
    code: int | None = None  # of its value
    name: str = ""  # for that value
    is_assignment: bool = False
    calls_module: bool = False
    tensors: set[int] = field(default_factory=set)  # the codes of the parameters and buffers that it reads

    @property
    def uses(self) -> list[int]:
        return [part.code for part in self.parts if isinstance(part, Use)]


def joined(items: Iterable[Sequence[Part]]) -> list[Part]:
    return [part for item in items for part in (", ", *item)][1:]


def _declared(declarations: Iterable[str]) -> Iterator[tuple[str, bool, str]]:
    """The type, whether it is a pointer, and the name, of each declarator."""
    for declaration in filter(None, map(str.strip, declarations)):
        kind, _, declarators = declaration.partition(" ")
        for declarator in declarators.split(","):
            yield kind, "*" in declarator, re.findall(r"\w+", declarator)[0]


def enumerator(kind: str, value: int) -> str:
    return next(name for name, number in lib.declarations.enums[kind].items() if number == value)


class Listing(Graph):
    def __init__(self, context: Context, constants: list[torch.Tensor]) -> None:
        super().__init__(context)
        self.constants = constants  # which all listings of a model share
        self.scope: Scope = ()
        self.statements: list[Statement] = []
        self._known: set[int] = set()  # the codes of all values so far
        self._tensors: dict[int, list[Part]] = {}  # how each parameter, buffer and constant is read
        self._formulas: dict[Size, tuple[str, Size, Size]] = {}

    # Arguments

    def _value(self, x: Value | int | None, tensors: set[int]) -> list[Part]:
        code = x.code if isinstance(x, Value) else x
        if not code:
            return ["LEHR_NO_VALUE"]
        if code not in self._tensors:
            return [Use(code)]
        tensors.add(code)
        return self._tensors[code]

    def _size_parts(self, size: Size) -> list[Part]:
        return [size] if isinstance(size, Dynamic) else [f"lehr_fixed({size})"]

    def _options(self, kind: str, options: Any, tensors: set[int]) -> list[Part]:
        """A field that is zero is left out."""
        fields = []
        for of_field, is_pointer, name in _declared(lib.declarations.structs[kind].split(";")):
            x = getattr(options, name)
            if isinstance(x, ctypes.Array) and any(x):
                fields.append([f".{name} = {{{', '.join(map(str, x))}}}"])
            elif x and not isinstance(x, ctypes.Array):
                text = [f"&(int64_t){{{x[0]}}}"] if is_pointer else self._argument(of_field, False, x, tensors)
                fields.append([f".{name} = ", *text])
        return [f"&({kind}){{", *joined(fields), "}"] if fields else ["NULL"]

    def _argument(self, kind: str, is_pointer: bool, x: Any, tensors: set[int]) -> list[Part]:
        if kind == "lehr_value" and is_pointer:
            return ["(lehr_value[]){", *joined(self._value(code, tensors) for code in x), "}"]
        if kind == "lehr_value":
            return self._value(x, tensors)
        if kind == "lehr_size":
            return self._size_parts(x)
        if kind == "lehr_shape":
            sizes = [self._size_parts(size_of_code(self, code)) for code in x.size[: x.rank]]
            return ["LEHR_SHAPE(", *joined(sizes), ")"] if sizes else ["(lehr_shape){0}"]
        if kind == "lehr_ints":
            return [f"LEHR_INTS({', '.join(map(str, x.at[: x.count]))})" if x.count else "(lehr_ints){0}"]
        if kind in lib.declarations.structs:
            return self._options(kind, x, tensors)
        if kind in lib.declarations.enums:
            return [enumerator(kind, x)]
        return [c_text.string(x) if kind == "char" else c_text.number(bool(x) if kind == "_Bool" else x)]

    def _statement(self, name: str, arguments: Sequence[Any]) -> Statement:
        formals = list(_declared(lib.declarations.functions[f"lehr_{name}"][1].split(",")))[1:]
        statement = Statement([], self.scope, name=name)
        texts = [self._argument(kind, star, x, statement.tensors) for (kind, star, _), x in zip(formals, arguments)]
        statement.parts = [f"lehr_{name}(", *joined([["g"], *texts]), ")"]
        return statement

    # What the rules call

    def op(self, name: str, *arguments: Any) -> Value:
        """A call that changes nothing gives its operand, and is left out."""
        value = super().op(name, *arguments)
        if value.code and value.code not in self._known:
            self._known.add(value.code)
            self.statements.append(self._statement(name, arguments))
            self.statements[-1].code = value.code
        return value

    def require(self, ok: Value, subject: Value, what: str, remedy: str) -> None:
        super().require(ok, subject, what, remedy)
        self.statements.append(self._statement("require", (ok, subject, what, remedy)))

    def combine(self, name: str, a: Size, b: Size) -> Size:
        size = super().combine(name, a, b)
        if size not in (a, b):
            self._formulas.setdefault(size, (name, a, b))
        return size

    def input(self, tensor: Tensor) -> Value:
        return self.constant(tensor.source)

    # What the model has

    def placeholder(self, example: torch.Tensor) -> Value:
        value = super().op("step_argument", dtype_code(example.dtype), c_shape(self.shape_of(example)))
        self._known.add(value.code)
        return value

    def state(self, name: str, example: torch.Tensor) -> Value:
        *path, own = name.split(".")
        value = self.placeholder(example)
        self._tensors[value.code] = ["lehr_parameter(g, ", Member(tuple(path)), f", {c_text.string(own)})"]
        return value

    def constant(self, tensor: torch.Tensor) -> Value:
        """A tensor that is not in the state_dict, and so has its numbers in the C file."""
        x = (torch.view_as_real(tensor) if tensor.is_complex() else tensor).detach()
        if x.numel() == 0 or (x == x.flatten()[0]).all():
            return self.full(x.shape, x.flatten()[0].item() + 0 if x.numel() else 0, x.dtype)
        equals = (i for i, known in enumerate(self.constants) if known.dtype == x.dtype and known.equal(x))
        if (number := next(equals, len(self.constants))) == len(self.constants):
            self.constants.append(x)
        value = self.placeholder(x)
        self._tensors[value.code] = ["constant(g, ", Member(ANY_MODULE), f", {number})"]
        return value

    def assign_state(self, name: str, old: Value, new: Value) -> None:
        """After the last statement that reads the old value, as lehr_parameter gives the new one from then on."""
        *path, own = name.split(".")
        statement = Statement([], (), is_assignment=True)
        value = self._value(new, statement.tensors)
        statement.parts = [
            "lehr_assign(g, lehr_get_tensor(",
            Member(tuple(path)),
            f", {c_text.string(own)}), ",
            *value,
            ")",
        ]
        earlier = [i for i, other in enumerate(self.statements) if other.code == new.code or old.code in other.tensors]
        statement.scope = self.statements[earlier[-1]].scope if earlier else ()
        self.statements.insert(earlier[-1] + 1 if earlier else 0, statement)

    # The finished list

    def _size_from(self, size: Size, codes: Iterable[int]) -> list[Part] | None:
        for code in codes:
            if size in (shape := Value(self, code).shape):
                return ["lehr_size_of(g, ", Use(code), f", {shape.index(size)})"]
        return None

    def _spell_size(self, size: Size, at_hand: Sequence[int], earlier: Sequence[int]) -> list[Part]:
        """From a value that has it, best one that is at hand, or else by the arithmetic that made it."""
        if isinstance(size, int):
            return self._size_parts(size)
        if found := self._size_from(size, at_hand):
            return found
        if size not in self._formulas:
            found = self._size_from(size, earlier)
            assert found, size_code(size)
            return found
        name, *operands = self._formulas.pop(size)  # while it is spelled, since a / 2 may be known from (a / 2) + 1 - 1
        parts = joined(self._spell_size(x, at_hand, earlier) for x in operands)
        self._formulas[size] = (name, operands[0], operands[1])
        return [f"lehr_size_{name}(g, ", *parts, ")"]

    def _needed(self, result: Value) -> list[Statement]:
        needed, kept = {result.code}, []
        for statement in reversed(self.statements):
            if statement.code is None or statement.code in needed:
                needed.update(statement.uses)
                kept.append(statement)
        return kept[::-1]

    def finish(self, x: Value, result: Value) -> list[Statement]:
        """The statements that the result, a requirement or an assignment needs, with their sizes spelled out."""
        while unspelled := [s for s in self._needed(result) if any(isinstance(part, Dynamic) for part in s.parts)]:
            needed = self._needed(result)
            for statement in unspelled:
                before, scope = needed[: needed.index(statement)], statement.scope
                near = [other for other in reversed(before) if other.scope == scope[: len(other.scope)]]
                at_hand = [code for s in (statement, *near) for code in s.uses]
                at_hand = list(dict.fromkeys([*at_hand, *(s.code for s in near if s.code), x.code]))
                earlier = [s.code for s in self.statements[: self.statements.index(statement)] if s.code]
                spelled = (
                    self._spell_size(p, at_hand, earlier) if isinstance(p, Dynamic) else [p] for p in statement.parts
                )
                statement.parts = [part for parts in spelled for part in parts]
        return self._needed(result)
