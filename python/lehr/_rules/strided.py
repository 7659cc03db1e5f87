"""as_strided and its kin. A value has no strides, so they index its elements in the order of its example's memory."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from lehr._context import Unsupported
from lehr._internals import statically_known_true
from lehr._layout import is_dense, outermost_first
from lehr._rules.registry import Op, rule
from lehr._symbols import expression
from lehr._values import Value


def _geometry(example: torch.Tensor) -> list[object]:
    """Its offset, and the size and stride of each axis whose size is not 1."""
    axes = [(expression(size), expression(stride)) for size, stride in zip(example.shape, example.stride())]
    return [expression(example.storage_offset()), *(axis for axis in axes if axis[0] != 1)]


def _memory_order(op: Op) -> Sequence[int]:
    return outermost_first(op.arguments[0], range(op.arguments[0].dim()))


def _as_in_memory(op: Op, x: Value) -> Value:
    return x.permute(_memory_order(op)).reshape([math.prod(x.shape)])


def _places(op: Op, sizes: Sequence[int], strides: Sequence[int], offset: int | None) -> Value:
    """Of the view's elements among the first operand's. The numbers are the examples', and may be symbolic."""
    base, g = op.arguments[0], op.graph
    first = 0 if offset is None else offset - base.storage_offset()
    last = first + sum((size - 1) * stride for size, stride in zip(sizes, strides))
    if not (is_dense(base) and statically_known_true(first >= 0) and statically_known_true(last < base.numel())):
        raise Unsupported("it may reach memory outside its operand")
    places = g.value(g.size(first), torch.int64)
    for size, stride in zip(sizes, strides):
        places = places.unsqueeze(-1) + g.arange(g.size(size)) * g.size(stride)
    return places


@rule("as_strided as_strided_copy")
def as_strided(op: Op, x: Value, *_: object) -> Value:
    if op.target.is_view and _geometry(op.arguments[0]) == _geometry(op.example):
        return x.reshape(op.shape)
    return _as_in_memory(op, x).op("index_select", 0, _places(op, *op.arguments[1:]))


@rule("as_strided_scatter")
def as_strided_scatter(op: Op, x: Value, part: Value, *_: object) -> Value:
    places, count, order = _places(op, *op.arguments[2:]), math.prod(part.shape), _memory_order(op)
    y = _as_in_memory(op, x).op("index_copy", 0, places.reshape([count]), op.cast(part).reshape([count]))
    return y.reshape([x.shape[axis] for axis in order]).unpermute(order)
