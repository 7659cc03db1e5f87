"""Arithmetic, comparisons and logic."""

from __future__ import annotations

import math
import platform
from collections.abc import Callable

import torch

from lehr._rules.registry import Op, in_float32, rule
from lehr._rules.special import special
from lehr._values import Operand, Value

_IS_X86 = platform.machine() == "x86_64"


def _name(op: Op) -> str:
    return op.target.overloadpacket.__name__


@rule("neg abs exp log expm1 log1p sqrt rsqrt sin cos tanh erf sigmoid")
@rule("prims.neg prims.abs prims.exp prims.log prims.expm1 prims.log1p prims.sqrt prims.rsqrt prims.tanh")
def unary(op: Op, x: Value) -> Value:
    return op.cast(x).op(_name(op))


def _round(x: Value) -> Value:
    """Adding a large enough number rounds to even. Those that are as large are whole already."""
    large = 2.0 ** (23 if x.dtype == torch.float32 else 52)
    shift = (x < 0).where(x.graph.value(-large, x.dtype), large)
    nearest = (x.op("abs") <= 0.5).where(x * 0, x + shift - shift)  # a zero keeps the sign of x
    return (x.op("abs") < large).where(nearest, x).op("detach")


def floor(x: Value) -> Value:
    nearest = _round(x)
    return nearest - (nearest > x).to(x.dtype)


def trunc(x: Value) -> Value:
    return (x < 0).where(-floor(-x), floor(x))


_FORMULAS: dict[str, Callable[[Value], Value]] = {
    "reciprocal": lambda x: 1 / x,
    "log2": lambda x: x.op("log") * (1 / math.log(2)),
    "log10": lambda x: x.op("log") * (1 / math.log(10)),
    "exp2": lambda x: x.graph.value(2, x.dtype).pair("pow", x),
}
_ROUNDINGS: dict[str, Callable[[Value], Value]] = {
    "round": _round,
    "floor": floor,
    "ceil": lambda x: -floor(-x),
    "trunc": trunc,
}


@rule(" ".join(_FORMULAS))
def formula(op: Op, x: Value) -> Value:
    return _FORMULAS[_name(op)](op.cast(x))


@rule("round.default prims.round floor ceil trunc")
def rounding(op: Op, x: Value) -> Value:
    """The casts round a value of 16 bits that lehr has computed more exactly, which could cross a whole number."""
    return _ROUNDINGS[_name(op)](x.widened().to(x.dtype).widened()) if x.dtype.is_floating_point else x


@rule("sign sgn")
def sign(op: Op, x: Value) -> Value:
    return x if x.dtype == torch.bool else op.cast(x > 0) - op.cast(x < 0)


def _scaled(op: Op, x: Operand, alpha: Operand) -> Value:
    return op.cast(x) if alpha == 1 else op.cast(x) * op.cast(alpha)


@rule("add prims.add")
def add(op: Op, a: Operand, b: Operand, alpha: Operand = 1) -> Value:
    return op.cast(a) + _scaled(op, b, alpha)


@rule("sub prims.sub")
def sub(op: Op, a: Operand, b: Operand, alpha: Operand = 1) -> Value:
    return op.cast(a) - _scaled(op, b, alpha)


@rule("rsub")
def rsub(op: Op, a: Operand, b: Operand, alpha: Operand = 1) -> Value:
    return sub(op, b, a, alpha)


@rule("mul prims.mul")
def multiply(op: Op, a: Operand, b: Operand) -> Value:
    return op.cast(a) * op.cast(b)


@rule("maximum minimum prims.maximum prims.minimum")
def extreme(op: Op, a: Operand, b: Operand) -> Value:
    """Of 0 and -0, PyTorch gives its first operand, and lehr its second."""
    return op.cast(b).pair(_name(op), op.cast(a))


@rule("div")
def div(op: Op, a: Operand, b: Operand, rounding_mode: str | None = None) -> Value:
    if rounding_mode is None:
        return op.cast(a) / op.cast(b)
    if rounding_mode == "floor":
        return floor_divide(op, a, b)
    if op.dtype.is_floating_point:
        return trunc((op.cast(a) / op.cast(b)).widened().to(op.dtype).widened())
    a, b = op.cast(a), op.cast(b)
    below = floor_divide(op, a, b)
    return below + op.cast((below < 0) & (below * b).ne(a))


def _crosses_zero(rest: Value, divisor: Value) -> Value:
    """Whether a quotient that was truncated is above the one that is rounded down."""
    return rest.ne(0) & (rest < 0).ne(divisor < 0)


@rule("floor_divide")
@in_float32
def floor_divide(op: Op, a: Operand, b: Operand) -> Value:
    """Of floats it is Python's, which fits the remainder even where a / b is rounded up to a whole number."""
    a, b = op.cast(a), op.cast(b)
    if not op.dtype.is_floating_point:
        return a.pair("floor_divide", b)
    rest = special("fmod", a, b)
    nearly = (a - rest) / b - _crosses_zero(rest, b).to(a.dtype)
    whole = floor(nearly) + (nearly - floor(nearly) > 0.5).to(a.dtype)
    return b.eq(0).where(a / b, nearly.eq(0).where(special("copysign", nearly, a / b), whole)).op("detach")


@rule("remainder fmod")
@in_float32
def remainder(op: Op, a: Operand, b: Operand) -> Value:
    a, b = op.cast(a), op.cast(b)
    if not op.dtype.is_floating_point:
        return a - div(op, a, b, "floor" if _name(op) == "remainder" else "trunc") * b
    rest = special("fmod", a, b)
    return _crosses_zero(rest, b).where(rest + b, rest) if _name(op) == "remainder" else rest


