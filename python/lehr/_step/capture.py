"""Has Dynamo capture a loss function whole, and call back with the graph and its inputs at each call."""

from __future__ import annotations

import contextlib
import io
import itertools
import logging
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.exc import BackendCompilerFailed, TorchDynamoException

from lehr._composites import drop_unused_attention_weights
from lehr._context import Unsupported
from lehr._step.batch_axes import changing_axes_marked
from lehr._step.obstacles import check_graph
from lehr._step.score import score_of
from lehr._step.trace import Trace, mark_score, trace

Runner = Callable[[Trace, Sequence[Any]], Sequence[Any]]

_MOST_GRAPHS = 32
_DYNAMO_SETTINGS = {
    "capture_scalar_outputs": True,
    "skip_nnmodule_hook_guards": False,
    "suppress_errors": False,
    "optimize_ddp": False,
    "recompile_limit": 2 * _MOST_GRAPHS,  # ours comes first, with one line
}
_PRINTS_PARTIAL_GRAPHS = torch.__version__ < "2.8"
_serial_numbers = itertools.count()


class NotCaptured(Unsupported):
    """Dynamo or the tracer gave up, and would only do so again."""


def _loss_and_mark(loss_fn: Callable[..., Any], model: Any, args: Any, kwargs: Any) -> tuple[Any, torch.Tensor]:
    result = loss_fn(model, *args, **kwargs)
    return result, mark_score(*score_of(result))


def _own_copy(function: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo keeps its graphs with a function's code, and what it has learnt of sizes under its name."""
    code = function.__code__.replace(co_name=f"train_step_{next(_serial_numbers)}")
    return types.FunctionType(code, function.__globals__)


@contextlib.contextmanager
def _without_torchs_logs() -> Iterator[None]:
    """A fake op logs a user's error with a traceback, before the ordinary run raises it."""
    logger = logging.getLogger("torch._subclasses.fake_tensor")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


@contextlib.contextmanager
def _without_partial_graphs() -> Iterator[None]:
    """PyTorch 2.7 prints all that it has captured when it meets a branch on data."""
    if not _PRINTS_PARTIAL_GRAPHS:
        yield
        return
    held = io.StringIO()
    try:
        with contextlib.redirect_stderr(held):
            yield
    except TorchDynamoException:
        held.truncate(0)
        raise
    finally:
        sys.stderr.write(held.getvalue())


def _ignoring_advice() -> dict[str, Any]:
    """Transformers logs advice through methods that it adds to Logger. Each call would break the graph, as in GPT-2."""
    config = torch._dynamo.config
    name = "ignore_logging_functions" if hasattr(config, "ignore_logging_functions") else "ignore_logger_methods"
    added = [getattr(logging.Logger, method, None) for method in ("warning_once", "info_once", "warning_advice")]
    return {name: {*getattr(config, name), *filter(None, added)}}


def first_line(error: object) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__).rstrip(".")


def _reason_for(error: Exception) -> str:
    if isinstance(error, BackendCompilerFailed):
        inner = error.inner_exception
        return str(inner) if isinstance(inner, Unsupported) else f"tracing the loss failed: {first_line(inner)}"
    frames = [f for f in getattr(error, "real_stack", None) or () if not f.filename.startswith(torch.__path__[0])]
    where = f" ({frames[-1].filename}:{frames[-1].lineno})" if frames else ""
    return f"Dynamo cannot capture the loss as one graph: {first_line(error)}{where}"


class _Backend:
    """Dynamo holds on to this for good, so it knows the runner only during a call."""

    def __init__(self) -> None:
        self.runner: Runner | None = None
        self._graphs = 0

    def __call__(self, captured: fx.GraphModule, _: Sequence[Any]) -> Callable[..., Sequence[Any]]:
        self._graphs += 1
        if self._graphs > _MOST_GRAPHS:
            raise Unsupported(f"the loss has changed {_MOST_GRAPHS} times; TORCH_LOGS=recompiles shows how")
        check_graph(captured)
        drop_unused_attention_weights(captured)
        with torch._guards.tracing(None):  # its fake mode is not that of the graph's examples
            traced = trace(captured)

        def run(*inputs: Any) -> Sequence[Any]:
            runner, self.runner = self.runner, None
            assert runner
            return runner(traced, inputs)

        return run


class Capture:
    def __init__(self, loss_fn: Callable[..., Any], dynamic: bool | None) -> None:
        self._loss_fn, self._dynamic, self._backend = loss_fn, dynamic, _Backend()
        self._settings = _DYNAMO_SETTINGS | _ignoring_advice()
        self._marks_axes = dynamic is None
        self._compiled = self._compile()

    def _compile(self) -> Callable[..., Any]:
        return torch.compile(_own_copy(_loss_and_mark), backend=self._backend, fullgraph=True, dynamic=self._dynamic)

    def __call__(self, runner: Runner, model: Any, args: Any, kwargs: Any) -> tuple[Any, bool]:
        """Gives what the loss function does, and whether the runner computed it.

        If not, Dynamo is turned off, and the result has autograd's history. Nothing has happened on an Unsupported.
        """
        if self._marks_axes:
            with contextlib.suppress(Unsupported), changing_axes_marked((args, kwargs)):
                return self._run(runner, model, args, kwargs)
            self._marks_axes, self._compiled = False, self._compile()  # some losses work with fixed sizes only
        return self._run(runner, model, args, kwargs)

    def _run(self, runner: Runner, model: Any, args: Any, kwargs: Any) -> tuple[Any, bool]:
        self._backend.runner = runner
        try:
            with torch._dynamo.config.patch(self._settings), _without_torchs_logs(), _without_partial_graphs():
                result, _ = self._compiled(self._loss_fn, model, args, kwargs)
            return result, self._backend.runner is None
        except TorchDynamoException as error:
            raise NotCaptured(_reason_for(error)) from None
        finally:
            self._backend.runner = None
