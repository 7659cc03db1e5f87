"""Tells Dynamo in advance which sizes of a batch tend to change, which saves the compile at their first change."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch

# The samples and the length, in either order. Where one is a width instead, the weights that it meets fix it. Later
# axes stay fixed, since a symbolic height or width of an image costs time, in tracing and in some kernels.
_CHANGING_AXES = 2


def _tensors_of(batch: Any) -> Iterator[torch.Tensor]:
    """Unlike PyTorch's pytree, it looks into any mapping, such as what a tokenizer gives."""
    if type(batch) is torch.Tensor:
        yield batch
    elif isinstance(batch, tuple | list | Mapping):
        for part in batch.values() if isinstance(batch, Mapping) else batch:
            yield from _tensors_of(part)


def _marks_of(tensor: torch.Tensor) -> list[str]:
    return [name for name in vars(tensor) if "_dynamo_" in name]


@contextlib.contextmanager
def changing_axes_marked(batch: Any) -> Iterator[None]:
    """A tensor that its user has marked stays as it is, and the others are left without a mark."""
    unmarked = [x for x in _tensors_of(batch) if x.layout == torch.strided and not x.is_nested and not _marks_of(x)]
    try:
        for x in unmarked:
            torch._dynamo.maybe_mark_dynamic(x, list(range(min(x.dim(), _CHANGING_AXES))))
        yield
    finally:
        for x in unmarked:
            for name in _marks_of(x):
                delattr(x, name)
