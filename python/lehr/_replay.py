"""Runs a kept step on torch tensors."""

from __future__ import annotations

import ctypes
import functools
import weakref
from collections.abc import Sequence
from ctypes import c_int64, c_void_p
from dataclasses import dataclass, field
from typing import Any

import sympy
import torch

from lehr import _memory
from lehr._context import Context, Error, Status
from lehr._gpu import Gpu
from lehr._layout import Layout, Placement, is_plain_memory
from lehr._library import array, lib
from lehr._tensors import Tensor
from lehr._tf32 import allowed_tf32, is_allowed

_SIZES_REMEMBERED = 256


@dataclass
class Signature:
    """What a recording has declared, in order, and what it points to."""

    symbols: dict[sympy.Symbol, int] = field(default_factory=dict)  # with their values in the example
    arguments: list[Layout] = field(default_factory=list)
    results: list[list[Layout]] = field(default_factory=lambda: [[]])  # by stage
    draws_random_numbers: bool = False
    tf32: int = field(default_factory=allowed_tf32)
    tensors: list[Tensor] = field(default_factory=list)
    callbacks: list[Any] = field(default_factory=list)  # of _step/callbacks.py
    errors: list[BaseException] = field(default_factory=list)  # that one of those has met in the latest run
    names: dict[bytes | None, bytes | None] = field(default_factory=dict)


@dataclass
class _Sized:
    """A signature at one call's sizes."""

    sizes: Any
    arguments: list[Placement]
    results: list[list[Placement]]
    memory: Placement | None = None


def _at_sizes(signature: Signature, sizes: tuple[int, ...]) -> _Sized:
    values = dict(zip(signature.symbols, sizes, strict=True))
    return _Sized(
        array(c_int64, sizes),
        [layout.at(values) for layout in signature.arguments],
        [[layout.at(values) for layout in stage] for stage in signature.results],
    )


def _destroy(context: Context, pointer: c_void_p, _: Signature) -> None:
    with context.lock:
        lib.lehr_step_destroy(pointer)


def _draw_seed(gpu: Gpu | None) -> int:
    """From PyTorch's generator, so that torch.manual_seed governs lehr's random numbers."""
    return gpu.draw_seed() if gpu else torch.empty((), dtype=torch.int64, device="cpu").random_().item()


class Step:
    """A lehr_step. `sizes` are the values of the signature's symbols, which `sources_of_symbols` helps to find."""

    def __init__(self, context: Context, pointer: c_void_p, signature: Signature) -> None:
        self.context, self.pointer, self.signature = context, pointer, signature
        weakref.finalize(self, _destroy, context, pointer, signature).atexit = False
        numbers = range(len(signature.arguments))
        stages = range(len(signature.results))
        self.reads = [[i for i in numbers if lib.lehr_step_reads(pointer, stage, i)] for stage in stages]
        self._sized = functools.lru_cache(_SIZES_REMEMBERED)(functools.partial(_at_sizes, signature))
        self._first_result = [sum(map(len, signature.results[:stage])) for stage in stages]
        self._arguments = (c_void_p * len(numbers))()
        self._results = (c_void_p * sum(map(len, signature.results)))()

    def __call__(self, sizes: tuple[int, ...], arguments: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """Runs a step that has no pause, given all of its arguments."""
        return self.run(0, sizes, [arguments[i] for i in self.reads[0]])

    def _point_at(self, numbers: Sequence[int], tensors: Sequence[torch.Tensor], sized: _Sized) -> list[torch.Tensor]:
        """Gives the tensors that have to stay alive."""
        held, address, alignment = [], self.context.address, self.context.alignment
        for i, x in zip(numbers, tensors, strict=True):
            placement = sized.arguments[i]
            if (x.dtype, x.shape, x.stride(), x.device) != placement or not is_plain_memory(x, alignment):
                x = placement.hold(x, alignment)
                held.append(x)
            self._arguments[i] = address(x)
        return held

    def new_memory(self, sizes: tuple[int, ...]) -> torch.Tensor:
        """For what the stages of one run hand on."""
        return _memory.empty(self._memory_at(sizes))

    def _memory_at(self, sizes: tuple[int, ...]) -> Placement:
        sized = self._sized(sizes)
        if sized.memory is None:
            with self.context.lock:
                count = lib.lehr_step_memory_bytes(self.pointer, sized.sizes)
                self.context.check()
            sized.memory = Placement(torch.uint8, (count,), (1,), self.context.device)
        return sized.memory

    def run(
        self, stage: int, sizes: tuple[int, ...], tensors: Sequence[torch.Tensor], memory: torch.Tensor | None = None
    ) -> list[torch.Tensor]:
        """Runs a stage on the arguments that `reads` lists for it, and gives its results."""
        sized = self._sized(sizes)
        results = [_memory.empty(placement) for placement in sized.results[stage]]
        first, context = self._first_result[stage], self.context
        if stage > 0 and memory is not None:  # a hook on saved tensors may have replaced it
            memory = self._memory_at(sizes).hold(memory, context.alignment)
        with context.entered():
            if context.gpu:
                self._check_gpu(context.gpu, stage)
            if stage == 0 and self.signature.draws_random_numbers:
                lib.lehr_manual_seed(context.pointer, _draw_seed(context.gpu))
            held = self._point_at(self.reads[stage], tensors, sized)
            self._results[first : first + len(results)] = [*map(context.address, results)]
            call = lib.lehr_step_call(
                sized.sizes, self._arguments, self._results, None if memory is None else context.address(memory)
            )
            context.check(lib.lehr_step_run(self.pointer, stage, call))
        del held
        return results

    def _check_gpu(self, gpu: Gpu, stage: int) -> None:
        """For what Dynamo puts no guard on."""
        if gpu.is_capturing():  # a replay would miss what the host does in each run
            raise Error(Status.DEVICE, "a CUDA graph is being captured; call lehr outside torch.cuda.graph")
        if stage == 0 and not is_allowed(self.signature.tf32):
            raise Error(Status.DEVICE, "TF32 was turned off after the compile; call torch.compiler.reset()")

    def explain(
        self, sizes: tuple[int, ...] | None = None, arguments: Sequence[torch.Tensor] = (), options: Any = None
    ) -> Any:
        """The lehr_report, which lasts until the context's next. Only a profile needs arguments: all of them."""
        sized = self._sized(tuple(self.signature.symbols.values()) if sizes is None else sizes)
        report = ctypes.POINTER(lib.lehr_report)()
        with self.context.entered():
            lib.lehr_set_tf32(self.context.pointer, self.signature.tf32)
            held = self._point_at(range(len(arguments)), arguments, sized)
            call = lib.lehr_step_call(sized.sizes, self._arguments if arguments else None, None, None)
            self.context.check(lib.lehr_step_explain(self.pointer, call, options, ctypes.byref(report)))
        del held
        return report.contents
