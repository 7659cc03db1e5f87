"""Sorting, selecting and searching."""

from __future__ import annotations

import math

import torch

from lehr._library import lib
from lehr._rules.registry import Op, at_least_1d, rule
from lehr._values import Operand, Size, Value

Found = tuple[Value, Value]  # elements, and their positions
_MOST_COMPARED = 32  # numbers, each with every element; more are sorted and searched


def _found(op: Op, name: str, x: Value, *arguments: object) -> Found:
    x = at_least_1d(x)
    return x.op(name, *arguments).reshape(op.shape), x.op(f"arg{name}", *arguments).reshape(op.shape)


@rule("sort.stable")
def stable_sort(op: Op, x: Value, stable: bool | None, dim: int, descending: bool) -> Found:
    return _found(op, "sort", x, dim, lib.lehr_sort_options(descending=descending, stable=bool(stable)))


@rule("sort.default")
def sort(op: Op, x: Value, dim: int, descending: bool) -> Found:
    return stable_sort(op, x, False, dim, descending)


@rule("topk.default")
def topk(op: Op, x: Value, k: Size, dim: int, largest: bool, is_sorted: bool) -> Found:
    options = lib.lehr_topk_options(smallest=not largest, unsorted=not is_sorted)
    return _found(op, "topk", x, k if x.rank else 1, dim, options)


@rule("cummax.default cummin.default")
def running_extreme(op: Op, x: Value, dim: int) -> Found:
    return _found(op, op.target.overloadpacket.__name__, x, dim)


def _rows(x: Value, dim: int | None) -> Value:
    return x.reshape([math.prod(x.shape)]) if dim is None else at_least_1d(x).move_axis(dim, -1)


def _ranked(op: Op, rows: Value, rank: Operand) -> Found:
    """What a sort would put at one place of each row."""
    order = rows.op("argsort", -1, lib.lehr_sort_options(stable=True))
    at = order.op("gather", -1, op.graph.value(rank, torch.int64).expand([*rows.shape[:-1], 1]))
    return rows.op("gather", -1, at).reshape(op.shape), at.reshape(op.shape)


@rule("median.default median.dim nanmedian.default nanmedian.dim")
def median(op: Op, x: Value, dim: int | None = None, _: bool = False) -> Value | Found:
    """The lower one. NaNs come last in a sort, and the first of them is the median of a row that has any."""
    if dim is None and 0 in x.shape:
        return op.cast(math.nan)
    rows = _rows(x, dim)
    length, numbers = op.graph.value(rows.shape[-1]), rows.eq(rows).reduce("sum", [-1], keepdim=True)
    if op.target.overloadpacket.__name__ == "median":
        rank = (numbers < length).where(numbers, (length - 1).pair("floor_divide", 2))
    else:
        rank = (numbers.eq(0).where(length, numbers) - 1).pair("floor_divide", 2)
    found = _ranked(op, rows, rank)
    return found[0] if dim is None else found


def _search(sorted_rows: Value, values: Operand, right: bool, dtype: torch.dtype) -> Value:
    return sorted_rows.to(dtype).op("searchsorted", sorted_rows.graph.value(values).to(dtype), right)


@rule("searchsorted.Tensor searchsorted.Scalar")
def searchsorted(
    op: Op, x: Value, values: Operand, _: bool, right: bool, side: str | None, order: Value | None
) -> Value:
    x = x if order is None else x.op("gather", -1, order)
    return _search(x, values, right or side == "right", torch.result_type(*op.arguments[:2]))


@rule("bucketize.Tensor bucketize.Scalar")
def bucketize(op: Op, values: Operand, boundaries: Value, _: bool, right: bool) -> Value:
    return _search(boundaries, values, right, torch.result_type(*op.arguments[:2]))


@rule("isin")
def isin(op: Op, elements: Operand, tests: Operand, _: bool, invert: bool) -> Value:
    """PyTorch's decomposition misses elements if the tests have a NaN, which its search takes for a small number."""
    dtype = torch.result_type(*op.arguments[:2])
    elements, tests = (_rows(op.graph.value(x, dtype), None) for x in (elements, tests))
    (count,) = tests.shape
    if isinstance(count, int) and count <= _MOST_COMPARED:
        found = elements.unsqueeze(1).eq(tests).reduce("sum", [1]) > 0
    else:
        tests = tests.op("sort", 0, lib.lehr_sort_options())
        at = _search(
            tests.eq(tests).where(tests, math.inf) if dtype.is_floating_point else tests, elements, False, dtype
        )
        found = (at < count) & tests.op("pad", 0, 0, 1, 0).op("index_select", 0, at).eq(elements)
    return (~found if invert else found).reshape(op.shape)


@rule("histc.default")
def histc(op: Op, x: Value, bins: int, low: float, high: float) -> Value:
    """A GPU counts integers too."""
    x = x if x.dtype.is_floating_point else x.to(torch.float64)
    return x.op("histc", bins, float(low), float(high))


def repeated_positions(counts: Value, length: Size) -> Value:
    """0 as often as the first count says, and so on. Past them all, it gives how many counts there are."""
    return counts.op("cumsum", 0).op("searchsorted", counts.graph.arange(length), True)


@rule("repeat_interleave.Tensor")
def repeat_interleave(op: Op, counts: Value, length: Size) -> Value:
    op.graph.require(counts >= 0, counts, "a count of repeats is negative", "use 0 or more")
    op.graph.require(counts.sum().eq(length), counts.sum(), "the repeats do not add up to output_size", "correct that")
    return repeated_positions(counts, length)


@rule("nonzero_static.default")
def nonzero_static(op: Op, x: Value, size: Size, fill: int) -> Value:
    total = math.prod(x.shape)
    position = repeated_positions(x.ne(0).reshape([total]), size).unsqueeze(1)
    is_found, coordinates = position < total, [op.graph.full([size, 0], 0, torch.int64)]
    for length in reversed(x.shape):
        position, within = position.pair("floor_divide", op.graph.combine("max", length, 1)), position
        coordinates.insert(0, within - position * length)
    return is_found.where(op.graph.cat(coordinates, 1), fill)
