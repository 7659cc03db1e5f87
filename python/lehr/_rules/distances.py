"""Distances and angles between rows."""

from __future__ import annotations

import math

from lehr._rules.reductions import norm
from lehr._rules.registry import Op, in_float32, rule
from lehr._rules.sorting import repeated_positions
from lehr._values import Operand, Size, Value


@rule("cosine_similarity")
@in_float32
def cosine_similarity(op: Op, a: Value, b: Value, dim: int, eps: Operand) -> Value:
    """PyTorch's parts clamp the norms in place behind autograd's back, which a whole step cannot follow."""
    rank = max(a.rank, b.rank, 1)
    a, b = (op.cast(x).reshape([*[1] * (rank - x.rank), *x.shape]) for x in (a, b))
    shape = (a * b).shape
    a, b = (x / norm(x.expand(shape), 2, [dim], keepdim=True).pair("maximum", eps) for x in (a, b))
    return (a * b).reduce("sum", [dim])


def _slopes(differences: Value, distances: Value, p: float) -> Value:
    """Of each distance by each difference. It is 0 where the distance is."""
    sizes, distances = differences.op("abs"), distances.unsqueeze(-1)
    signs = (differences > 0).to(sizes.dtype) - (differences < 0).to(sizes.dtype)
    if p == 0:
        return signs * 0
    signs = sizes.ne(sizes).where(sizes, signs)
    if p == math.inf:
        gaps = sizes - distances
        return gaps.ne(gaps).where(gaps, signs * gaps.eq(0))
    if p == 1:
        return signs
    slopes = differences / distances if p == 2 else signs * sizes.pair("pow", p - 1) / distances.pair("pow", p - 1)
    return (distances.eq(0) | sizes.eq(0) if p < 1 else distances.eq(0)).where(0, slopes)


@rule("_cdist_forward")
@in_float32
def cdist(op: Op, a: Value, b: Value, p: float, _: int | None) -> Value:
    differences = a.unsqueeze(-2) - b.unsqueeze(-3)
    return norm(differences, p, [differences.rank - 1])


@rule("_cdist_backward")
@in_float32
def cdist_backward(op: Op, dy: Value, a: Value, b: Value, p: float, distances: Value) -> Value:
    return (dy.unsqueeze(-1) * _slopes(a.unsqueeze(-2) - b.unsqueeze(-3), distances, p)).reduce("sum", [-2])


def _pairs(x: Value, count: Size) -> tuple[Value, Value, Value]:
    """Each row with each later one: the numbers of the two, and their difference."""
    partners = x.graph.value(x.shape[0] - 1) - x.graph.arange(x.shape[0])
    first = repeated_positions(partners, count)
    second = x.graph.arange(count) - partners.op("cumsum", 0).op("index_select", 0, first) + x.shape[0]
    return first, second, x.op("index_select", 0, first) - x.op("index_select", 0, second)


@rule("_pdist_forward")
@in_float32
def pdist(op: Op, x: Value, p: float) -> Value:
    return norm(_pairs(x, op.shape[0])[2], p, [1])


@rule("_pdist_backward")
@in_float32
def pdist_backward(op: Op, dy: Value, x: Value, p: float, distances: Value) -> Value:
    first, second, differences = _pairs(x, dy.shape[0])
    terms = dy.unsqueeze(1) * _slopes(differences, distances, p)
    return op.graph.full(x.shape, 0, x.dtype).op("index_add", 0, first, terms).op("index_add", 0, second, -terms)
