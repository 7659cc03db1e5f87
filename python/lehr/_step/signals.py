"""Holds back Python's signal handlers, which could raise, or save a checkpoint, in the middle of an update."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` makes enums of results, which costs more than the calls
import signal
import threading
from types import FrameType
from typing import Any

# Ctrl-C, and what launchers, schedulers and timeouts send.
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)


class Signals:
    """A signal that arrives after `hold` is handled at the end of the `with` block."""

    def __init__(self) -> None:
        self._handlers: dict[int, Any] = {}
        self._arrived: dict[int, FrameType | None] = {}

    def hold(self) -> None:
        if self._handlers or threading.current_thread() is not threading.main_thread():
            return
        for number in _SIGNALS:
            if callable(handler := _signal.getsignal(number)):
                self._handlers[number] = handler
                _signal.signal(number, self._arrived.__setitem__)  # Dynamo would try to compile a Python function

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        handlers, self._handlers = self._handlers, {}
        for number, handler in reversed(handlers.items()):
            _signal.signal(number, handler)
        arrived, self._arrived = self._arrived, {}
        for number, frame in arrived.items():
            handlers[number](number, frame)
