"""Runs a loss function that has graph breaks: the backend compiles each piece, and Python runs between them.

To autograd a piece is one node. So the gradient of a tensor within it cannot be asked for, hooked or differentiated
again, and a loss function that does any of these has to run in PyTorch.
"""

from __future__ import annotations

import contextlib
import random
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx, nn

from lehr._context import Unsupported
from lehr._internals import SkipFrame, TracingContext, compiling, tree_leaves
from lehr._mentions import function_of, is_users_own, mentioned_by
from lehr._step.capture import check_inputs, compile_by_backend, dynamo_settings, own_copy, without_torchs_logs
from lehr._step.obstacles import modules_in
from lehr._undo import Undo

_AUTOGRAD_WORDS = {"grad", "backward", "register_hook", "retain_grad"}
_USES_AUTOGRAD = "the loss uses autograd itself"


@dataclass
class _Run:
    """One call of a loss function."""

    has_compiled_piece: bool = False
    inner_results: list[torch.Tensor] = field(default_factory=list)  # which their own piece has also read


class _Thread(threading.local):
    run: _Run | None = None


class _AutogradCalled(BaseException):
    """Passes the user's own `except Exception`."""


_thread = _Thread()


def _compile_piece(captured: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Sequence[Any]]:
    """All TrainSteps share this backend, since Dynamo keeps only a few graphs for each function of the user's."""
    outputs = captured.graph.output_node().args[0]
    inner = [i for i, x in enumerate(outputs) if isinstance(x, fx.Node) and len(x.users) > 1]
    try:
        check_inputs(captured, inputs)
        compiled = compile_by_backend(captured, inputs, warns=True)
    except Unsupported as obstacle:
        raise SkipFrame(str(obstacle)) from None  # Dynamo goes on to the functions that this one calls

    def run(*inputs: Any) -> Sequence[Any]:
        results = compiled(*inputs)
        if _thread.run:
            _thread.run.has_compiled_piece = True
            _thread.run.inner_results += [results[i] for i in inner if getattr(results[i], "grad_fn", None)]
        return results

    return run


def _loss(loss_fn: Callable[..., Any], model: Any, args: Any, kwargs: Any) -> Any:
    return loss_fn(model, *args, **kwargs)


@contextlib.contextmanager
def _watching(run: _Run) -> Iterator[None]:
    """`backward` and `autograd.grad` both start the engine through one function."""

    @torch.compiler.disable
    def start_engine(*args: Any, **kwargs: Any) -> Any:
        if _thread.run and not TracingContext.try_get():
            raise _AutogradCalled
        return usual(*args, **kwargs)

    usual, outer = torch.autograd._engine_run_backward, _thread.run
    torch.autograd._engine_run_backward, _thread.run = start_engine, run
    try:
        yield
    finally:
        torch.autograd._engine_run_backward, _thread.run = usual, outer


def _mentions_autograd(loss_fn: Callable[..., Any], roots: Sequence[nn.Module]) -> bool:
    """So that it is known in advance, also of a penalty that only every sixteenth step has."""
    starts = [(loss_fn, root) for root in roots] + [(m.forward, m) for root in roots for m in root.modules()]
    functions = ((function_of(start), owner) for start, owner in starts)
    return any(is_users_own(f) and _AUTOGRAD_WORDS & mentioned_by(f, owner) for f, owner in functions)


class Pieces:
    def __init__(self, loss_fn: Callable[..., Any], modules: Iterable[nn.Module], dynamic: bool | None) -> None:
        """Raises Unsupported. The modules are those that the loss function may change."""
        self._loss_fn, self._modules = loss_fn, list(modules)
        self._uses_autograd = _mentions_autograd(loss_fn, self._modules)
        with compiling():
            self._compiled = torch.compile(own_copy(_loss), backend=_compile_piece, dynamic=dynamic)
            self._settings = torch._dynamo.config.patch(dynamo_settings(allows_breaks=True, dynamic=dynamic))

    def __call__(self, model: nn.Module, args: Any, kwargs: Any) -> tuple[Any, bool]:
        """Gives what the loss function does, and whether any of it was compiled.

        It may raise Unsupported midway, once. It has then put back the batch, the modules' attributes and the random
        generators, but not the contents of the modules' tensors.
        """
        if self._uses_autograd:
            raise Unsupported(_USES_AUTOGRAD)
        run, undo, draws = _Run(), Undo(), (torch.get_rng_state(), random.getstate())
        for module in modules_in(*self._modules):
            undo.keep_attributes(module)
        for argument in tree_leaves((args, kwargs)):
            undo.keep(argument)
        with contextlib.suppress(_AutogradCalled), self._settings, without_torchs_logs(), _watching(run):
            result = self._compiled(self._loss_fn, model, args, kwargs)
            if not any(x._backward_hooks or x.retains_grad for x in run.inner_results):
                return result, run.has_compiled_piece
        self._uses_autograd = True
        undo.restore()
        torch.set_rng_state(draws[0])
        random.setstate(draws[1])
        raise Unsupported(_USES_AUTOGRAD)
