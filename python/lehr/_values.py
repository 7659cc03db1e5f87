"""The arrays and sizes of a recording."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import torch

from lehr._context import Unsupported
from lehr._library import array, ints, lib
from lehr._tensors import DTYPES, HALVES, dtype_code

if TYPE_CHECKING:
    from lehr._graph import Graph

_LOWEST_FIXED = -(1 << 62)


class Dynamic:
    """A size that may change from call to call. It equals only what it is sure to equal, and is never a number."""

    def __init__(self, graph: Graph, code: int) -> None:
        self.graph, self.code = graph, code

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dynamic) and other.code == self.code

    def __hash__(self) -> int:
        return self.code

    def _refuse(self, *_: object) -> NoReturn:
        raise Unsupported("lehr needs a number where it has a dynamic size")

    __bool__ = __index__ = __float__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse

    def __add__(self, other: Size) -> Size:
        return self.graph.combine("add", self, other)

    def __sub__(self, other: Size) -> Size:
        return self.graph.combine("sub", self, other)

    def __rsub__(self, other: Size) -> Size:
        return self.graph.combine("sub", other, self)

    def __mul__(self, other: Size) -> Size:
        return self.graph.combine("mul", self, other)

    def __floordiv__(self, other: Size) -> Size:
        return self.graph.combine("div", self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return self.graph.combine("div", other, self)

    def __neg__(self) -> Size:
        return self * -1

    __radd__, __rmul__ = __add__, __mul__


Size: TypeAlias = int | Dynamic
Shape: TypeAlias = Sequence[Size]


def size_code(size: Size) -> int:
    return size.code if isinstance(size, Dynamic) else size


def size_of_code(graph: Graph, code: int) -> Size:
    return code if code >= _LOWEST_FIXED else Dynamic(graph, code)


def c_shape(shape: Shape) -> Any:
    return lib.lehr_shape(len(shape), array(lib.lehr_size, [size_code(size) for size in shape]))


class Value:
    """An array in a recording. A complex one has a last axis of pairs, which `shape` includes.

    Operators follow PyTorch's promotion, and build no guard: `==` compares identity, so use `eq`.
    """

    def __init__(self, graph: Graph, code: int) -> None:
        self.graph, self.code = graph, code

    @property
    def dtype(self) -> torch.dtype:
        return DTYPES[lib.lehr_dtype_of(self.graph.pointer, self.code)]

    @property
    def shape(self) -> tuple[Size, ...]:
        shape = lib.lehr_shape_of(self.graph.pointer, self.code)
        return tuple(size_of_code(self.graph, code) for code in shape.size[: shape.rank])

    @property
    def rank(self) -> int:
        return lib.lehr_shape_of(self.graph.pointer, self.code).rank

    def op(self, name: str, *arguments: Any) -> Value:
        """Records lehr_NAME(g, self, ...)."""
        return self.graph.op(name, self, *arguments)

    def pair(self, name: str, other: Operand) -> Value:
        return self.op(name, self.graph.value(other))

    def to(self, dtype: torch.dtype) -> Value:
        return self.op("cast", dtype_code(dtype))

    def widened(self) -> Value:
        """In float32, if it has 16 bits."""
        return self.to(torch.float32) if self.dtype in HALVES else self

    def reshape(self, shape: Shape) -> Value:
        return self.op("reshape", c_shape(shape))

    def expand(self, shape: Shape) -> Value:
        return self.op("broadcast_to", c_shape(shape))

    def permute(self, axes: Sequence[int]) -> Value:
        return self.op("permute", ints(axes))

    def unpermute(self, axes: Sequence[int]) -> Value:
        """Undoes `permute(axes)`."""
        return self.permute(sorted(range(len(axes)), key=axes.__getitem__))

    def move_axis(self, source: int, target: int) -> Value:
        axes = list(range(self.rank))
        axes.insert(target % self.rank, axes.pop(source))
        return self.permute(axes)

    def unsqueeze(self, axis: int) -> Value:
        return self.op("unsqueeze", axis)

    def squeeze(self, axis: int) -> Value:
        shape = list(self.shape)
        del shape[axis]
        return self.reshape(shape)

    def narrow(self, axis: int, start: Size, length: Size) -> Value:
        return self.op("narrow", axis, start, length)

    def select(self, axis: int, position: Size) -> Value:
        return self.narrow(axis, position, 1).squeeze(axis)

    def reduce(self, name: str, axes: Sequence[int], keepdim: bool = False) -> Value:
        """By sum, mean, amax or amin, over exactly these axes."""
        return self.op(name, ints(axes), keepdim) if axes else self

    def sum(self) -> Value:
        return self.op("sum", ints(()), False)

    def where(self, if_true: Operand, if_false: Operand) -> Value:
        return self.op("where", self.graph.value(if_true), self.graph.value(if_false))

    def eq(self, other: Operand) -> Value:
        return self.pair("eq", other)

    def ne(self, other: Operand) -> Value:
        return self.pair("ne", other)

    def __lt__(self, other: Operand) -> Value:
        return self.pair("lt", other)

    def __le__(self, other: Operand) -> Value:
        return self.pair("le", other)

    def __gt__(self, other: Operand) -> Value:
        return self.pair("gt", other)

    def __ge__(self, other: Operand) -> Value:
        return self.pair("ge", other)

    def __add__(self, other: Operand) -> Value:
        return self.pair("add", other)

    def __sub__(self, other: Operand) -> Value:
        return self.pair("sub", other)

    def __rsub__(self, other: Operand) -> Value:
        return self.graph.value(other) - self

    def __mul__(self, other: Operand) -> Value:
        return self.pair("mul", other)

    def __truediv__(self, other: Operand) -> Value:
        return self.pair("div", other)

    def __rtruediv__(self, other: Operand) -> Value:
        return self.graph.value(other) / self

    def __and__(self, other: Value) -> Value:
        return self.pair("logical_and", other)

    def __or__(self, other: Value) -> Value:
        return self.pair("logical_or", other)

    def __neg__(self) -> Value:
        return self.op("neg")

    def __invert__(self) -> Value:
        return self.op("logical_not")

    def __bool__(self) -> NoReturn:
        raise Unsupported("lehr needs a number where it has one that depends on the data")

    __index__ = __float__ = __bool__
    __radd__, __rmul__ = __add__, __mul__


Operand: TypeAlias = Value | Dynamic | float
