"""A graph that writes to an input holds only for inputs that overlap as its examples did, which Dynamo ignores."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import torch

Overlaps = list[tuple[int, int, int, int]]


def _has_memory(x: Any) -> bool:
    return type(x) in (torch.Tensor, torch.nn.Parameter) and x.layout == torch.strided and x.numel() > 0


def _addresses(x: torch.Tensor) -> range:
    last = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride()))
    return range(x.data_ptr(), x.data_ptr() + (last + 1) * x.itemsize)


def overlaps(inputs: Sequence[Any], written: Collection[int]) -> Overlaps:
    """The positions of each written input and another that it overlaps, and their offsets in the storage."""
    by_storage: dict[int, list[int]] = {}
    for position, x in enumerate(inputs):
        if _has_memory(x):
            by_storage.setdefault(x.untyped_storage().data_ptr(), []).append(position)
    found = []
    for group in by_storage.values():
        if len(group) > 1 and any(position in written for position in group):
            spans = {position: _addresses(inputs[position]) for position in group}
            found += [
                (i, j, inputs[i].storage_offset(), inputs[j].storage_offset())
                for i in group
                if i in written
                for j in group
                if i != j and spans[i].start < spans[j].stop and spans[j].start < spans[i].stop
            ]
    return found
