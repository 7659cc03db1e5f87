"""Moves the calls that only report, such as logging and metrics, from within a compiled loss to after the step."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from lehr._internals import tree_map_only
from lehr._step.score import detached

_NOT_YET = object()
_OPERATORS = "add radd sub rsub mul rmul truediv rtruediv neg lt le gt ge float bool format getitem"


class Call:
    """A postponed call. It stands for its result too, so that a metric's value can be logged, returned or kept."""

    def __init__(self, number: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.number, self.args, self.kwargs = number, args, kwargs
        self.result: Any = _NOT_YET

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        return function(*_with_results(args), **_with_results(kwargs or {}))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "result":
            raise AttributeError(name)
        return getattr(_result_of(self), name)


def _forward(operator: str) -> Callable[..., Any]:
    return lambda call, *args: getattr(_result_of(call), operator)(*_with_results(args))


for _operator in _OPERATORS.split():
    setattr(Call, f"__{_operator}__", _forward(f"__{_operator}__"))


def _result_of(call: Call) -> Any:
    """A loss that computes with the result cannot be captured whole, and so runs with no postponing."""
    if call.result is _NOT_YET:
        torch._dynamo.graph_break()
    return call.result


def _with_results(tree: Any) -> Any:
    return tree_map_only(Call, _result_of, tree)


def _as_they_are(values: Iterable[Any]) -> tuple[Any, ...]:
    """A tensor may change before the call is made, as a weight does."""

    def copied(x: Any) -> Any:
        if type(x) is dict:
            return dict(zip(x, _as_they_are(x.values())))
        return x.detach().clone() if isinstance(x, torch.Tensor) else x

    return tuple([copied(x) for x in values])


class Postponer:
    def __init__(self, methods: Iterable[tuple[object, str]]) -> None:
        self._methods = [(owner, name, getattr(owner, name)) for owner, name in methods]
        self._stand_ins = [self._stand_in(i, method) for i, (_, _, method) in enumerate(self._methods)]
        self.calls: list[Call] = []
        self.is_on = True  # otherwise each call is made at once, outside any graph

    def _stand_in(self, number: int, method: Callable[..., Any]) -> Callable[..., Any]:
        uncompiled = torch.compiler.disable(method)

        def stand_in(*args: Any, **kwargs: Any) -> Any:
            if not (self.is_on and torch.compiler.is_dynamo_compiling()):
                return uncompiled(*args, **kwargs)
            self.calls.append(Call(number, _as_they_are(args), dict(zip(kwargs, _as_they_are(kwargs.values())))))
            return self.calls[-1]

        return stand_in

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """The stand-ins are there only during a step, so they reach no checkpoint and no copy of the model."""
        own = [vars(owner).get(name) for owner, name, _ in self._methods]
        for (owner, name, _), stand_in in zip(self._methods, self._stand_ins):
            vars(owner)[name] = stand_in
        self.calls.clear()
        try:
            yield
        finally:
            for (owner, name, _), earlier in zip(self._methods, own):
                del vars(owner)[name]
                if earlier is not None:
                    vars(owner)[name] = earlier

    def catch_up(self, result: Any) -> Any:
        """Makes the calls in their order, and gives `result` with their results in it."""
        for call in self.calls:
            args, kwargs = detached(_with_results((call.args, call.kwargs)))
            call.result = self._methods[call.number][2](*args, **kwargs)
        self.calls.clear()
        return _with_results(result)
