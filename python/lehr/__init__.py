"""lehr for PyTorch. `torch.compile(model, backend="lehr")` needs no import; docs/pytorch.md has the rest."""

import importlib
from types import ModuleType

from lehr import _accelerate, _substitutes
from lehr._context import Error, Stats, stats
from lehr._explain import explain
from lehr._export import export
from lehr._report import Report
from lehr._step.score import Score
from lehr._step.train_step import TrainStep

__all__ = ["Error", "Report", "Score", "Stats", "TrainStep", "explain", "export", "stats"]

_accelerate.register()
_substitutes.register()


def __getattr__(name: str) -> ModuleType:
    """A trainer's module imports that trainer, so it is loaded only when it is asked for."""
    if name in ("composer", "lightning", "transformers"):
        return importlib.import_module(f"lehr.{name}")
    raise AttributeError(f"module 'lehr' has no attribute {name!r}")
