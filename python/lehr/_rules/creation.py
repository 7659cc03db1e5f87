"""New tensors."""

from __future__ import annotations

import torch

from lehr._rules.registry import Op, rule
from lehr._values import Operand, Value


@rule("zeros zeros_like new_zeros zero _efficientzerotensor")
@rule("empty empty_like new_empty empty_strided new_empty_strided empty_permuted")
def zeros(op: Op, *_: object) -> Value:
    return op.cast(0)


@rule("ones ones_like new_ones")
def ones(op: Op, *_: object) -> Value:
    return op.cast(1)


@rule("full.default full_like new_full fill scalar_tensor")
def full(op: Op, *arguments: Operand) -> Value:
    return op.cast(arguments[-1])


@rule("arange.default")
def arange(op: Op, _: Operand) -> Value:
    return op.graph.arange(op.shape[0], op.dtype)


@rule("arange.start arange.start_step")
def arange_from(op: Op, start: Operand, _: Operand, step: Operand = 1) -> Value:
    exact = torch.float64 if op.dtype.is_floating_point else torch.int64
    positions = op.graph.arange(op.shape[0], exact)
    positions = positions if step == 1 else positions * op.graph.value(step, exact)
    return positions if start == 0 else positions + op.graph.value(start, exact)


@rule("prims.iota")
def iota(op: Op, length: Operand, start: Operand, step: Operand, _: bool) -> Value:
    return arange_from(op, start, length, step)
