"""Writing by index."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import torch

from lehr._library import lib
from lehr._rules.indexing import Indexed
from lehr._rules.registry import Op, at_least_1d, axis_of, rule
from lehr._values import Operand, Value

# Takes x, an axis, an index and a source. The index may have the size 1 where it does not vary.
Writer = Callable[[Value, int, Value, Value], Value]

_REDUCTIONS = {"add": "SUM", "multiply": "PROD"}  # as `scatter` names them


def _reducing(name: str, include_self: bool = True) -> Writer:
    reduction = getattr(lib, f"LEHR_SCATTER_{_REDUCTIONS.get(name, name.upper())}")
    return lambda x, *rest: x.op("scatter_reduce", *rest, reduction, include_self)


_adding = _reducing("sum")


def _overwriting(x: Value, axis: int, index: Value, source: Value) -> Value:
    if index.shape[axis] != 1:
        return x.op("scatter", axis, index, source)
    size = x.shape[axis]  # a single write to each row, as in the gradient of max, is a comparison
    x.graph.require((index >= 0) & (index < size), index, "an index is out of range", "keep it in range")
    return x.graph.arange(size).reshape([size, *[1] * (x.rank - 1 - axis)]).eq(index).where(source, x)


def _filling(number: Value, x: Value, axis: int, index: Value, _: Value) -> Value:
    """The order of the writes does not matter, so they are only counted."""
    places = [size if i == axis else used for i, (size, used) in enumerate(zip(x.shape, index.shape))]
    hits = _adding(x.graph.full(places, 0, torch.int64), axis, index, x.graph.full(index.shape, 1, torch.int64))
    return (hits > 0).where(number.to(x.dtype), x)


def _write_part(write: Writer, x: Value, axis: int, index: Value, source: Value) -> Value:
    """The source may be smaller than x off the axis."""
    for i, (size, used) in enumerate(zip(x.shape, source.shape)):
        if i != axis and size != used:
            written = _write_part(write, x.narrow(i, 0, used), axis, index, source)
            return x.graph.cat([written, x.narrow(i, used, size - used)], i)
    return write(x, axis, index, source)


def _scatter(op: Op, write: Writer, x: Value, dim: int, index: Value, source: Value) -> Value:
    """The index may be smaller than the source."""
    if 0 in index.shape:
        return x
    axis, index, source = axis_of(x, dim), at_least_1d(index), at_least_1d(source)
    for i, size in enumerate(index.shape):
        source = source.narrow(i, 0, size)
    for i, stride in enumerate(op.arguments[2].stride()):
        if i != axis and isinstance(stride, int) and stride == 0:  # it has been expanded
            index = index.narrow(i, 0, 1)
    return _write_part(write, at_least_1d(x), axis, index, source).reshape(op.shape)


@rule("scatter.src scatter.reduce")
def scatter(op: Op, x: Value, dim: int, index: Value, source: Value, reduction: str | None = None) -> Value:
    return _scatter(op, _reducing(reduction) if reduction else _overwriting, x, dim, index, source)


@rule("scatter.value scatter.value_reduce")
def scatter_value(op: Op, x: Value, dim: int, index: Value, fill: Operand, reduction: str | None = None) -> Value:
    write = _reducing(reduction) if reduction else functools.partial(_filling, op.cast(fill))
    return _scatter(op, write, x, dim, index, op.graph.full(index.shape, fill, x.dtype))


@rule("scatter_add.default scatter_reduce.two")
def scatter_reduce(
    op: Op, x: Value, dim: int, index: Value, source: Value, reduction: str = "sum", include_self: bool = True
) -> Value:
    return _scatter(op, _reducing(reduction, include_self), x, dim, index, source)


def _write_slices(op: Op, write: Writer, x: Value, dim: int, index: Value, source: Value) -> Value:
    axis, source = axis_of(x, dim), at_least_1d(source)
    index = index.reshape([size if i == axis else 1 for i, size in enumerate(source.shape)])
    return write(at_least_1d(x), axis, index, source.to(x.dtype)).reshape(op.shape)


@rule("index_copy.default")
def index_copy(op: Op, x: Value, dim: int, index: Value, source: Value) -> Value:
    return _write_slices(op, _overwriting, x, dim, index, source)


@rule("index_add.default")
def index_add(op: Op, x: Value, dim: int, index: Value, source: Value, alpha: Operand) -> Value:
    return _write_slices(op, _adding, x, dim, index, source if alpha == 1 else source * op.cast(alpha))


@rule("index_reduce.default")
def index_reduce(op: Op, x: Value, dim: int, index: Value, source: Value, reduction: str, include_self: bool) -> Value:
    return _write_slices(op, _reducing(reduction, include_self), x, dim, index, source)


@rule("index_fill")
def index_fill(op: Op, x: Value, dim: int, index: Value, fill: Operand) -> Value:
    y = index_put(op, at_least_1d(x), [*[None] * axis_of(x, dim), at_least_1d(index)], op.cast(fill), False)
    return y.reshape(op.shape)


def _ordinals(mask: Value) -> Value:
    """For each true element of a vector, how many come before it, and 0 for the others."""
    return mask.where(mask.op("cumsum", 0) - 1, 0)


def _put_by_mask(x: Value, axis: int, mask: Value, values: Value, accumulate: bool) -> Value:
    """The mask stands for x's axes from `axis` on, and for one axis of the values."""
    head, tail = x.shape[:axis], x.shape[axis + mask.rank :]
    mask = mask.reshape([math.prod(mask.shape)])
    rows = x.reshape([*head, *mask.shape, *tail])
    values = values.reshape(([1] * rows.rank + [*values.shape])[-rows.rank :])
    if (count := values.shape[axis]) != 1:
        x.graph.require(mask.sum().eq(count), mask.sum(), "a mask has not one true element for each value", "check it")
        values = values.op("pad", axis, 0, 1, 0).op("index_select", axis, _ordinals(mask))
    chosen = mask.reshape([*mask.shape, *[1] * len(tail)])
    return chosen.where(rows + values if accumulate else values, rows).reshape(x.shape)


