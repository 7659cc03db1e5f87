"""Reading and writing by index."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence

import torch

from lehr._context import Unsupported
from lehr._library import lib
from lehr._rules.registry import Op, at_least_1d, axis_of, gradients, rule
from lehr._values import Operand, Size, Value


@rule("embedding")
def embedding(op: Op, weight: Value, tokens: Value, padding: int, scales: bool, is_sparse: bool = False) -> Value:
    if scales or is_sparse:
        raise Unsupported("lehr lacks sparse gradients, and those that are scaled by frequency")
    if not weight.dtype.is_floating_point:
        return weight.op("index_select", 0, tokens)
    options = lib.lehr_embedding_options(padding_idx=None if padding < 0 else ctypes.pointer(ctypes.c_int64(padding)))
    return op.graph.op("embedding", tokens, weight, options)


@rule("embedding_dense_backward")
def embedding_backward(op: Op, dy: Value, tokens: Value, _: Size, padding: int, scales: bool) -> Value | None:
    weight = op.graph.full(op.shape, 0, op.dtype)
    return gradients(lambda weight: embedding(op, weight, tokens, padding, scales), [weight], dy)[0]


@rule("gather.default")
def gather(op: Op, x: Value, dim: int, index: Value, _: bool) -> Value:
    if 0 in index.shape:
        return op.cast(0)
    return at_least_1d(x).op("gather", dim, at_least_1d(index)).reshape(op.shape)


@rule("index_select.default")
def index_select(op: Op, x: Value, dim: int, index: Value) -> Value:
    return at_least_1d(x).op("index_select", dim, at_least_1d(index)).reshape(op.shape)


def _add_at(x: Value, axis: int, index: Value, source: Value) -> Value:
    """The index may be smaller than x off the axis, and than the source."""
    wide = torch.int64 if x.dtype == torch.bool else x.dtype
    for i, size in enumerate(index.shape):
        source = source.narrow(i, 0, size)
    for i, (size, used) in enumerate(zip(x.shape, index.shape)):
        if i != axis and size != used:
            index, source = (part.op("pad", i, 0, size - used, 0) for part in (index, source))
    return x.to(wide).op("scatter_add", axis, index, source.to(wide))


@rule("scatter_add.default")
def scatter_add(op: Op, x: Value, dim: int, index: Value, source: Value) -> Value:
    if 0 in index.shape:
        return x
    return _add_at(at_least_1d(x), axis_of(x, dim), at_least_1d(index), at_least_1d(source)).reshape(op.shape)


def _write_at(x: Value, axis: int, index: Value, number: Value) -> Value:
    hits = _add_at(x.graph.full(x.shape, 0, torch.int64), axis, index, x.graph.full(index.shape, 1, torch.int64))
    return (hits > 0).where(number, x)


@rule("scatter.value")
def scatter_value(op: Op, x: Value, dim: int, index: Value, fill: Operand) -> Value:
    if 0 in index.shape:
        return x
    return _write_at(at_least_1d(x), axis_of(x, dim), at_least_1d(index), op.cast(fill)).reshape(op.shape)


@rule("scatter.src")
def scatter(op: Op, x: Value, dim: int, index: Value, source: Value) -> Value:
    """As in the gradient of max."""
    x, index, source, axis = at_least_1d(x), at_least_1d(index), at_least_1d(source), axis_of(x, dim)
    one_each = tuple(1 if i == axis else size for i, size in enumerate(x.shape))
    if index.shape != one_each or source.shape != one_each:
        raise Unsupported("lehr writes only one element to a row by index, or adds")
    size = x.shape[axis]
    op.graph.require((index >= 0) & (index < size), index, "an index is out of range", "keep it in range")
    places = op.graph.arange(size).reshape([size, *[1] * (x.rank - 1 - axis)])
    return places.eq(index).where(source, x).reshape(op.shape)


@rule("index_fill")
def index_fill(op: Op, x: Value, dim: int, index: Value, fill: Operand) -> Value:
    y = index_put(op, at_least_1d(x), [*[None] * axis_of(x, dim), at_least_1d(index)], op.cast(fill), False)
    return y.reshape(op.shape)


@rule("index_add.default")
def index_add(op: Op, x: Value, dim: int, index: Value, source: Value, alpha: Operand) -> Value:
    axis, source = axis_of(x, dim), at_least_1d(source if alpha == 1 else source * op.cast(alpha))
    index = index.reshape([size if i == axis else 1 for i, size in enumerate(source.shape)])
    return _add_at(at_least_1d(x), axis, index.expand(source.shape), source).reshape(op.shape)


class _Indexed:
    """x[indices], told as one index into one axis of a view of x."""

    def __init__(self, x: Value, indices: Sequence[Value | None]) -> None:
        used = {axis: index for axis, index in enumerate(indices) if index is not None}
        if not used or any(index.dtype in (torch.bool, torch.uint8) for index in used.values()):
            raise Unsupported("a size depends on the data")
        others = [axis for axis in range(x.rank) if axis not in used]
        self.axis = min(used) if max(used) - min(used) < len(used) else 0
        self.order = [*others[: self.axis], *used, *others[self.axis :]]
        sizes = [x.shape[axis] for axis in others]
        self.head, self.tail = sizes[: self.axis], sizes[self.axis :]
        self.view = x.permute(self.order).reshape([*self.head, math.prod(x.shape[axis] for axis in used), *self.tail])
        self.index = x.graph.value(0, torch.int64)
        for axis, index in used.items():
            size, index = x.shape[axis], index.to(torch.int64)
            x.graph.require((index >= -size) & (index < size), index, "an index is out of range", "keep it in range")
            self.index = self.index * size + (index < 0).where(index + size, index)


@rule("index.Tensor _unsafe_index.Tensor")
def index(op: Op, x: Value, indices: Sequence[Value | None]) -> Value:
    at = _Indexed(x, indices)
    return at.view.op("index_select", at.axis, at.index)


@rule("index_put _unsafe_index_put")
def index_put(op: Op, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool) -> Value:
    mask = indices[0]
    is_one_number = all(size == 1 for size in values.shape)
    if len(indices) == 1 and mask is not None and mask.dtype == torch.bool and is_one_number:
        number = op.cast(values.reshape([]))
        return mask.reshape([*mask.shape, *[1] * (x.rank - mask.rank)]).where(x + number if accumulate else number, x)
    if not accumulate and not is_one_number:
        raise Unsupported("lehr writes only one number by index, or adds")
    at = _Indexed(x, indices)
    picked, count = [*at.head, *at.index.shape, *at.tail], math.prod(at.index.shape)
    flat = [*at.head, count, *at.tail]
    places = at.index.reshape([count, *[1] * len(at.tail)]).expand(flat)
    if accumulate:
        y = _add_at(at.view, at.axis, places, op.cast(values).expand(picked).reshape(flat))
    else:
        y = _write_at(at.view, at.axis, places, op.cast(values.reshape([])))
    return y.reshape([x.shape[axis] for axis in at.order]).permute(sorted(range(x.rank), key=at.order.__getitem__))
