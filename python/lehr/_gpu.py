"""An NVIDIA GPU as PyTorch has it. No other module touches torch.cuda, so tests can put the simulator in its place."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import torch

_NUMBERS_PER_DRAW = 4  # the generator's offset must stay a multiple of this


class Gpu:
    def __init__(self, device: torch.device) -> None:
        self.device, self.index = device, device.index

    def holds(self, tensor: torch.Tensor) -> bool:
        """The tensor may be fake."""
        return tensor.device == self.device

    def address(self, tensor: torch.Tensor) -> int:
        return tensor.data_ptr()

    @contextlib.contextmanager
    def current(self) -> Iterator[int]:
        """Makes it this thread's GPU for a while, and gives its current stream."""
        with torch.cuda.device(self.index):
            yield torch.cuda.current_stream(self.index).cuda_stream

    # These three are called within `current`.

    def allocate(self, count: int) -> int:
        return torch.cuda.caching_allocator_alloc(count, self.index)

    def release(self, address: int) -> None:
        torch.cuda.caching_allocator_delete(address)

    def is_capturing(self) -> bool:
        return torch.cuda.is_current_stream_capturing()

    def draw_seed(self) -> int:
        """From the state of its generator, which moves on. That needs no wait."""
        generator = torch.cuda.default_generators[self.index]
        offset = generator.get_offset()
        generator.set_offset(offset + _NUMBERS_PER_DRAW)
        return hash((generator.initial_seed(), offset))


@functools.cache
def _gpu_at(device: torch.device) -> Gpu | None:
    return Gpu(device) if device.type == "cuda" else None


def gpu_of(values: Iterable[Any]) -> Gpu | None:
    """That of the first tensor which is on one."""
    return next(filter(None, (_gpu_at(x.device) for x in values if isinstance(x, torch.Tensor))), None)


def generators_restored() -> contextlib.AbstractContextManager[Any]:
    return torch.random.fork_rng(devices=range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0))
