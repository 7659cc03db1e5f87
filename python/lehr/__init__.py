"""lehr for PyTorch. `torch.compile(model, backend="lehr")` needs no import; docs/pytorch.md has the rest."""

from lehr._context import Stats, stats

__all__ = ["Stats", "stats"]
