"""Inverse trigonometric, hyperbolic and special functions."""

from __future__ import annotations

import math

import torch

from lehr._library import lib
from lehr._rules.registry import Op, in_float32, rule
from lehr._values import Operand, Value

# lehr's names, by the ends of ATen's.
_UNARY = {
    **{name: name for name in ("erfc", "erfinv", "lgamma", "digamma")},
    **{f"special_{name}": name for name in ("erfcx", "ndtri", "i0e", "i1e")},
    **{f"special_bessel_{name}": name for name in ("j0", "j1", "y0", "y1")},
    **{f"special_scaled_modified_bessel_{name}": f"{name}e" for name in ("k0", "k1")},
}
_BINARY = {"copysign": "copysign", "special_zeta": "zeta", "igamma": "igamma", "igammac": "igammac"}
_POLYNOMIALS = ("hermite_h", "hermite_he", "laguerre_l", "legendre_p", *(f"chebyshev_{kind}" for kind in "tuvw"))
_BINARY |= {f"special_{name.replace('_', '_polynomial_')}": name for name in _POLYNOMIALS}
_TURNS_MINUS_ZERO = bool(torch.tensor(-0.0, device="cpu").angle())  # which PyTorch has changed


def special(name: str, first: Value, second: Value | None = None) -> Value:
    return first.graph.op("special", getattr(lib, f"LEHR_SPECIAL_{name.upper()}"), first, second)


def _name(op: Op) -> str:
    return op.target.overloadpacket.__name__


@rule("tan asin acos atan sinh cosh asinh acosh atanh")
def trigonometric(op: Op, x: Value) -> Value:
    return op.cast(x).op(_name(op))


@rule("atan2")
def atan2(op: Op, y: Value, x: Value) -> Value:
    return op.cast(y).op("atan2", op.cast(x))


@rule("hypot")
def hypot(op: Op, a: Value, b: Value) -> Value:
    a, b = a.to(torch.float64), b.to(torch.float64)
    return (a.op("abs").eq(math.inf) | b.op("abs").eq(math.inf)).where(math.inf, a.op("complex", b).op("complex_abs"))


@rule("signbit")
def signbit(op: Op, x: Value) -> Value:
    return (special("copysign", op.graph.value(1, x.dtype), x) if x.dtype.is_floating_point else x) < 0


@rule("angle")
def angle(op: Op, x: Value) -> Value:
    return x.ne(x).where(op.cast(x), op.cast(signbit(op, x) if _TURNS_MINUS_ZERO else x < 0) * math.pi)


@rule("polygamma.default")
def polygamma(op: Op, order: int, x: Value) -> Value:
    """From the order 2 on, PyTorch has NaN at infinity."""
    y = special("polygamma", op.cast(order), op.cast(x))
    return x.eq(math.inf).where(math.nan, y) if order > 1 else y


@rule(" ".join(_UNARY))
def unary(op: Op, x: Value) -> Value:
    x = op.cast(x) + 0.0 if _name(op) == "special_i1e" else op.cast(x)  # which takes -0 for 0 in PyTorch
    return special(_UNARY[_name(op)], x)


@rule(" ".join(_BINARY))
def binary(op: Op, a: Operand, b: Operand) -> Value:
    return special(_BINARY[_name(op)], op.cast(a), op.cast(b))


@rule(" ".join(f"special_shifted_chebyshev_polynomial_{kind}" for kind in "tuvw"))
def shifted_chebyshev(op: Op, x: Operand, degree: Operand) -> Value:
    return special(f"chebyshev_{_name(op)[-1]}", op.cast(x).to(torch.float64) * 2 - 1, op.cast(degree))


@rule("i0 special_i1 special_modified_bessel_i0 special_modified_bessel_i1")
@rule("special_modified_bessel_k0 special_modified_bessel_k1")
def modified_bessel(op: Op, x: Value) -> Value:
    """In float64, where the scale does not overflow before the result does."""
    kind, x = _name(op)[-2:], x.to(torch.float64)
    return special(f"{kind}e", x + 0.0) * (x.op("abs") if kind.startswith("i") else -x).op("exp")


@rule("special_spherical_bessel_j0")
@in_float32
def spherical_bessel(op: Op, x: Value) -> Value:
    x = op.cast(x)
    return x.eq(0).where(1, x.op("abs").eq(math.inf).where(0, x.op("sin") / x))
