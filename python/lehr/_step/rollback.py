"""Takes back what forward passes have done to a model's tensors, such as BatchNorm's statistics."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from lehr._step.obstacles import modules_in

# A codebook or a centre may be a frozen parameter. So may a whole pretrained model, which is too large to copy.
_MOST_FROZEN_BYTES = 32 << 20
_PLAIN_TYPES = {torch.Tensor, nn.Parameter}


def modules_named_by(function: Any) -> list[nn.Module]:
    """Those that a loss function is, is bound to, holds or refers to."""
    found = [function, getattr(function, "__self__", None), *getattr(function, "__dict__", {}).values()]
    if isinstance(function, functools.partial):
        found += [*function.args, *function.keywords.values(), *modules_named_by(function.func)]
    with contextlib.suppress(TypeError, ValueError):  # no plain function, or one with an empty cell
        named = inspect.getclosurevars(inspect.unwrap(function))
        found += [*named.nonlocals.values(), *named.globals.values()]
    return [module for module in found if isinstance(module, nn.Module)]


def _is_plain(x: Any) -> bool:
    return type(x) in _PLAIN_TYPES and x.layout == torch.strided and not (x.is_meta or x.is_nested)


class Rollback:
    """Remembers the tensors of these modules: which they are, their memory, and the contents of those not trained."""

    def __init__(self, roots: Iterable[nn.Module]) -> None:
        modules = modules_in(*roots)
        self._attributes = [
            (module, name, x)
            for module in modules
            for table in (module._buffers, vars(module))
            if not _PLAIN_TYPES.isdisjoint(map(type, table.values()))  # most hold no tensor, and the loop is slow
            for name, x in table.items()
            if _is_plain(x)
        ]
        parameters = [p for module in modules for p in module._parameters.values() if _is_plain(p)]
        changing = [x for _, _, x in self._attributes if not x.requires_grad]
        self._memories = [(x, x.data) for x in (*changing, *parameters)]
        room = _MOST_FROZEN_BYTES
        for p in sorted((p for p in parameters if not p.requires_grad), key=lambda p: p.nbytes):
            if (room := room - p.nbytes) >= 0:
                changing.append(p)
        self._contents = [(x.data, x.data.clone()) for x in changing]

    def restore(self) -> None:
        for module, name, x in self._attributes:
            if getattr(module, name, None) is not x:
                setattr(module, name, x)
        for x, memory in self._memories:
            if x.data_ptr() != memory.data_ptr():
                x.data = memory
        for memory, contents in self._contents:
            if not torch.equal(memory, contents) and not memory.is_inference() and 0 not in memory.stride():
                memory.copy_(contents)
