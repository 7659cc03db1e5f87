"""lehr's contexts, their errors and warnings, and what this process has compiled."""

from __future__ import annotations

import contextlib
import enum
import functools
import os
import sys
import threading
import weakref
from collections.abc import Iterator
from typing import Any, TypedDict

import torch

from lehr._gpu import Gpu
from lehr._library import lib


def _statuses() -> Any:
    members = {name.rpartition("_")[2]: value for name, value in lib.declarations.enums["lehr_status"].items()}
    return enum.IntEnum("Status", members)


Status: Any = _statuses()  # such as Status.SHAPE, for LEHR_ERROR_SHAPE


class Error(RuntimeError):
    """The C library refused a call."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status


class Unsupported(Exception):
    """lehr cannot do something that PyTorch can. The message ends the sentence "... runs in PyTorch, since"."""

    def __init__(self, reason: str, op: str | None = None, *, is_general: bool = False) -> None:
        super().__init__(reason)
        self.op = op
        self.is_general = is_general  # the reason holds for any op, as a dtype does


def _write(_: int, message: bytes) -> None:
    with contextlib.suppress(OSError, ValueError):  # standard error may be closed
        print(message.decode(errors="replace"), file=sys.stderr)


_log_writer = lib.lehr_log_writer(_write)
_contexts: weakref.WeakSet[Context] = weakref.WeakSet()
_graphs_of_freed_contexts: list[int] = []
_unusable_gpus: dict[Gpu | None, str] = {}  # with the reason, such as a failed self-test


class _SharedGpu:
    """Has a context work on PyTorch's current stream, in memory from PyTorch's allocator."""

    def __init__(self, gpu: Gpu, context: int) -> None:
        self.gpu, self._context, self._process = gpu, context, os.getpid()
        self.shortage: BaseException | None = None  # what the allocator has raised
        kinds = dict(lib.lehr_allocator._fields_)
        self.allocator = lib.lehr_allocator(kinds["allocate"](self._allocate), kinds["release"](self._release))

    def _allocate(self, _: int, count: int, block: Any) -> None:
        try:
            block[0] = self.gpu.allocate(count)
        except BaseException as error:  # ctypes would print it, and go on
            self.shortage = error

    def take_shortage(self) -> BaseException:
        """Kept here, its traceback would hold on to the batch."""
        assert self.shortage
        error, self.shortage = self.shortage, None
        return error

    def _release(self, _: int, block: int) -> None:
        self.gpu.release(block)

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        with self.gpu.current() as stream:
            lib.lehr_set_stream(self._context, stream)
            yield

    def destroy_context(self) -> None:
        if os.getpid() == self._process:  # a forked child may not use the GPU
            with self.entered():
                lib.lehr_context_destroy(self._context)


def _destroy(pointer: int, shared: _SharedGpu | None) -> None:
    _graphs_of_freed_contexts.append(lib.lehr_graph_count(pointer))
    if shared:
        shared.destroy_context()
    else:
        lib.lehr_context_destroy(pointer)


class Context:
    """A lehr_context, which its tensors and steps keep alive. Its steps run on the GPU, if it has one.

    Hold `lock` around each use. Record, run and explain within `entered`, which takes it.
    """

    def __init__(self, gpu: Gpu | None = None) -> None:
        """Raises Unsupported if lehr cannot use the GPU."""
        if gpu in _unusable_gpus:
            raise Unsupported(_unusable_gpus[gpu], is_general=True)
        self.pointer: int = lib.lehr_context_create()
        if not self.pointer:
            raise MemoryError
        self.gpu, self.lock = gpu, threading.RLock()
        self.device = gpu.device if gpu else torch.device("cpu")
        self.address = gpu.address if gpu else torch.Tensor.data_ptr
        self.alignment: int = lib.LEHR_DEVICE_ALIGNMENT if gpu else 1  # that a tensor's address needs
        self._shared = _SharedGpu(gpu, self.pointer) if gpu else None
        lib.lehr_set_log_writer(self.pointer, _log_writer, None)
        _contexts.add(self)
        weakref.finalize(self, _destroy, self.pointer, self._shared).atexit = False
        if self._shared:
            self._open(self._shared)

    def _open(self, shared: _SharedGpu) -> None:
        try:
            with shared.gpu.current():
                lib.lehr_set_device(self.pointer, f"cuda:{shared.gpu.index}".encode())
                self.check(lib.lehr_share_device(self.pointer, shared.allocator))
        except Error as error:
            reason = f"lehr cannot use the GPU ({error})"
            if error.status != Status.MEMORY:  # which may pass
                _unusable_gpus[shared.gpu] = reason
            raise Unsupported(reason, is_general=True) from None

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        with self.lock, self._shared.entered() if self._shared else contextlib.nullcontext():
            yield

    def is_on_gpu(self, tensor: torch.Tensor) -> bool:
        return self.gpu is not None and self.gpu.holds(tensor)

    def check(self, status: int | None = None) -> None:
        """Raises the error that a call has returned, or else the pending one."""
        status = lib.lehr_take_status(self.pointer) if status is None else status
        if not status:
            return
        if self._shared and self._shared.shortage:
            raise self._shared.take_shortage()
        raise Error(Status(status), lib.lehr_error_message(self.pointer).decode(errors="replace"))

    def use_compiler(self, on: bool) -> None:
        """Without it, later recordings run on the op-by-op backend."""
        lib.lehr_set_backend(self.pointer, lib.LEHR_BACKEND_CPU if on else lib.LEHR_BACKEND_EAGER)


shared_context = Context()
_shared_context_on = functools.cache(Context)


def context_for(gpu: Gpu | None) -> Context:
    """The one that all of the backend's graphs there use. Raises Unsupported."""
    return _shared_context_on(gpu) if gpu else shared_context


_causes_told: set[str] = set()
_fallback_ops: dict[str, None] = {}
_counts = {"whole_steps": 0}


def warn(line: str, cause: str | None = None) -> None:
    """Writes the line, unless this process has already written it, or another for the same cause."""
    if (cause or line) not in _causes_told:
        _causes_told.add(cause or line)
        print(f"lehr: warning: {line}", file=sys.stderr)


def count_fallback(op: str) -> None:
    _fallback_ops[op] = None


def count_whole_step() -> None:
    _counts["whole_steps"] += 1


class Stats(TypedDict):
    graphs: int
    whole_steps: int
    fallback_ops: list[str]


def stats() -> Stats:
    """This process's programs, its updates that ran wholly in lehr, and the names of the ops left to PyTorch."""
    graphs = sum(lib.lehr_graph_count(context.pointer) for context in _contexts) + sum(_graphs_of_freed_contexts)
    return {"graphs": graphs, "whole_steps": _counts["whole_steps"], "fallback_ops": list(_fallback_ops)}
