"""Pooling. lehr pools two axes at once, and a third after them, which keeps the first of equal maxima the first."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from lehr._library import lib
from lehr._rules.products import per_axis
from lehr._rules.registry import Op, gradients, rule
from lehr._values import Size, Value

Numbers = Sequence[int]


def _axis_count(op: Op) -> int:
    """From a name such as max_pool2d_with_indices."""
    return int(op.target.overloadpacket.__name__.partition("pool")[2][0])


def _by_planes(x: Value, count: int, pool: Callable[[Value, Sequence[int | None]], Value]) -> Value:
    """`pool` takes the last two axes, and is told which of the op's each is. None is one that it must leave alone."""
    if count == 1:
        return pool(x.unsqueeze(-2), (None, 0)).squeeze(-2)
    y = pool(x, (count - 2, count - 1))
    return y if count == 2 else pool(y.move_axis(-3, -1).unsqueeze(-2), (None, 0)).squeeze(-2).move_axis(-1, -3)


def _windows(op: Op, kernel: Numbers, stride: Numbers, padding: Numbers, dilation: Numbers) -> list[Numbers]:
    return [per_axis(part, _axis_count(op)) for part in (kernel, stride or kernel, padding, dilation)]


def _pool(x: Value, name: str, windows: Sequence[Numbers], **flags: bool) -> Value:
    def pool(x: Value, axes: Sequence[int | None]) -> Value:
        idle = {"kernel": 1, "stride": 1, "padding": 0, "dilation": 1}
        pairs = {key: tuple(idle[key] if i is None else part[i] for i in axes) for key, part in zip(idle, windows)}
        return x.op(name, lib.lehr_pool2d_options(**pairs, **flags))

    return _by_planes(x, len(windows[0]), pool)


@rule("max_pool1d max_pool2d max_pool3d")
def max_pool(op: Op, x: Value, *settings: Any) -> Value:
    *window, ceil_mode = settings
    return _pool(x, "max_pool2d", _windows(op, *window), ceil_mode=ceil_mode)


def _place_of_maximum(x: Value, places: Sequence[Value]) -> Value:
    """`places` has, for each pooled axis, the [windows, taps] positions along it. The last NaN wins."""
    count = len(places)
    lead, sizes = x.shape[:-count], x.shape[-count:]
    flat = x.graph.value(0, torch.int64)
    for i, (size, at) in enumerate(zip(sizes, places)):
        gap = [1] * (count - 1)
        flat = flat * size + at.reshape([at.shape[0], *gap, at.shape[1], *gap[i:]])
    flat = flat.reshape([*flat.shape[:count], math.prod(flat.shape[count:])])
    taps = x.reshape([*lead, math.prod(sizes)]).op("index_select", -1, flat)
    is_best = x.graph.arange(flat.shape[-1]).eq(taps.op("argmax", -1, True))
    last_nan = taps.ne(taps).where(flat, -1).reduce("amax", [-1])
    return (last_nan >= 0).where(last_nan, is_best.where(flat, 0).reduce("sum", [-1]))


@rule("max_pool2d_with_indices max_pool3d_with_indices")
def max_pool_with_indices(op: Op, x: Value, *settings: Any) -> tuple[Value, Value]:
    places, count = [], _axis_count(op)
    for axis, kernel, stride, padding, dilation in zip(range(-count, 0), *_windows(op, *settings[:-1])):
        size = x.shape[axis]
        at = op.graph.arange(op.shape[axis]).unsqueeze(1) * stride + op.graph.arange(kernel) * dilation - padding
        is_inside = (at >= 0) & (at < size)
        places.append(is_inside.where(at, is_inside.where(at, size).reduce("amin", [1], keepdim=True)))
    return max_pool(op, x, *settings), _place_of_maximum(x, places)


@rule("max_pool2d_with_indices_backward max_pool3d_with_indices_backward")
def max_pool_backward(op: Op, dy: Value, x: Value, *settings: Any) -> Value | None:
    return gradients(lambda x: max_pool(op, x, *settings[:-1]), [x], dy)[0]


@rule("avg_pool2d avg_pool3d")
def average_pool(
    op: Op, x: Value, kernel: Numbers, stride: Numbers, padding: Numbers, ceil: bool, counts_padding: bool, divisor: Any
) -> Value:
    windows = _windows(op, kernel, stride, padding, [1])
    y = _pool(x, "avg_pool2d", windows, ceil_mode=ceil, exclude_padding=not counts_padding or divisor is not None)
    if divisor is None:
        return y
    for axis, taps, step, margin in zip(range(-_axis_count(op), 0), *windows[:3]):
        start = op.graph.arange(y.shape[axis]) * step - margin
        inside = (start + taps).pair("minimum", x.shape[axis]) - start.pair("maximum", 0)
        y *= inside.to(x.dtype).reshape([y.shape[axis], *[1] * (-1 - axis)])
    return y / divisor


@rule("avg_pool2d_backward avg_pool3d_backward")
def average_pool_backward(op: Op, dy: Value, x: Value, *settings: Any) -> Value | None:
    return gradients(lambda x: average_pool(op, x, *settings), [x], dy)[0]


def _adapt(op: Op, x: Value, shape: Sequence[Size]) -> Value:
    kind, count = "max" if "max" in op.target.overloadpacket.__name__ else "avg", _axis_count(op)

    def pool(x: Value, axes: Sequence[int | None]) -> Value:
        return x.op(f"adaptive_{kind}_pool2d", *(1 if i is None else int(shape[i - count]) for i in axes))

    return _by_planes(x, count, pool)


@rule("adaptive_avg_pool2d _adaptive_avg_pool2d _adaptive_avg_pool3d")
def adaptive_average_pool(op: Op, x: Value, _: object) -> Value:
    return _adapt(op, x, op.shape)


@rule("adaptive_max_pool2d adaptive_max_pool3d")
def adaptive_max_pool(op: Op, x: Value, _: object) -> tuple[Value, Value]:
    places = []
    for axis in range(-_axis_count(op), 0):
        size, count = x.shape[axis], int(op.shape[axis])
        window = op.graph.arange(count).unsqueeze(1)
        first, last = (window * size).pair("floor_divide", count), ((window + 1) * size - 1).pair("floor_divide", count)
        places.append((first + op.graph.arange(size // count + 2)).pair("minimum", last))
    return _adapt(op, x, op.shape), _place_of_maximum(x, places)


@rule("_adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward")
@rule("adaptive_max_pool2d_backward adaptive_max_pool3d_backward")
def adaptive_pool_backward(op: Op, dy: Value, x: Value, *_: Value) -> Value | None:
    return gradients(lambda x: _adapt(op, x, dy.shape), [x], dy)[0]
