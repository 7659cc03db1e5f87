"""Memory for a step's results. Large blocks are used again, since fresh pages can cost half of a step."""

from __future__ import annotations

import collections
import contextlib
import math
import mmap
import threading
import weakref

import torch

from lehr._layout import Placement

_WORTH_KEEPING = 1 << 17  # from here on malloc may ask the system each time

_lock = threading.Lock()
_free: list[mmap.mmap] = []
_returned: collections.deque[mmap.mmap] = collections.deque()  # a finalizer may run at any time, so it takes no lock


def _take(size: int) -> mmap.mmap:
    with _lock:
        while _returned:
            _free.append(_returned.popleft())
        fitting = [block for block in _free if size <= len(block) <= 2 * size]
        if fitting:
            block = min(reversed(fitting), key=len)
            _free.remove(block)
            return block
        # The new block can stand in for these, so growing sizes leave no trail of them.
        _free[:] = [block for block in _free if not size // 2 < len(block) < size]
    try:
        block = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    except OSError:
        raise MemoryError(f"lehr cannot allocate {size} bytes; use a smaller batch") from None
    with contextlib.suppress(OSError):  # only advice
        block.madvise(mmap.MADV_HUGEPAGE)
    return block


def empty(placement: Placement) -> torch.Tensor:
    """For a dense placement."""
    dtype, shape, strides = placement
    count = math.prod(shape)
    if count * dtype.itemsize < _WORTH_KEEPING:
        return torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
    block = _take(count * dtype.itemsize)
    lease = memoryview(block)  # lives as long as the tensor's storage
    weakref.finalize(lease, _returned.append, block).atexit = False
    return torch.frombuffer(lease, dtype=dtype, count=count).as_strided_(shape, strides)
