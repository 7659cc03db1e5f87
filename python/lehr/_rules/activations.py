"""Activations and their gradients."""

from __future__ import annotations

import math

from lehr._rules.registry import Op, gradients, rule
from lehr._values import Operand, Value


@rule("relu silu mish hardsigmoid hardswish")
def activation(op: Op, x: Value) -> Value:
    return x.op(op.target.overloadpacket.__name__)


@rule("silu_backward")
def silu_backward(op: Op, dy: Value, x: Value) -> Value | None:
    return gradients(lambda x: x.op("silu"), [x], dy)[0]


@rule("mish_backward")
def mish_backward(op: Op, dy: Value, x: Value) -> Value:
    """The slope comes first, since dy * x may overflow."""
    gate = x.op("softplus").op("tanh")
    return dy * (gate + x * x.op("sigmoid") * (1 - gate * gate))


@rule("gelu")
def gelu(op: Op, x: Value, approximate: str) -> Value:
    return x.op("gelu_tanh" if approximate == "tanh" else "gelu")


@rule("gelu_backward")
def gelu_backward(op: Op, dy: Value, x: Value, approximate: str) -> Value | None:
    return gradients(lambda x: gelu(op, x, approximate), [x], dy)[0]


@rule("leaky_relu")
def leaky_relu(op: Op, x: Value, slope: Operand) -> Value:
    return (x > 0).where(x, x * op.cast(slope))


@rule("hardtanh")
def hardtanh(op: Op, x: Value, low: Operand, high: Operand) -> Value:
    """At a bound, x gets no gradient, but a zero keeps its sign."""
    low, high = op.cast(low), op.cast(high)
    raised = (x <= low).where(low.pair("maximum", x).op("detach"), x)
    return (raised >= high).where(high.pair("minimum", raised).op("detach"), raised)


@rule("logit_backward.default")
def logit_backward(op: Op, dy: Value, x: Value, eps: Operand | None) -> Value:
    """PyTorch's decomposition gives 0 for a NaN."""
    low = op.cast(0 if eps is None else eps)
    return ((x < low) | (x > 1 - low)).where(op.cast(math.nan if eps is None else 0), dy / (x * (1 - x)))


@rule("hardshrink_backward")
def hardshrink_backward(op: Op, dy: Value, x: Value, limit: Operand) -> Value:
    return (x.op("abs") <= op.cast(limit)).where(0, dy)


@rule("threshold_backward")
def threshold_backward(op: Op, dy: Value, x: Value, threshold: Operand) -> Value:
    return (x <= threshold).where(0, dy)


@rule("tanh_backward")
def tanh_backward(op: Op, dy: Value, y: Value) -> Value:
    return dy * (1 - y * y)


@rule("sigmoid_backward")
def sigmoid_backward(op: Op, dy: Value, y: Value) -> Value:
    return dy * (y * (1 - y))
