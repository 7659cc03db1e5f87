"""Turns a list of statements into C functions: one for each call of a module that gives one value.

A function finds its parameters from `self`, so equal layers have the same text, and share it.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence

from lehr._export import c_text
from lehr._export.listing import ANY_MODULE, Member, Part, Statement, Use, joined

_LONGEST_NESTED_CALL = 48  # characters; a longer one gets a variable


def _common_path(statements: Iterable[Statement]) -> tuple[str, ...] | None:
    """Of the innermost module that holds all the tensors that they use. None if they use no module."""
    paths = [part.path for statement in statements for part in statement.parts if isinstance(part, Member)]
    named = [path for path in paths if path != ANY_MODULE]
    shared = itertools.takewhile(lambda names: len(set(names)) == 1, zip(*named))
    return tuple(names[0] for names in shared) if named else ANY_MODULE if paths else None


class _Body:
    """Gives the statements of one function their names."""

    def __init__(self, inputs: Sequence[int], own_path: tuple[str, ...]) -> None:
        self.own_path = own_path
        self.texts = {code: "x" + (str(i + 1) if i else "") for i, code in enumerate(inputs)}
        self._counts: collections.Counter[str] = collections.Counter()

    def _text(self, part: Part) -> str:
        if isinstance(part, Use):
            return self.texts[part.code]
        if not isinstance(part, Member):
            return str(part)
        rest = () if part.path == ANY_MODULE else part.path[len(self.own_path) :]
        return f"lehr_get_module(self, {c_text.string('.'.join(rest))})" if rest else "self"

    def lines(self, statements: Sequence[Statement], result: int) -> Iterator[str]:
        """Assignments come last, after all that may have been nested into later lines."""
        uses = collections.Counter([result, *(code for statement in statements for code in statement.uses)])
        ordered = sorted(statements, key=lambda statement: statement.is_assignment)
        assigns = any(statement.is_assignment for statement in statements)
        for statement in ordered:
            text = "".join(map(self._text, statement.parts))
            is_short = len(text) <= _LONGEST_NESTED_CALL and not statement.calls_module and not statement.tensors
            is_returned = statement is ordered[-1] and statement.code == result and not assigns
            if statement.code is None:
                yield f"{text};"
            elif uses[statement.code] == 1 and (is_short or is_returned):
                self.texts[statement.code] = text
            else:
                self._counts[statement.name] += 1
                self.texts[statement.code] = f"{statement.name}_{self._counts[statement.name]}"
                yield f"const lehr_value {self.texts[statement.code]} = {text};"
        yield f"return {self.texts[result]};"


class Functions:
    def __init__(self) -> None:
        self._names: dict[str, str] = {}  # by the text that follows the name

    @property
    def text(self) -> str:
        """Each function comes after those that it calls."""
        return "\n".join(f"static lehr_value {name}{rest}" for rest, name in self._names.items())

    def define(
        self,
        name: str,
        statements: Sequence[Statement],
        inputs: Sequence[int],
        result: int,
        path: tuple[str, ...] | None,
    ) -> str:
        """Gives the name of the function, which may be one that exists. Without a path it has no `self`."""
        body = _Body(inputs, path or ())
        formals = ["lehr_graph *g", *["lehr_module *self"] * (path is not None)]
        formals += [f"lehr_value {body.texts[code]}" for code in inputs]
        lines = "\n".join(map(c_text.wrapped, body.lines(statements, result)))
        candidates = itertools.chain([name], (f"{name}_{i}" for i in itertools.count(2)))
        unused = next(candidate for candidate in candidates if candidate not in self._names.values())
        return self._names.setdefault(f"({', '.join(formals)}) {{\n{lines}\n}}\n", unused)

    def _call(self, kind: str, statements: Sequence[Statement], result: int) -> Statement:
        own = {statement.code for statement in statements}
        inputs = list(dict.fromkeys(code for statement in statements for code in statement.uses if code not in own))
        path, kind = _common_path(statements), c_text.identifier(kind)
        name = self.define(f"call_{kind}", statements, inputs, result, path)
        arguments: list[list[Part]] = [["g"]] if path is None else [["g"], [Member(path)]]
        arguments += [[Use(code)] for code in inputs]
        return Statement([f"{name}(", *joined(arguments), ")"], (), result, kind.lower(), calls_module=True)

    def outline(self, statements: Sequence[Statement], used_later: Collection[int], depth: int = 0) -> list[Statement]:
        """The same, with a call in the place of each run of statements that belongs to one module at this depth."""
        last_use = {code: i for i, statement in enumerate(statements) for code in statement.uses}
        outlined: list[Statement] = []
        end = 0
        for module, run in itertools.groupby(statements, lambda statement: statement.scope[depth : depth + 1]):
            inner = list(run)
            end += len(inner)
            results = [s.code for s in inner if s.code and (s.code in used_later or last_use.get(s.code, 0) >= end)]
            if module:
                inner = self.outline(inner, results, depth + 1)
            is_function = module and len(results) == 1 and not (len(inner) == 1 and inner[0].calls_module)
            outlined += [self._call(module[0][1], inner, results[0])] if is_function else inner
        return outlined
