"""Softmax and the norms. A backward op ignores the statistics that it is given, and lehr finds its own again."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from lehr._library import ints
from lehr._rules.registry import Op, gradients, rule
from lehr._values import Size, Value

Maybe = Value | None


@rule("_softmax _log_softmax softmax.int log_softmax.int")
def softmax(op: Op, x: Value, dim: int, _: bool = False) -> Value:
    name = op.target.overloadpacket.__name__.lstrip("_")
    return op.cast(x).reshape(x.shape or [1]).op(name, dim).reshape(op.shape)


def _total(x: Value, dim: int) -> Value:
    return x.reduce("sum", [dim] if x.rank else [], keepdim=True)


@rule("_softmax_backward_data")
def softmax_backward(op: Op, dy: Value, y: Value, dim: int, _: torch.dtype) -> Value:
    return y * (dy - _total(dy * y, dim))


@rule("_log_softmax_backward_data")
def log_softmax_backward(op: Op, dy: Value, y: Value, dim: int, _: torch.dtype) -> Value:
    return dy - y.op("exp") * _total(dy, dim)


def _affine(y: Value, weight: Maybe, bias: Maybe) -> Value:
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


def _statistics(op: Op, x: Value, axes: Sequence[int], eps: float) -> list[Value]:
    """The mean and the inverse deviation, as an op's second and third result. The second remembers eps."""
    x = x.widened()
    variance = x.op("var", ints(axes), 0, False)
    if op.example.is_cpu:  # from about 1e19 on lehr's norm is NaN, where PyTorch's may be right
        op.graph.require(variance.ne(math.inf), variance, "a norm's variance is not finite", "check the layer's input")
    found = [x.reduce("mean", axes), (variance + eps).op("rsqrt")]
    found = [value.reshape(op.graph.shape_of(example)) for value, example in zip(found, op.result[1:])]
    op.notes[found[0]] = eps
    return found


def _standardize_again(op: Op, x: Value, axes: Sequence[int], mean: Value) -> Value:
    return x.op("standardize", ints(axes), op.note(mean))


def _last_axes(x: Value, shape: Sequence[Size]) -> range:
    return range(x.rank - len(shape), x.rank)


@rule("native_layer_norm")
def layer_norm(op: Op, x: Value, shape: Sequence[Size], weight: Maybe, bias: Maybe, eps: float) -> list[Value]:
    axes = _last_axes(x, shape)
    return [_affine(x.op("standardize", ints(axes), eps), weight, bias), *_statistics(op, x.op("detach"), axes, eps)]


@rule("native_layer_norm_backward")
def layer_norm_backward(
    op: Op, dy: Value, x: Value, shape: Sequence[Size], mean: Value, _: Value, weight: Maybe, bias: Maybe, wanted: Any
) -> list[Maybe]:
    def forward(x: Value, weight: Maybe, bias: Maybe) -> Value:
        return _affine(_standardize_again(op, x, _last_axes(x, shape), mean), weight, bias)

    return gradients(forward, [x, weight, bias], dy, wanted)


@rule("rms_norm")
def rms_norm(op: Op, x: Value, shape: Sequence[Size], weight: Maybe, eps: float | None) -> Value:
    eps = torch.finfo(x.widened().dtype).eps if eps is None else eps
    return _affine(x.op("rms_normalize", ints(_last_axes(x, shape)), eps), weight, None)


@rule("_weight_norm_interface_backward")
def weight_norm_backward(op: Op, dw: Value, v: Value, length: Value, norms: Value, dim: int) -> list[Value]:
    along = (dw * v).reduce("sum", [axis for axis in range(v.rank) if axis != dim % v.rank], keepdim=True)
    scale, norms = (length / norms.reshape(length.shape)).reshape(along.shape), norms.reshape(along.shape)
    return [scale * (dw - v * (along / (norms * norms))), (along / norms).reshape(length.shape)]


def _per_channel(x: Value, *vectors: Maybe) -> list[Any]:
    return [None if v is None else v.reshape([*v.shape, *[1] * (x.rank - 2)]) for v in vectors]


