"""Reductions and running sums."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from lehr._library import ints
from lehr._rules.registry import Op, at_least_1d, axis_of, in_float32, rule
from lehr._values import Value

Dims = Sequence[int] | int | None


def _axes(x: Value, dims: Dims) -> list[int]:
    """No axes means all."""
    dims = [dims] if isinstance(dims, int) else dims
    return sorted(axis_of(x, dim) for dim in dims) if dims and x.rank else list(range(x.rank))


@rule("sum.default sum.dim_IntList mean.default mean.dim amax amin")
def reduction(op: Op, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    return op.cast(x).reduce(op.target.overloadpacket.__name__, _axes(x, dims), keepdim)


@rule("prims.sum prims.amax prims.amin")
def primitive(op: Op, x: Value, dims: Sequence[int] | None, _: object) -> Value:
    return op.cast(x).reduce(op.target.overloadpacket.__name__, range(x.rank) if dims is None else dims)


@rule("max.default min.default")
def extreme(op: Op, x: Value) -> Value:
    return x.reduce(f"a{op.target.overloadpacket.__name__}", range(x.rank))


@rule("any all _is_any_true _is_all_true")
def truth(op: Op, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    axes = [] if dims == [] else _axes(x, dims)
    if "any" in op.target.overloadpacket.__name__:
        return x.ne(0).to(torch.int64).reduce("sum", axes, keepdim) > 0
    return x.eq(0).to(torch.int64).reduce("sum", axes, keepdim).eq(0)


def _position_of_extreme(op: Op, x: Value, dim: int) -> Value:
    """With the axis kept."""
    if op.target.overloadpacket.__name__.endswith("min"):
        x = -x if x.dtype.is_floating_point else -1 - x.to(torch.int64)
    return x.op("argmax", dim, True)


@rule("argmax argmin")
def position(op: Op, x: Value, dim: int | None, _: bool) -> Value:
    x = x.reshape([math.prod(x.shape)]) if dim is None else at_least_1d(x)
    return _position_of_extreme(op, x, dim or 0).reshape(op.shape)


@rule("max.dim min.dim")
def extreme_and_position(op: Op, x: Value, dim: int, _: bool) -> tuple[Value, Value]:
    x = at_least_1d(x)
    at = _position_of_extreme(op, x, dim)
    return x.op("gather", dim, at).reshape(op.shape), at.reshape(op.shape)


def _variance(op: Op, x: Value, dims: Dims, correction: float | None, keepdim: bool) -> Value:
    correction = 1 if correction is None else correction
    x, axes = at_least_1d(x), _axes(at_least_1d(x), dims)
    if isinstance(correction, int):
        return x.op("var", ints(axes), correction, keepdim).reshape(op.shape)
    count = op.graph.value(math.prod(x.shape[axis] for axis in axes), x.dtype)
    return (x.op("var", ints(axes), 0, keepdim) * count / (count - correction).op("relu")).reshape(op.shape)


@rule("var.correction std.correction var_mean.correction std_mean.correction")
@in_float32
def spread(op: Op, x: Value, dims: Dims, correction: float | None, keepdim: bool) -> Value | tuple[Value, Value]:
    """On a CPU in float64, as PyTorch computes it there: the squares may overflow where the result does not."""
    name, x = op.target.overloadpacket.__name__, x.to(torch.float64) if op.example.is_cpu else x
    y = _variance(op, x, dims, correction, keepdim)
    y = _root(y) if name.startswith("std") else y
    return (y, x.reduce("mean", _axes(x, dims), keepdim)) if name.endswith("mean") else y


def _root(x: Value) -> Value:
    """With the gradient 0 at 0."""
    return x.eq(0).where(0, x.eq(0).where(1, x).op("sqrt"))


def norm(x: Value, order: float, axes: Sequence[int], keepdim: bool = False) -> Value:
    if order == 2:
        return _root((x * x).reduce("sum", axes, keepdim))
    if order in (0, 1):
        return (x.op("abs") if order else x.ne(0).to(x.dtype)).reduce("sum", axes, keepdim)
    if math.isinf(order):
        return x.op("abs").reduce("amax" if order > 0 else "amin", axes, keepdim)
    return x.op("abs").pair("pow", order).reduce("sum", axes, keepdim).pair("pow", 1 / order)


@rule("linalg_vector_norm")
@in_float32
def vector_norm(op: Op, x: Value, order: float, dims: Dims, keepdim: bool) -> Value:
    axes = _axes(x, dims)
    is_of_one = order != 0 and all(x.shape[axis] == 1 for axis in axes)  # whose power might overflow
    return norm(op.cast(x), 1 if is_of_one else order, axes, keepdim)


@rule("cumsum.default")
def cumsum(op: Op, x: Value, dim: int) -> Value:
    return op.cast(x).op("cumsum", dim) if x.rank else x
