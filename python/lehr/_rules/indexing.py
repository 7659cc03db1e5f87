"""Reading by index."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import torch

from lehr._context import Unsupported
from lehr._library import lib
from lehr._rules.registry import Op, at_least_1d, gradients, gradients_of, rule
from lehr._values import Size, Value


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


class Indexed:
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
    at = Indexed(x, indices)
    return at.view.op("index_select", at.axis, at.index)


@rule("replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward")
def replication_pad_backward(op: Op, dy: Value, x: Value, amounts: Sequence[Size]) -> Value | None:
    def pad(x: Value) -> Value:
        for i, before in enumerate(amounts[::2], 1):
            places = op.graph.arange(dy.shape[-i]) - before
            x = x.op("index_select", -i, places.pair("maximum", 0).pair("minimum", x.shape[-i] - 1))
        return x

    return gradients(pad, [x], dy)[0]


_BAG_MODES = (lib.LEHR_BAG_SUM, lib.LEHR_BAG_MEAN, lib.LEHR_BAG_MAX)  # by ATen's numbers


@rule("_embedding_bag _embedding_bag_forward_only")
def embedding_bag(op: Op, weight: Value, tokens: Value, offsets: Value, scales: bool, *rest: Any) -> list[Value]:
    """The further results serve only its own backward ops, which find the call by the first of them."""
    mode, is_sparse, shares, has_last_offset, padding = rest
    if scales or is_sparse:
        raise Unsupported("lehr lacks sparse gradients, and those that are scaled by frequency")
    twins = [None if x is None else x.op("detach") for x in (weight, shares)]

    def bags(weight: Value | None, shares: Value | None) -> Value:
        options = lib.lehr_embedding_bag_options(
            mode=_BAG_MODES[mode],
            per_sample_weights=0 if shares is None else shares.code,
            padding_idx=None if padding < 0 else ctypes.pointer(ctypes.c_int64(padding)),
            include_last_offset=has_last_offset,
        )
        return op.graph.op("embedding_bag", tokens, offsets, weight, options)

    token, y = op.graph.value(0), bags(weight, shares)
    op.notes[token] = lambda dy, wanted: gradients_of(bags(*twins), twins, dy, wanted)
    return [y, token, op.graph.value(0), op.graph.value(0)]


@rule("_embedding_bag_backward")
def embedding_bag_backward(op: Op, dy: Value, tokens: Value, offsets: Value, token: Value, *_: Any) -> Value:
    return op.note(token)(dy, [True, False])[0]


@rule("_embedding_bag_dense_backward")
def embedding_bag_dense_backward(op: Op, dy: Value, tokens: Value, token: Value, *_: Any) -> Value:
    return op.note(token)(dy, [True, False])[0]


@rule("_embedding_bag_per_sample_weights_backward")
def embedding_bag_shares_backward(op: Op, dy: Value, *operands: Any) -> Value:
    return op.note(operands[3])(dy, [False, True])[1]


@rule("grid_sampler_2d grid_sampler_3d cudnn_grid_sampler")
def grid_sample(op: Op, x: Value, grid: Value, mode: int = 0, padding: int = 0, aligns_corners: bool = True) -> Value:
    """lehr numbers the modes as ATen does."""
    options = lib.lehr_grid_sample_options(mode=mode, padding_mode=padding, align_corners=aligns_corners)
    return x.op("grid_sample", grid, options)


@rule("grid_sampler_2d_backward grid_sampler_3d_backward")
def grid_sample_backward(op: Op, dy: Value, x: Value, grid: Value, *settings: Any) -> list[Value | None]:
    return gradients(lambda x, grid: grid_sample(op, x, grid, *settings[:-1]), [x, grid], dy)


@rule("cudnn_grid_sampler_backward")
def cudnn_grid_sample_backward(op: Op, x: Value, grid: Value, dy: Value) -> list[Value | None]:
    return gradients(lambda x, grid: grid_sample(op, x, grid), [x, grid], dy)
