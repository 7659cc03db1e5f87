"""Pooling. PyTorch does it along one axis by adding a second."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lehr._library import Pool2dOptions
from lehr._rules.products import per_axis
from lehr._rules.registry import Op, gradients, rule
from lehr._values import Value

Pair = Sequence[int]


def _options(kernel: Pair, stride: Pair, padding: Pair, dilation: Pair, *flags: bool) -> Pool2dOptions:
    return Pool2dOptions(*(per_axis(part, 2) for part in (kernel, stride or kernel, padding, dilation)), *flags)


@rule("max_pool2d")
def max_pool(op: Op, x: Value, kernel: Pair, stride: Pair, padding: Pair, dilation: Pair, ceil_mode: bool) -> Value:
    return x.op("max_pool2d", _options(kernel, stride, padding, dilation, ceil_mode))


@rule("max_pool1d")
def max_pool_line(op: Op, x: Value, kernel: Pair, stride: Pair, padding: Pair, dilation: Pair, ceil: bool) -> Value:
    stride = stride or kernel
    return max_pool(op, x.unsqueeze(-2), [1, *kernel], [1, *stride], [0, *padding], [1, *dilation], ceil).squeeze(-2)


@rule("avg_pool2d")
def average_pool(
    op: Op, x: Value, kernel: Pair, stride: Pair, padding: Pair, ceil_mode: bool, counts_padding: bool, divisor: Any
) -> Value:
    options = _options(kernel, stride, padding, [1], ceil_mode, not counts_padding or divisor is not None)
    y = x.op("avg_pool2d", options)
    if divisor is None:
        return y
    return y * _taps_in_bounds(x, y, options) / divisor


def _taps_in_bounds(x: Value, y: Value, options: Pool2dOptions) -> Value:
    counts = []
    for i in range(2):
        start = x.graph.arange(y.shape[i - 2]) * options.stride[i] - options.padding[i]
        counts.append((start + options.kernel[i]).pair("minimum", x.shape[i - 2]) - start.pair("maximum", 0))
    return (counts[0].unsqueeze(1) * counts[1]).to(x.dtype)


@rule("avg_pool2d_backward")
def average_pool_backward(op: Op, dy: Value, x: Value, *settings: Any) -> Value | None:
    return gradients(lambda x: average_pool(op, x, *settings), [x], dy)[0]


@rule("adaptive_avg_pool2d _adaptive_avg_pool2d")
def adaptive_average_pool(op: Op, x: Value, size: Pair) -> Value:
    return x.op("adaptive_avg_pool2d", *per_axis(size, 2))


@rule("_adaptive_avg_pool2d_backward")
def adaptive_average_pool_backward(op: Op, dy: Value, x: Value) -> Value | None:
    return gradients(lambda x: x.op("adaptive_avg_pool2d", *map(int, dy.shape[-2:])), [x], dy)[0]
