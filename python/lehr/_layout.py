"""How a torch tensor lies in memory, told as a view of a dense, row-major array."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import sympy
import torch

from lehr._symbols import evaluate, expression, hint


def is_plain_memory(tensor: torch.Tensor, alignment: int) -> bool:
    """Whether its elements are in memory as they read, from a multiple of so many bytes on."""
    address = tensor.data_ptr()
    is_aligned = address % alignment == 0 and address % tensor.itemsize == 0
    return address != 0 and is_aligned and not (tensor.is_neg() or tensor.is_conj())


def align_parameter(tensor: torch.Tensor) -> None:
    """Moves a parameter that was mapped from a file at an odd offset, as Transformers' may be, into its own memory."""
    if isinstance(tensor, torch.nn.Parameter) and tensor.data_ptr() % tensor.itemsize:
        tensor.data = tensor.data.clone()


class Placement(NamedTuple):
    """A layout at one call's sizes."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    device: torch.device

    def hold(self, tensor: torch.Tensor, alignment: int) -> torch.Tensor:
        """The tensor if it lies like this, at a multiple of so many bytes, and otherwise a copy that does."""
        if (tensor.dtype, tensor.shape, tensor.device) != (self.dtype, self.shape, self.device):
            raise RuntimeError(
                f"lehr compiled for {self.dtype} {list(self.shape)} on {self.device}, "
                f"and was given {tensor.dtype} {list(tensor.shape)} on {tensor.device}"
            )
        align_parameter(tensor)
        lies_well = all(size == 1 or a == b for size, a, b in zip(self.shape, tensor.stride(), self.strides))
        if tensor.numel() == 0 or (lies_well and is_plain_memory(tensor, alignment)):
            return tensor
        copy = torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=self.device)
        once = tuple(slice(None if stride else 1) for stride in self.strides)
        copy[once].copy_(tensor[once])
        return copy


@dataclass(frozen=True)
class Layout:
    """The array has an axis for each of the tensor's in `order`, and a last one of which only element 0 is used.

    The tensor may use only the start of each. It repeats itself along the axes that are not in `order`.
    """

    dtype: torch.dtype
    shape: tuple[sympy.Expr, ...]
    strides: tuple[sympy.Expr, ...]
    order: tuple[int, ...]
    extents: tuple[sympy.Expr, ...]
    device: torch.device

    def at(self, values: Mapping[sympy.Symbol, int]) -> Placement:
        shape, strides = (tuple(evaluate(number, values) for number in part) for part in (self.shape, self.strides))
        return Placement(self.dtype, shape, strides, self.device)


def outermost_first(example: torch.Tensor, axes: Sequence[int]) -> tuple[int, ...]:
    if any(hint(size) == 0 for size in example.shape):
        return tuple(axes)
    return tuple(sorted(axes, key=lambda axis: (-hint(example.stride(axis)), hint(example.shape[axis]) == 1)))


def _long_axes(example: torch.Tensor) -> list[int]:
    return [axis for axis, size in enumerate(example.shape) if expression(size) != 1]


def is_dense(example: torch.Tensor) -> bool:
    """Whether the example's elements fill a stretch of memory, once each."""
    sizes = [hint(size) for size in example.shape]
    order = [axis for axis in outermost_first(example, _long_axes(example)) if sizes[axis] != 1]
    inner = (math.prod(sizes[axis] for axis in order[i + 1 :]) for i in range(len(order)))
    return 0 in sizes or all(hint(example.stride(axis)) == stride for axis, stride in zip(order, inner))


def is_row_major(example: torch.Tensor) -> bool:
    return is_dense(example) and list(outermost_first(example, _long_axes(example))) == _long_axes(example)


def _nested(example: torch.Tensor, order: tuple[int, ...], extents: tuple[sympy.Expr, ...]) -> Layout:
    shape = tuple(map(expression, example.shape))
    strides = [expression(stride) if size == 1 else sympy.S.Zero for size, stride in zip(shape, example.stride())]
    for i, axis in enumerate(order):
        strides[axis] = sympy.Mul(*extents[i + 1 :])
    return Layout(example.dtype, shape, tuple(strides), order, extents, example.device)


def dense_layout(example: torch.Tensor) -> Layout:
    """With the axes in the example's order, and no gaps."""
    order = outermost_first(example, _long_axes(example))
    return _nested(example, order, (*(expression(example.shape[axis]) for axis in order), sympy.S.One))


def layout_of(example: torch.Tensor) -> Layout:
    """The example's own, if slicing and repeating a dense array can give it. Else it takes a copy to be dense."""
    if is_dense(example):
        return dense_layout(example)
    order = outermost_first(example, [axis for axis in _long_axes(example) if hint(example.stride(axis))])
    strides = [*(example.stride(axis) for axis in order), 1]
    extents = [expression(example.shape[axis]) for axis in order[:1]]
    for i, (outer, inner) in enumerate(itertools.pairwise(strides)):
        extent = expression(outer) / expression(inner)
        used = hint(example.shape[order[i + 1]]) if i + 1 < len(order) else 1
        if sympy.denom(sympy.together(extent)) != 1 or hint(outer) < used * hint(inner):
            return dense_layout(example)
        extents.append(extent)
    return _nested(example, order, tuple(extents) or (sympy.S.One,))
