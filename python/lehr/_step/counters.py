"""Keeps a loss that reads a counter, such as Lightning's global_step, from being compiled for each of its values."""

from __future__ import annotations

import contextlib
from typing import Any
from unittest import mock

import torch

# An integer that a module holds then becomes symbolic once it changes, as an argument does. With dynamic=True all of
# them would be symbolic from the start.
SYMBOLIC_COUNTERS = {"allow_unspec_int_on_nn_module": True}


def _is_of_a_counter(number: Any) -> bool:
    """As opposed to a tensor's size."""
    sources = number.node.shape_env.var_to_sources
    firsts = (sources[symbol][0] for symbol in number.node.expr.free_symbols if sources.get(symbol))
    return any(not isinstance(source, torch._dynamo.source.TensorPropertySource) for source in firsts)


def formatting_counters_late() -> contextlib.AbstractContextManager[Any]:
    """Dynamo fixes a symbol that an f-string shows. If that raises UserError, it formats the string after the graph."""
    lazy_string: Any = getattr(torch._dynamo.variables.lazy, "LazySymNodeFormatString", None)
    if lazy_string is None:  # a new PyTorch may lack it
        return contextlib.nullcontext()
    usual = lazy_string.__str__

    def shown(part: Any) -> str:
        if _is_of_a_counter(part.sym_node_var.sym_num):
            raise torch._dynamo.exc.UserError(torch._dynamo.exc.UserErrorType.ANTI_PATTERN, "the number changes")
        return usual(part)

    return mock.patch.object(lazy_string, "__str__", shown)
