"""Has Dynamo capture a loss function as one graph, for the whole step or for the backend."""

from __future__ import annotations

import contextlib
import itertools
import logging
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch import fx

from lehr._backend import compile_graph
from lehr._composites import drop_unused_attention_weights
from lehr._context import Unsupported
from lehr._internals import BackendCompilerFailed, compiling, first_line
from lehr._step.batch_axes import changing_axes_marked
from lehr._step.counters import SYMBOLIC_COUNTERS, formatting_counters_late
from lehr._step.interpreter import mark_score
from lehr._step.known_calls import check_calls
from lehr._step.obstacles import BackendCan
from lehr._step.score import score_of
from lehr._step.trace import Trace, trace
from lehr._symbols import guard_signs
from lehr._tracing_faults import hide_untraceable_calls, make_traceable

Runner = Callable[[Trace, Sequence[Any]], Sequence[Any]]

_MOST_GRAPHS = 32
_DYNAMO_SETTINGS = {
    "skip_nnmodule_hook_guards": False,
    "optimize_ddp": False,
    "use_numpy_random_stream": True,  # or np.random would draw from PyTorch's generator
    "recompile_limit": 2 * _MOST_GRAPHS,  # ours comes first, with one line
}
_PRINTS_PARTIAL_GRAPHS = torch.__version__ < "2.8"
_NOISY_LOGGERS = [
    logging.getLogger(f"torch.{name}")
    for name in ("_subclasses.fake_tensor", "_dynamo.convert_frame", "_dynamo.variables.tensor")
]
_serial_numbers = itertools.count()


class GraphBreak(Unsupported):
    """Dynamo cannot capture the loss as one graph, but may in pieces."""


class Gap(BackendCan):
    """lehr lacks something that a graph needs."""


class SymbolicGap(Gap):
    """The graph has symbolic sizes, and with fixed ones it might do."""


# Dynamo compiles one of these two. Where it has no graph for a call, they run as they are, but only if `must_run`.


def _loss(must_run: bool, loss_fn: Callable[..., Any], model: Any, args: Any, kwargs: Any) -> Any:
    if not (torch.compiler.is_dynamo_compiling() or must_run):
        return None
    return loss_fn(model, *args, **kwargs), None


def _loss_and_mark(must_run: bool, loss_fn: Callable[..., Any], model: Any, args: Any, kwargs: Any) -> Any:
    if not (torch.compiler.is_dynamo_compiling() or must_run):
        return None
    result = loss_fn(model, *args, **kwargs)
    return result, mark_score(*score_of(result))