@rule("index_put _unsafe_index_put")
def index_put(op: Op, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool) -> Value:
    values, (axis, first), *others = values.to(x.dtype), *(pair for pair in enumerate(indices) if pair[1] is not None)
    if first is not None and first.dtype == torch.bool and not others:
        return _put_by_mask(x, axis, first, values, accumulate)
    at = Indexed(x, indices)
    picked, count = [*at.head, *at.index.shape, *at.tail], math.prod(at.index.shape)
    places = at.index.reshape([*[1] * len(at.head), count, *[1] * len(at.tail)])
    is_one_number = all(size == 1 for size in values.shape)
    source = values.reshape(values.shape[max(values.rank - len(picked), 0) :]).expand(picked)
    write = _adding if accumulate else _overwriting
    if is_one_number and not accumulate and not getattr(op.arguments[2], "requires_grad", False):
        write = functools.partial(_filling, values.reshape([]))
    y = write(at.view, at.axis, places, source.reshape([*at.head, count, *at.tail]))
    return y.reshape([x.shape[axis] for axis in at.order]).unpermute(at.order)


def _flat(x: Value) -> Value:
    return x.reshape([math.prod(x.shape)])


@rule("put.default")
def put(op: Op, x: Value, index: Value, source: Value, accumulate: bool) -> Value:
    return index_put(op, _flat(x), [_flat(index)], _flat(source), accumulate).reshape(x.shape)


@rule("masked_scatter.default")
def masked_scatter(op: Op, x: Value, mask: Value, source: Value) -> Value:
    mask, source = _flat(mask.expand(op.shape)), _flat(source)
    op.graph.require(mask.sum() <= source.shape[0], mask.sum(), "a mask outnumbers its source", "give more values")
    values = source.op("pad", 0, 0, 1, 0).op("index_select", 0, _ordinals(mask))
    return mask.where(values, _flat(x.expand(op.shape))).reshape(op.shape)


@rule("masked_scatter_backward")
def masked_scatter_backward(op: Op, dy: Value, mask: Value, _: object) -> Value:
    mask, count = _flat(mask.expand(dy.shape)), math.prod(op.shape)
    placed = _adding(op.graph.full([count + 1], 0, dy.dtype), 0, _ordinals(mask), mask.where(_flat(dy), 0))
    return placed.narrow(0, 0, count).reshape(op.shape)
