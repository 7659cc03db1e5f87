"""Ops that choose between two formulas. The one not chosen must stay finite, or the gradient through it is NaN.

PyTorch's decompositions take no such care, since it never differentiates them.
"""

from __future__ import annotations

import math

from lehr._rules.registry import Op, in_float32, rule
from lehr._values import Operand, Value


@rule("elu")
def elu(op: Op, x: Value, alpha: Operand, scale: Operand, input_scale: Operand) -> Value:
    is_linear = x > 0
    curve = (is_linear.where(0, x) * op.cast(input_scale)).op("expm1") * op.cast(alpha)
    return is_linear.where(x, curve) * op.cast(scale)


@rule("celu")
def celu(op: Op, x: Value, alpha: Operand) -> Value:
    return elu(op, x, alpha, 1, 1 / op.cast(alpha))


@rule("softplus")
@in_float32
def softplus(op: Op, x: Value, beta: Operand, threshold: Operand) -> Value:
    scaled = x * op.cast(beta)
    is_linear = scaled > op.cast(threshold)
    return is_linear.where(x, is_linear.where(0, scaled).op("exp").op("log1p") / op.cast(beta))


@rule("sinc")
def sinc(op: Op, x: Value) -> Value:
    is_zero = x.eq(0)
    angle = is_zero.where(1, op.cast(x)) * math.pi
    return is_zero.where(1, angle.op("sin") / angle)
