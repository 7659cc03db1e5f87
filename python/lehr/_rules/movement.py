"""Views and copies. A value has no strides, so the two are the same here."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lehr._rules.registry import Op, axis_of, gradients, rule
from lehr._values import Operand, Size, Value

_BEYOND_ANY_SIZE = 1 << 61


@rule("clone alias alias_copy lift_fresh lift_fresh_copy expand expand_copy prims.view_of prims.clone")
def same(op: Op, x: Value, *_: object) -> Value:
    return x


@rule("detach detach_copy")
def detach(op: Op, x: Value) -> Value:
    y = x.op("detach")
    if x in op.notes:
        op.notes[y] = op.notes[x]
    return y


@rule("copy.default")
def copy(op: Op, _: Value, source: Value) -> Value:
    return source


@rule("view.default view_copy.default _unsafe_view reshape _reshape_alias flatten.using_ints unflatten.int")
@rule("squeeze squeeze_copy unsqueeze unsqueeze_copy prims.reshape prims.squeeze prims.split_dim prims.collapse_view")
def reshape(op: Op, x: Value, *_: object) -> Value:
    return x.reshape(op.shape)


@rule("prims.broadcast_in_dim")
def broadcast_in_dim(op: Op, x: Value, shape: Sequence[Size], axes: Sequence[int]) -> Value:
    sizes = dict(zip(axes, x.shape))
    return x.reshape([sizes.get(axis, 1) for axis in range(len(shape))])


@rule("permute permute_copy prims.transpose")
def permute(op: Op, x: Value, axes: Sequence[int]) -> Value:
    return x.permute(axes)


@rule("transpose.int transpose_copy t t_copy")
def transpose(op: Op, x: Value, a: int = 0, b: int = -1) -> Value:
    swap = {axis_of(x, a): axis_of(x, b), axis_of(x, b): axis_of(x, a)}
    return x.permute([swap.get(axis, axis) for axis in range(x.rank)])


def _from_start(op: Op, position: Size, size: Size) -> Size:
    """A position below 0 counts from the end."""
    if isinstance(position, int):
        return position + size if position < 0 else position
    return position - op.graph.combine("max", op.graph.combine("min", position, 0), -1) * size


def _slice_start(op: Op, start: Size | None, size: Size, length: Size) -> Size:
    """Where a slice of a known length starts. One that is empty may start anywhere."""
    if start is None or start == 0 or length == 0:
        return 0
    if isinstance(start, int):
        start = max(-_BEYOND_ANY_SIZE, min(start, _BEYOND_ANY_SIZE))
    start = _from_start(op, start, size)
    if start + length == size:
        return start
    return op.graph.combine("min", op.graph.combine("max", start, 0), size - length)


def _spread(x: Value, axis: int, step: Size, fill: float) -> Value:
    """Puts step - 1 elements between each two."""
    shape = list(x.shape)
    shape[axis] *= step
    padded = x.unsqueeze(axis + 1).op("pad", axis + 1, 0, step - 1, fill).reshape(shape)
    return padded.narrow(axis, 0, shape[axis] - (step - 1))


def _span(op: Op, length: Size, step: Size) -> Size:
    return length if step == 1 else op.graph.combine("max", (length - 1) * step + 1, 0)


@rule("slice.Tensor slice_copy.Tensor")
def take_slice(op: Op, x: Value, dim: int, start: Size | None, _: Size | None, step: Size) -> Value:
    axis = axis_of(x, dim)
    length = op.shape[axis]
    span = _span(op, length, step)
    x = x.narrow(axis, _slice_start(op, start, x.shape[axis], span), span)
    if step == 1 or length == 0:
        return x
    groups = [*x.shape[:axis], length, step, *x.shape[axis + 1 :]]
    return x.op("pad", axis, 0, length * step - span, 0).reshape(groups).select(axis + 1, 0)


def _place_slice(op: Op, part: Value, axis: int, start: Size | None, step: Size) -> Value:
    """The part where it lies in the result, among zeros."""
    size = op.shape[axis]
    part = part if step == 1 or part.shape[axis] == 0 else _spread(part, axis, step, 0)
    before = _slice_start(op, start, size, part.shape[axis])
    return part.op("pad", axis, before, size - before - part.shape[axis], 0)


@rule("slice_backward")
def slice_backward(op: Op, dy: Value, _: object, dim: int, start: Size, __: Size, step: Size) -> Value:
    return _place_slice(op, dy, axis_of(dy, dim), start, step)


@rule("slice_scatter")
def slice_scatter(op: Op, x: Value, part: Value, dim: int, start: Size | None, _: Size | None, step: Size) -> Value:
    axis, part = axis_of(x, dim), part.to(x.dtype)
    if step != 1:
        line = [size if i == axis else 1 for i, size in enumerate(part.shape)]
        is_new = _place_slice(op, op.graph.full(line, 1, x.dtype), axis, start, step).ne(0)
        return is_new.where(_place_slice(op, part, axis, start, step), x)
    size, length = x.shape[axis], part.shape[axis]
    before = _slice_start(op, start, size, length)
    return op.graph.cat(
        [x.narrow(axis, 0, before), part, x.narrow(axis, before + length, size - before - length)], axis
    )


@rule("select.int select_copy.int")
def select(op: Op, x: Value, dim: int, position: Size) -> Value:
    return x.select(dim, _from_start(op, position, x.shape[dim]))


@rule("select_backward")
def select_backward(op: Op, dy: Value, _: object, dim: int, position: Size) -> Value:
    return _place_slice(op, dy.unsqueeze(dim), dim % len(op.shape), position, 1)


@rule("select_scatter")
def select_scatter(op: Op, x: Value, part: Value, dim: int, position: Size) -> Value:
    return slice_scatter(op, x, part.unsqueeze(dim), dim, position, None, 1)


@rule("split.Tensor split_copy split_with_sizes split_with_sizes_copy unsafe_split unsafe_split_with_sizes")
def split(op: Op, x: Value, _: object, dim: int) -> list[Value]:
    parts: list[Value] = []
    start: Size = 0
    for example in op.result:
        parts.append(x.narrow(dim, start, op.graph.size(example.shape[dim])))
        start += parts[-1].shape[dim]
    return parts


@rule("unbind.int unbind_copy.int")
def unbind(op: Op, x: Value, dim: int) -> list[Value]:
    return [x.select(dim, position) for position in range(len(op.result))]


@rule("cat.default prims.cat")
def cat(op: Op, parts: Sequence[Value], dim: int) -> Value:
    kept = [op.cast(part) for part in parts if part.shape != (0,)]  # PyTorch skips these, whatever the rank
    return op.graph.cat(kept, dim) if kept else op.cast(0)


@rule("stack")
def stack(op: Op, parts: Sequence[Value], dim: int) -> Value:
    return op.graph.cat([op.cast(part).unsqueeze(dim) for part in parts], dim)


@rule("constant_pad_nd")
def constant_pad(op: Op, x: Value, amounts: Sequence[Size], fill: Operand) -> Value:
    """A negative amount removes elements."""
    g = op.graph
    for i in range(len(amounts) // 2):
        axis, ends = x.rank - 1 - i, amounts[2 * i : 2 * i + 2]
        added = [g.combine("max", amount, 0) for amount in ends]
        head, tail = (g.full([*x.shape[:axis], n, *x.shape[axis + 1 :]], fill, x.dtype) for n in added)
        x = g.cat([head, x, tail], axis).narrow(axis, added[0] - ends[0], op.shape[axis])
    return x


@rule("repeat")
def repeat(op: Op, x: Value, counts: Sequence[Size]) -> Value:
    x = x.reshape([*[1] * (len(counts) - x.rank), *x.shape])
    for axis, count in enumerate(counts):
        if count != 1:
            head, size, tail = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
            x = x.unsqueeze(axis).expand([*head, count, size, *tail]).reshape([*head, count * size, *tail])
    return x


@rule("flip prims.rev")
def flip(op: Op, x: Value, dims: Sequence[int]) -> Value:
    for dim in dims if x.rank else ():
        x = x.op("index_select", dim, op.graph.value(x.shape[dim] - 1) - op.graph.arange(x.shape[dim]))
    return x


@rule("roll")
def roll(op: Op, x: Value, shifts: Sequence[Size], dims: Sequence[int]) -> Value:
    if 0 in x.shape:
        return x
    y = x if dims and x.rank else x.reshape([math.prod(x.shape)])
    for shift, dim in zip(shifts, dims or [0]):
        size = y.shape[dim]
        moved = shift - shift // size * size
        y = op.graph.cat([y.narrow(dim, size - moved, moved), y.narrow(dim, 0, size - moved)], dim)
    return y.reshape(x.shape)


def _on_diagonal(op: Op, shape: Sequence[Size], offset: Size, axes: Sequence[int], line: Value, rest: Value) -> Value:
    """`line` has the shape of the diagonal."""
    rows, columns = (shape[axis] for axis in axes)
    before = op.graph.combine("min", op.graph.combine("max", -offset, 0), rows)
    line = line.op("pad", -1, before, rows - before - line.shape[-1], 0).unsqueeze(-1)
    order = [*(axis for axis in range(len(shape)) if axis not in axes), *axes]
    is_on = (op.graph.arange(columns) - op.graph.arange(rows).unsqueeze(1)).eq(offset)
    y = is_on.where(op.cast(line), rest.expand(shape).permute(order))
    return y.unpermute(order)


@rule("diagonal.default diagonal_copy")
def diagonal(op: Op, x: Value, offset: Size, first: int, second: int) -> Value:
    axes, g, length = [axis_of(x, first), axis_of(x, second)], op.graph, op.shape[-1]
    if length == 0:
        return op.cast(0)
    x = x.permute([*(axis for axis in range(x.rank) if axis not in axes), *axes])
    rows = x.narrow(-2, g.combine("max", -offset, 0), length)
    columns = g.arange(length).unsqueeze(1) + g.combine("max", offset, 0)
    return rows.op("gather", -1, columns.expand([*op.shape, 1])).squeeze(-1)


@rule("diagonal_backward")
def diagonal_backward(op: Op, dy: Value, _: object, offset: Size, *dims: int) -> Value:
    return _on_diagonal(op, op.shape, offset, [dim % len(op.shape) for dim in dims], dy, op.cast(0))


@rule("diagonal_scatter")
def diagonal_scatter(op: Op, x: Value, line: Value, offset: Size, *dims: int) -> Value:
    return _on_diagonal(op, x.shape, offset, [axis_of(x, dim) for dim in dims], line, x)


def _window_places(op: Op, count: Size, size: Size, step: Size) -> Value:
    return op.graph.arange(count).unsqueeze(1) * step + op.graph.arange(size)


@rule("unfold unfold_copy")
def unfold(op: Op, x: Value, dim: int, size: Size, step: Size) -> Value:
    if not x.rank:
        return x
    axis = axis_of(x, dim)
    return x.op("index_select", axis, _window_places(op, op.shape[axis], size, step)).move_axis(axis + 1, -1)


@rule("unfold_backward")
def unfold_backward(op: Op, dy: Value, _: object, dim: int, size: Size, step: Size) -> Value | None:
    if not op.shape:
        return dy.sum()
    axis = dim % len(op.shape)
    places = _window_places(op, dy.shape[axis], size, step)
    x = op.graph.full(op.shape, 0, op.dtype)
    return gradients(lambda x: x.op("index_select", axis, places).move_axis(axis + 1, -1), [x], dy)[0]


@rule("tril triu")
def triangle(op: Op, x: Value, diagonal: Size) -> Value:
    offset = op.graph.arange(x.shape[-1]) - op.graph.arange(x.shape[-2]).unsqueeze(1)
    is_lower = op.target.overloadpacket.__name__ == "tril"
    return (offset <= diagonal if is_lower else offset >= diagonal).where(x, op.cast(0))
