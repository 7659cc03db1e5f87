"""Puts back what a trial call changes: tensors, the attributes of modules, and the state of the random generators."""

from __future__ import annotations

import contextlib
import inspect
import random
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from lehr._gpu import generators_restored
from lehr._internals import tree_leaves


def _modules_near(target: Any, arguments: Any) -> set[nn.Module]:
    """Those that the call is given, and those that its function names."""
    candidates = [target, getattr(target, "__self__", None), *tree_leaves(arguments)]
    with contextlib.suppress(TypeError, ValueError):  # no plain function, or one with an empty cell
        named = inspect.getclosurevars(inspect.unwrap(target))
        candidates += [*named.nonlocals.values(), *named.globals.values()]
    return {module for root in candidates if isinstance(root, nn.Module) for module in root.modules()}


class Undo:
    def __init__(self) -> None:
        self._tensors: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self._tables: list[tuple[dict[str, Any], dict[str, Any]]] = []

    def keep(self, tensor: Any) -> None:
        """Only its first contents count. Nothing can write to an expanded tensor."""
        is_plain = type(tensor) in (torch.Tensor, nn.Parameter) and tensor.layout == torch.strided
        if is_plain and not tensor.is_meta and 0 not in tensor.stride() and id(tensor) not in self._tensors:
            self._tensors[id(tensor)] = (tensor, tensor.detach().clone())

    def keep_attributes(self, module: nn.Module) -> None:
        self._tables += [(table, dict(table)) for table in (vars(module), module._buffers, module._parameters)]

    def keep_module(self, module: nn.Module) -> None:
        self.keep_attributes(module)
        for buffer in module.buffers(recurse=False):
            self.keep(buffer)

    def restore(self) -> None:
        for table, before in self._tables:
            table.clear()
            table.update(before)
        for tensor, before in reversed(self._tensors.values()):
            if not torch.equal(tensor, before):
                tensor.data.copy_(before)


@contextlib.contextmanager
def undone(target: Any, arguments: Any) -> Iterator[Undo]:
    undo, draws = Undo(), random.getstate()
    for module in _modules_near(target, arguments):
        undo.keep_module(module)
    for argument in tree_leaves(arguments):
        undo.keep(argument)
    try:
        with generators_restored():
            yield undo
    finally:
        undo.restore()
        random.setstate(draws)