def _in_groups(x: Value, groups: Size) -> Value:
    return x.reshape([x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]])


@rule("native_group_norm")
def group_norm(op: Op, x: Value, weight: Maybe, bias: Maybe, *settings: Any) -> list[Value]:
    groups, eps = settings[-2:]
    grouped, axes = _in_groups(x, groups), range(2, x.rank + 1)
    y = grouped.op("standardize", ints(axes), eps).reshape(x.shape)
    return [_affine(y, *_per_channel(x, weight, bias)), *_statistics(op, grouped, axes, eps)]


@rule("native_group_norm_backward")
def group_norm_backward(op: Op, dy: Value, x: Value, mean: Value, _: Value, weight: Maybe, *rest: Any) -> list[Maybe]:
    groups, wanted = rest[-2:]

    def forward(x: Value, weight: Value, bias: Value) -> Value:
        y = _standardize_again(op, _in_groups(x, groups), range(2, x.rank + 1), mean).reshape(x.shape)
        return _affine(y, *_per_channel(x, weight, bias))

    return gradients(forward, _with_affine(x, weight), dy, wanted)


def _with_affine(x: Value, weight: Maybe) -> list[Value]:
    """A bias's gradient does not depend on its value."""
    ones = x.graph.full(x.shape[1:2], 1, x.dtype)
    return [x, ones if weight is None else weight, ones]


def _batch_axes(x: Value) -> list[int]:
    return [0, *range(2, x.rank)]


def _normalize_batch(x: Value, weight: Maybe, bias: Maybe, running: Sequence[Maybe] | None, eps: float) -> Value:
    """By the running mean and variance, or if there are none by the batch's."""
    if running is None:
        y = x.op("standardize", ints(_batch_axes(x)), eps)
    else:
        mean, variance = _per_channel(x, *running)
        y = (x - mean) * (variance.widened() + eps).op("rsqrt")
    return _affine(y, *_per_channel(x, weight, bias))


@rule("_native_batch_norm_legit.no_stats")
def batch_norm_without_history(
    op: Op, x: Value, weight: Maybe, bias: Maybe, _: bool, __: float, eps: float
) -> list[Value]:
    statistics = _statistics(op, x.op("detach"), _batch_axes(x), eps)
    return [_normalize_batch(x, weight, bias, None, eps), *statistics]


@rule("_native_batch_norm_legit_no_training")
def batch_norm_by_history(
    op: Op, x: Value, weight: Maybe, bias: Maybe, mean: Value, variance: Value, _: float, eps: float
) -> list[Value]:
    """Only a GPU hands back the statistics that it has used."""
    used = [mean, (variance + eps).op("rsqrt")] if op.graph.shape_of(op.result[1]) != (0,) else [op.cast(0)] * 2
    return [_normalize_batch(x, weight, bias, (mean, variance), eps), *used]


@rule("_native_batch_norm_legit_functional")
def batch_norm(
    op: Op, x: Value, weight: Maybe, bias: Maybe, mean: Value, variance: Value, training: bool, *settings: float
) -> list[Value]:
    if not training:
        return [*batch_norm_by_history(op, x, weight, bias, mean, variance, *settings), mean, variance]
    momentum, axes, wide = settings[0], _batch_axes(x), x.widened()
    count = op.graph.value(math.prod(x.shape[axis] for axis in axes), wide.dtype)
    of_batch = (wide.reduce("mean", axes), wide.op("var", ints(axes), 0, False) * (count / (count - 1)))
    moved = [(old * (1 - momentum) + new * momentum).op("detach") for old, new in zip((mean, variance), of_batch)]
    return [*batch_norm_without_history(op, x, weight, bias, training, *settings), *moved]


@rule("native_batch_norm_backward")
def batch_norm_backward(op: Op, dy: Value, x: Value, weight: Maybe, *rest: Any) -> list[Maybe]:
    running, (training, eps, wanted) = rest[:2], rest[-3:]

    def forward(x: Value, weight: Value, bias: Value) -> Value:
        return _normalize_batch(x, weight, bias, None if training else running, eps)

    return gradients(forward, _with_affine(x, weight), dy, wanted)
