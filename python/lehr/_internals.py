"""The private parts of PyTorch that the front end imports. No other module imports one.

Any release may move one of them. `import lehr` still works then, and `check` sends the user's code to PyTorch. So does
any error within `compiling`, which covers the private attributes that are read there, and changed signatures.
"""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterator
from typing import Any, NoReturn

import torch

from lehr._context import Unsupported

_missing: list[str] = []


def check() -> None:
    if _missing:
        raise Unsupported(f"PyTorch {torch.__version__} lacks {_missing[0]}, which this release of lehr needs")


class _Missing(Exception):
    """Takes a missing part's place as a base class, or in `except` and `isinstance`. Calling it raises Unsupported."""

    def __new__(cls, *_: Any, **__: Any) -> NoReturn:
        check()
        raise AssertionError


def _find(module: str, name: str) -> Any:
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError):
        _missing.append(f"{module}.{name}")
        return _Missing


def first_line(error: object) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__).rstrip(".")


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Turns any error into Unsupported. Run none of the user's computation within it, only tracing and translation."""
    check()
    try:
        yield
    except (Unsupported, RestartAnalysis, SkipFrame):  # the last two steer Dynamo
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {first_line(error)}"
        raise Unsupported(f"compiling it with PyTorch {torch.__version__} failed ({cause})") from error


@contextlib.contextmanager
def at_import() -> Iterator[None]:
    """For a module's own statements that use a private part. An error there is left for `check` to report."""
    try:
        yield
    except Exception as error:
        _missing.append(f"a part ({first_line(error)})")


BackendCompilerFailed = _find("torch._dynamo.exc", "BackendCompilerFailed")
FunctionalTensor = _find("torch._subclasses.functional_tensor", "FunctionalTensor")
FunctionalTensorMode = _find("torch._subclasses.functional_tensor", "FunctionalTensorMode")
InstructionTranslator = _find("torch._dynamo.symbolic_convert", "InstructionTranslator")
OpOverload = _find("torch._ops", "OpOverload")
OptimizedModule = _find("torch._dynamo.eval_frame", "OptimizedModule")
PropagateUnbackedSymInts = _find("torch.fx.experimental.symbolic_shapes", "PropagateUnbackedSymInts")
RestartAnalysis = _find("torch._dynamo.exc", "RestartAnalysis")
SkipFrame = _find("torch._dynamo.exc", "SkipFrame")
TorchDispatchMode = _find("torch.utils._python_dispatch", "TorchDispatchMode")
TracingContext = _find("torch._guards", "TracingContext")
VariableBuilder = _find("torch._dynamo.variables.builder", "VariableBuilder")
active_fake_mode = _find("torch._guards", "active_fake_mode")
aot_autograd = _find("torch._dynamo.backends.common", "aot_autograd")
cache_entries = _find("torch._dynamo.eval_frame", "_debug_get_cache_entry_list")
decomposition_table = _find("torch._decomp", "decomposition_table")
detect_fake_mode = _find("torch._guards", "detect_fake_mode")
disable_current_modes = _find("torch.utils._python_dispatch", "_disable_current_modes")
enable_python_dispatcher = _find("torch._dispatch.python", "enable_python_dispatcher")
get_compilation_metrics = _find("torch._dynamo.utils", "get_compilation_metrics")
graph_break_reasons = _find("torch._dynamo.utils", "graph_break_reasons")
innermost_fn = _find("torch._dynamo.eval_frame", "innermost_fn")
is_traceable_wrapper_subclass = _find("torch.utils._python_dispatch", "is_traceable_wrapper_subclass")
make_boxed_func = _find("torch._functorch.aot_autograd", "make_boxed_func")
make_fx = _find("torch.fx.experimental.proxy_tensor", "make_fx")
next_sequence_number = _find("torch.autograd", "_get_sequence_nr")
reset_code = _find("torch._dynamo.eval_frame", "reset_code")
statically_known_true = _find("torch.fx.experimental.symbolic_shapes", "statically_known_true")
tree_leaves = _find("torch.utils._pytree", "tree_leaves")
tree_map = _find("torch.utils._pytree", "tree_map")
tree_map_only = _find("torch.utils._pytree", "tree_map_only")
