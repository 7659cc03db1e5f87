"""Memory for a step's results. On the CPU large blocks are used again, since fresh pages can cost half of a step.

Such a block goes back to the system when it has lain unused for two seconds, and at a full garbage collection.
"""

from __future__ import annotations

import collections
import contextlib
import gc
import math
import mmap
import os
import threading
import time
import weakref
from typing import NamedTuple

import torch

from lehr._layout import Placement

_WORTH_KEEPING = 1 << 17  # from here on malloc may ask the system each time
_IDLE_SECONDS = 2.0  # a block that waits longer costs little to map again, beside the wait


class _Free(NamedTuple):
    block: mmap.mmap
    since: float


class _Pool:
    def __init__(self) -> None:
        self._free: list[_Free] = []
        self._returned: collections.deque[_Free] = collections.deque()  # by finalizers, which may not take a lock
        self._blocks: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()  # free or not
        self.start_afresh()

    def start_afresh(self) -> None:
        """A forked child has no other thread."""
        self._lock, self._is_watched = threading.Lock(), False

    def _collect(self) -> None:
        while self._returned:
            self._free.append(self._returned.popleft())

    def _reuse(self, size: int) -> mmap.mmap | None:
        with self._lock:
            self._collect()
            fitting = [free for free in self._free if size <= len(free.block) <= 2 * size]
            if fitting:
                best = min(reversed(fitting), key=lambda free: len(free.block))
                self._free.remove(best)
                return best.block
            # The new block can stand in for these, so growing sizes leave no trail of them.
            self._free = [free for free in self._free if not size // 2 < len(free.block) < size]
        return None

    def _map(self, size: int) -> mmap.mmap:
        try:
            block = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        except OSError:
            if self.trim(0):
                return self._map(size)
            raise MemoryError(f"lehr cannot allocate {size} bytes; use a smaller batch") from None
        with contextlib.suppress(OSError):  # only advice
            block.madvise(mmap.MADV_HUGEPAGE)
        with self._lock:
            self._blocks.add(block)
            if not self._is_watched:
                with contextlib.suppress(RuntimeError):  # no thread can be started; the next block tries again
                    threading.Thread(target=self._watch, name="lehr-memory", daemon=True).start()
                    self._is_watched = True
        return block

    def _watch(self) -> None:
        while True:
            time.sleep(_IDLE_SECONDS / 2)
            self.trim(_IDLE_SECONDS)
            with self._lock:
                if not self._blocks:
                    self._is_watched = False
                    return

    def _give_back(self, block: mmap.mmap) -> None:
        self._returned.append(_Free(block, time.monotonic()))

    def lease(self, size: int) -> memoryview:
        """The block is in use for as long as the view lives."""
        block = self._reuse(size) or self._map(size)
        view = memoryview(block)
        weakref.finalize(view, self._give_back, block).atexit = False
        return view

    def trim(self, seconds: float) -> int:
        """Unmaps the blocks that have been free for so long, and counts them."""
        if not self._lock.acquire(blocking=False):  # a garbage collection may start while this thread holds it
            return 0
        try:
            self._collect()
            count, oldest = len(self._free), time.monotonic() - seconds
            self._free = [free for free in self._free if free.since > oldest]
            return count - len(self._free)
        finally:
            self._lock.release()


def _after_collection(phase: str, details: dict[str, int]) -> None:
    if phase == "stop" and details["generation"] == 2:
        _pool.trim(0)


_pool = _Pool()
gc.callbacks.append(_after_collection)
os.register_at_fork(after_in_child=_pool.start_afresh)


def empty(placement: Placement) -> torch.Tensor:
    """For a dense placement."""
    dtype, shape, strides, device = placement
    count = math.prod(shape)
    if count * dtype.itemsize < _WORTH_KEEPING or device.type != "cpu":
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)
    return torch.frombuffer(_pool.lease(count * dtype.itemsize), dtype=dtype, count=count).as_strided_(shape, strides)
