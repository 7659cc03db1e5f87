"""lehr's contexts, their errors and warnings, and what this process has compiled."""

from __future__ import annotations

import contextlib
import enum
import sys
import threading
import weakref
from typing import Any, TypedDict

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


def _destroy(pointer: int) -> None:
    _graphs_of_freed_contexts.append(lib.lehr_graph_count(pointer))
    lib.lehr_context_destroy(pointer)


class Context:
    """A lehr_context, which its tensors and steps keep alive. Hold `lock` around each use."""

    def __init__(self) -> None:
        self.pointer: int = lib.lehr_context_create()
        if not self.pointer:
            raise MemoryError
        self.lock = threading.RLock()
        lib.lehr_set_log_writer(self.pointer, _log_writer, None)
        _contexts.add(self)
        weakref.finalize(self, _destroy, self.pointer).atexit = False

    def check(self, status: int | None = None) -> None:
        """Raises the error that a call has returned, or else the pending one."""
        status = lib.lehr_take_status(self.pointer) if status is None else status
        if status:
            raise Error(Status(status), lib.lehr_error_message(self.pointer).decode(errors="replace"))

    def use_compiler(self, on: bool) -> None:
        """Without it, later recordings run on the op-by-op backend."""
        lib.lehr_set_backend(self.pointer, lib.LEHR_BACKEND_CPU if on else lib.LEHR_BACKEND_EAGER)


shared_context = Context()

_causes_told: set[str] = set()
_fallback_ops: dict[str, None] = {}


def warn(line: str, cause: str | None = None) -> None:
    """Writes the line, unless this process has already written it, or another for the same cause."""
    if (cause or line) not in _causes_told:
        _causes_told.add(cause or line)
        print(f"lehr: warning: {line}", file=sys.stderr)


def count_fallback(op: str) -> None:
    _fallback_ops[op] = None


class Stats(TypedDict):
    graphs: int
    fallback_ops: list[str]


def stats() -> Stats:
    """How many programs this process has built or loaded, and the names of the ops that it has left to PyTorch."""
    graphs = sum(lib.lehr_graph_count(context.pointer) for context in _contexts) + sum(_graphs_of_freed_contexts)
    return {"graphs": graphs, "fallback_ops": list(_fallback_ops)}