def own_copy(function: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo keeps its graphs with a function's code, and what it has learnt of sizes under its name."""
    code = function.__code__.replace(co_name=f"train_step_{next(_serial_numbers)}")
    return types.FunctionType(code, function.__globals__)


def _without_partial_graphs() -> contextlib.AbstractContextManager[Any]:
    """PyTorch 2.7 prints all that it has captured when it meets a branch on data. The module prints nothing else."""
    if not _PRINTS_PARTIAL_GRAPHS:
        return contextlib.nullcontext()
    return mock.patch("torch._dynamo.symbolic_convert.print", lambda *_, **__: None, create=True)


@contextlib.contextmanager
def without_torchs_logs() -> Iterator[None]:
    """A fake op and Dynamo log a user's error with a traceback, before the ordinary run raises it."""
    were_disabled = [logger.disabled for logger in _NOISY_LOGGERS]
    try:
        for logger in _NOISY_LOGGERS:
            logger.disabled = True
        with _without_partial_graphs():
            yield
    finally:
        for logger, was_disabled in zip(_NOISY_LOGGERS, were_disabled):
            logger.disabled = was_disabled


def _ignoring_advice() -> dict[str, Any]:
    """Transformers logs advice through methods that it adds to Logger. Each call would break the graph, as in GPT-2."""
    config = torch._dynamo.config
    name = "ignore_logging_functions" if hasattr(config, "ignore_logging_functions") else "ignore_logger_methods"
    added = [getattr(logging.Logger, method, None) for method in ("warning_once", "info_once", "warning_advice")]
    return {name: {*getattr(config, name), *filter(None, added)}}


def dynamo_settings(allows_breaks: bool, dynamic: bool | None) -> dict[str, Any]:
    """With breaks, a function that Dynamo fails on runs as it is, and so raises a user's error as the user knows it."""
    own = {"capture_scalar_outputs": not allows_breaks, "suppress_errors": allows_breaks}
    return _DYNAMO_SETTINGS | _ignoring_advice() | own | (SYMBOLIC_COUNTERS if dynamic is None else {})


def _check_no_gradient_is_set(output: Any, *_: Any) -> None:
    """Takes Dynamo's OutputGraph. What a captured `backward()` gives would reach `p.grad` only after the update."""
    for changes in output.side_effects.store_attr_mutations.values():
        if "grad" in changes and changes["grad"].is_tensor():
            raise torch._dynamo.exc.Unsupported("it calls backward, or sets a gradient")


@contextlib.contextmanager
def _capturing_autograd_grad() -> Iterator[None]:
    """With `requires_grad_()` on an intermediate tensor, which only AOTAutograd loses. PyTorch 2.7 captures neither."""
    graph, check = torch._dynamo.output_graph.OutputGraph, "_check_requires_grad_intermediate_outputs"
    with contextlib.ExitStack() as stack:
        if hasattr(graph, check):
            stack.enter_context(mock.patch.object(graph, check, _check_no_gradient_is_set))
            stack.enter_context(torch._dynamo.config.patch(trace_autograd_ops=True))
        yield


def _obstacle_of(error: Exception) -> Unsupported:
    if isinstance(error, BackendCompilerFailed):
        error = error.inner_exception
        if not isinstance(error, Unsupported):
            return Unsupported(f"tracing the loss failed: {first_line(error)}")
    if isinstance(error, Unsupported):
        return type(error)(str(error), error.op)  # without the frames, which hold the batch
    frames = [f for f in getattr(error, "real_stack", None) or () if not f.filename.startswith(torch.__path__[0])]
    where = f" ({frames[-1].filename}:{frames[-1].lineno})" if frames else ""
    return GraphBreak(f"Dynamo cannot capture the loss as one graph: {first_line(error)}{where}")


def check_inputs(captured: fx.GraphModule, inputs: Sequence[Any]) -> None:
    """Dynamo makes Python's random numbers tensors, of a wrong dtype, and draws them before a call can be refused."""
    if any(node.name.startswith("random_value") for node in captured.graph.find_nodes(op="placeholder")):
        raise Unsupported("the loss draws from Python's random; torch.rand can be compiled")
    for x in inputs:
        if isinstance(x, torch.Tensor) and type(x) not in (torch.Tensor, torch.nn.Parameter):
            raise Unsupported(f"the loss uses a {type(x).__name__}")


def compile_by_backend(captured: fx.GraphModule, inputs: Sequence[Any], warns: bool) -> Callable[..., Sequence[Any]]:
    """Raises Unsupported where the backend would only run Dynamo's graph, as the loss function is surer."""
    with contextlib.suppress(BackendCan):
        check_calls(captured, is_whole=False)
    hide_untraceable_calls(captured)
    make_traceable(captured)
    return compile_graph(captured, inputs, warns=warns)


class _Backend:
    """Dynamo holds on to this for good, so it knows the runner only during a call."""

    def __init__(self, is_whole: bool) -> None:
        self.is_whole, self._graph_numbers = is_whole, itertools.count()
        self.runner: Runner | None = None
        self.has_run = False

    def __call__(self, captured: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Sequence[Any]]:
        if next(self._graph_numbers) >= _MOST_GRAPHS:
            raise Unsupported(f"the loss has changed {_MOST_GRAPHS} times; TORCH_LOGS=recompiles shows how")
        check_inputs(captured, inputs)
        if self.is_whole:
            guard_signs(inputs)
            compiled = self._compile_whole(captured)
        else:  # TrainStep has a line of its own for an op that falls back
            compiled = compile_by_backend(captured, inputs, warns=False)

        def run(*inputs: Any) -> Sequence[Any]:
            self.has_run = True
            return compiled(*inputs)

        return run

    def _compile_whole(self, captured: fx.GraphModule) -> Callable[..., Sequence[Any]]:
        check_calls(captured, is_whole=True)
        try:
            make_traceable(captured)
        except Unsupported as fault:  # the backend can leave some such calls to PyTorch
            raise BackendCan(str(fault)) from None
        drop_unused_attention_weights(captured)
        with torch._guards.tracing(None):  # its fake mode is not that of the graph's examples
            traced = trace(captured)

        def run(*inputs: Any) -> Sequence[Any]:
            assert self.runner
            return self.runner(traced, inputs)

        return run


class _Attempt:
    """A compiled copy of the loss function, with one choice of the sizes that are symbolic."""

    def __init__(self, backend: _Backend, dynamic: bool | None, marks_axes: bool) -> None:
        self._backend, self._marks_axes = backend, marks_axes
        self.obstacle: Unsupported | None = None  # Dynamo or the tracer gave up, and would only do so again
        with compiling():
            function = own_copy(_loss_and_mark if backend.is_whole else _loss)
            self._compiled = torch.compile(function, backend=self._backend, fullgraph=True, dynamic=dynamic)
            self._if_compiled = torch._dynamo.run(function)
            self._settings = dynamo_settings(allows_breaks=False, dynamic=dynamic)

    def __call__(self, runner: Runner | None, loss_fn: Any, model: Any, args: Any, kwargs: Any) -> tuple[Any, bool]:
        if self.obstacle:
            raise _obstacle_of(self.obstacle)
        self._backend.runner, self._backend.has_run = runner, False
        try:
            results = self._if_compiled(False, loss_fn, model, args, kwargs) or self._compile(
                loss_fn, model, args, kwargs
            )
            return results[0], self._backend.has_run
        except Exception as error:
            if self._backend.has_run:
                raise
            self.obstacle = _obstacle_of(error)
            raise _obstacle_of(error) from None
        finally:
            self._backend.runner = None

    def _compile(self, loss_fn: Any, model: Any, args: Any, kwargs: Any) -> Any:
        """And runs. What it sets up for Dynamo is too slow for every call."""
        with (
            changing_axes_marked((args, kwargs) if self._marks_axes else ()),
            # Only the first attempt, since a string that is formatted late cannot name a layer.
            formatting_counters_late() if self._marks_axes else contextlib.nullcontext(),
            torch._dynamo.config.patch(self._settings),
            without_torchs_logs(),
            _capturing_autograd_grad() if self._backend.is_whole else contextlib.nullcontext(),
        ):
            return self._compiled(True, loss_fn, model, args, kwargs)


class Capture:
    """Where lehr has made sizes symbolic by its own guess, and the loss does not work so, it tries with fewer."""

    def __init__(self, loss_fn: Callable[..., Any], dynamic: bool | None, is_whole: bool) -> None:
        self._loss_fn, self._backend = loss_fn, _Backend(is_whole)
        self._choices = [(None, True), (None, False), (False, False)] if dynamic is None else [(dynamic, False)]
        self._attempt: _Attempt | None = None
        self._before: tuple[Any, ...] = (self._choices, None, None)

    def __call__(self, runner: Runner | None, model: Any, args: Any, kwargs: Any) -> tuple[Any, bool]:
        """Gives what the loss function does, and whether a graph computed it. If not, Dynamo is turned off.

        For the whole step, the runner stands in for the graph. Nothing has happened on an Unsupported.
        """
        self._before = (self._choices, self._attempt, self._attempt and self._attempt.obstacle)
        while True:
            self._attempt = self._attempt or _Attempt(self._backend, *self._choices[0])
            try:
                return self._attempt(runner, self._loss_fn, model, args, kwargs)
            except Unsupported as obstacle:
                if type(obstacle) is Gap:  # so fixed sizes do not help
                    self._choices = self._choices[:1]
                is_of_a_call = isinstance(obstacle, BackendCan) and not obstacle.op
                has_failed_with_marks = self._choices[0][1] and self._attempt.obstacle and not is_of_a_call
                if len(self._choices) == 1 or not (isinstance(obstacle, SymbolicGap) or has_failed_with_marks):
                    raise
            self._choices, self._attempt = self._choices[1:], None

    def take_back(self) -> None:
        """Forgets what the latest call has found, which was the user's own error."""
        self._choices, self._attempt, obstacle = self._before
        if self._attempt:
            self._attempt.obstacle = obstacle