@rule("fmax fmin")
def extreme_of_numbers(op: Op, a: Value, b: Value) -> Value:
    a, b = op.cast(a), op.cast(b)
    return ((a >= b if _name(op) == "fmax" else a <= b) | b.ne(b)).where(a, b)


@rule("pow")
def power(op: Op, base: Operand, exponent: Operand) -> Value:
    x = op.cast(base)
    known = exponent if isinstance(exponent, int | float) else None
    if known in (1, 2, 3):
        return x if known == 1 else x * x if known == 2 else x * x * x
    if not op.dtype.is_floating_point:
        return x.pair("integer_power", op.cast(exponent))
    if known in (0.5, -0.5):
        return x.op("sqrt" if known == 0.5 else "rsqrt")
    if known in (-1, -2):
        return 1 / (x if known == -1 else x * x)
    return x.pair("pow", op.cast(exponent))


@rule("eq ne lt le gt ge")
def compare(op: Op, a: Operand, b: Operand) -> Value:
    stand_ins = [{torch.SymInt: 0, torch.SymFloat: 0.0}.get(type(x), x) for x in op.arguments]
    dtype = torch.result_type(*stand_ins)
    if not dtype.is_floating_point and not isinstance(b, Value):  # the number may not fit a narrow dtype
        dtype = torch.int64
    return op.graph.value(a).to(dtype).pair(_name(op), op.graph.value(b).to(dtype))


@rule("isnan")
def isnan(op: Op, x: Value) -> Value:
    return x.ne(x)


@rule("isinf")
def isinf(op: Op, x: Value) -> Value:
    return x.eq(x) & ~x.op("isfinite")


@rule("logical_not")
def logical_not(op: Op, x: Value) -> Value:
    return ~x


@rule("logical_and logical_or")
def logical(op: Op, a: Value, b: Value) -> Value:
    return a.pair(_name(op), b)


@rule("logical_xor")
def logical_xor(op: Op, a: Value, b: Value) -> Value:
    return a.to(torch.bool).ne(b.to(torch.bool))


@rule("bitwise_not")
def bitwise_not(op: Op, x: Value) -> Value:
    return ~x if x.dtype == torch.bool else op.cast(-1) - x


@rule("bitwise_and bitwise_or bitwise_xor")
def bitwise(op: Op, a: Operand, b: Operand) -> Value:
    return op.cast(a).pair(_name(op), op.cast(b))


@rule("bitwise_left_shift __lshift__")
def shift_left(op: Op, x: Operand, count: Operand) -> Value:
    return op.cast(x).pair("shift_left", op.cast(count))


@rule("bitwise_right_shift __rshift__")
def shift_right(op: Op, x: Operand, count: Operand) -> Value:
    return op.cast(x).pair("shift_right", op.cast(count))


@rule("where.self where.ScalarOther prims.where")
def where(op: Op, condition: Value, a: Operand, b: Operand) -> Value:
    return condition.to(torch.bool).where(op.cast(a), op.cast(b))


@rule("masked_fill")
def masked_fill(op: Op, x: Value, mask: Value, fill: Operand) -> Value:
    return where(op, mask, fill, x)


def _shares_at_a_bound() -> list[float]:
    """How much of the gradient x gets where it equals a number, and a tensor. PyTorch has changed both."""
    with torch.inference_mode(False), torch.enable_grad(), torch.device("cpu"):
        x, zero, one = torch.zeros((), requires_grad=True), torch.zeros(()), torch.ones(())
        return [x.clamp(min=0).grad_fn(one).item(), x.clamp(min=zero).grad_fn(one)[0].item()]


_SHARE_AT_A_NUMBER, _SHARE_AT_A_TENSOR = _shares_at_a_bound()


def _bounded(op: Op, x: Value, bound: Value, is_low: bool) -> Value:
    share = _SHARE_AT_A_TENSOR if "Tensor" in op.target.__name__ else _SHARE_AT_A_NUMBER
    if share not in (0, 1):
        return bound.pair("maximum" if is_low else "minimum", x)  # of 0 and -0, it gives the second
    outer, inner = (x, bound) if is_low else (bound, x)
    limited = ((outer < inner) | bound.ne(bound)).where(bound, x)
    return limited if share else x.eq(bound).where(x.op("detach"), limited)  # a zero keeps its sign


@rule("clamp")
def clamp(op: Op, x: Value, low: Operand | None, high: Operand | None) -> Value:
    x = op.cast(x) if low is None else _bounded(op, op.cast(x), op.cast(low), is_low=True)
    return x if high is None else _bounded(op, x, op.cast(high), is_low=False)


@rule("clamp_min")
def clamp_min(op: Op, x: Value, low: Operand) -> Value:
    return clamp(op, x, low, None)


@rule("clamp_max")
def clamp_max(op: Op, x: Value, high: Operand) -> Value:
    return clamp(op, x, None, high)


@rule("_local_scalar_dense")
def item(op: Op, x: Value) -> Value:
    return x.reshape([])


@rule("_to_copy prims.convert_element_type")
def convert(op: Op, x: Value) -> Value:
    """A float that fits no integer becomes what x86 makes of it, as in eager mode, where lehr's own cast saturates."""
    is_on_x86 = _IS_X86 and op.example.is_cpu
    if not is_on_x86 or not x.dtype.is_floating_point or op.dtype.is_floating_point or op.dtype == torch.bool:
        return x
    wide = torch.int32 if op.dtype == torch.int32 else torch.int64
    lowest = torch.iinfo(wide).min
    return (x.widened().op("abs") < -float(lowest)).where(x.to(wide), op.graph.value(lowest, wide))


@rule("_assert_async.msg _assert_async.default")
def assertion(op: Op, ok: Value, message: str = "an assertion failed") -> None:
    op.graph.require(ok.to(torch.bool), ok, message, "check the inputs")
