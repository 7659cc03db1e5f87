"""lehr.export: a PyTorch model as a C file and its weights."""

from lehr._export.export import export

__all__ = ["export"]
