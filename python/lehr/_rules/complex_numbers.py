"""Complex tensors, whose values have a last axis of pairs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from lehr._rules import movement
from lehr._rules.registry import Op, rule, rule_for
from lehr._tensors import PART_DTYPES
from lehr._values import Operand, Value

rule("clone alias lift_fresh_copy expand view_as_real view_as_complex resolve_conj", on_complex=True)(movement.same)
rule("view.default _unsafe_view reshape squeeze unsqueeze", on_complex=True)(movement.reshape)
rule("detach", on_complex=True)(movement.detach)


def _parts(op: Op, position: int, x: Operand | complex) -> tuple[Value, Value]:
    """Of the op's argument, which may be real, in the result's precision."""
    g, dtype = op.graph, PART_DTYPES.get(op.dtype, op.dtype)
    if isinstance(x, complex):
        return g.value(x.real, dtype), g.value(x.imag, dtype)
    example, x = op.arguments[position], g.value(x, dtype)
    if isinstance(example, torch.Tensor) and example.is_complex():
        return x.op("real"), x.op("imag")
    return x, g.value(0, dtype)


def _pairs(op: Op, position: int, x: Operand | complex) -> Value:
    example = op.arguments[position]
    if isinstance(x, Value) and isinstance(example, torch.Tensor) and example.is_complex():
        return x
    return op.graph.op("complex", *_parts(op, position, x))


@rule("complex", on_complex=True)
def from_parts(op: Op, real: Value, imaginary: Value) -> Value:
    return real.op("complex", imaginary)


@rule("_to_copy prims.convert_element_type", on_complex=True)
def convert(op: Op, x: Value) -> Value:
    if op.dtype == torch.bool:
        return x.ne(0).reduce("amax", [-1])
    return _pairs(op, 0, x) if op.dtype.is_complex else x.op("real")


@rule("zeros zeros_like new_zeros", on_complex=True)
def zeros(op: Op, *_: object) -> Value:
    return op.graph.value(0)


@rule("neg", on_complex=True)
def negate(op: Op, z: Value) -> Value:
    return -z


@rule("_conj conj_physical _conj_physical", on_complex=True)
def conjugate(op: Op, z: Value) -> Value:
    return z.op("real").op("complex", -z.op("imag"))


@rule("abs", on_complex=True)
def magnitude(op: Op, z: Value) -> Value:
    """In float64, where the squares of float32 neither overflow nor vanish."""
    return z.to(torch.float64).op("complex_abs")


@rule("sgn", on_complex=True)
def direction(op: Op, z: Value) -> Value:
    length = magnitude(op, z)
    return z / length.eq(0).where(1, length).unsqueeze(-1)


@rule("add sub", on_complex=True)
def add(op: Op, a: Value, b: Operand | complex, alpha: Operand) -> Value:
    b = _pairs(op, 1, b)
    return _pairs(op, 0, a).pair(op.target.overloadpacket.__name__, b if alpha == 1 else b * alpha)


def _is_real(op: Op, position: int) -> bool:
    example = op.arguments[position]
    return not (example.is_complex() if isinstance(example, torch.Tensor) else isinstance(example, complex))


@rule("mul", on_complex=True)
def multiply(op: Op, a: Value, b: Operand | complex) -> Value:
    (ar, ai), (br, bi) = _parts(op, 0, a), _parts(op, 1, b)
    if _is_real(op, 0) or _is_real(op, 1):
        return ar.unsqueeze(-1) * _pairs(op, 1, b) if _is_real(op, 0) else a * br.unsqueeze(-1)
    return (ar * br - ai * bi).op("complex", ar * bi + ai * br)


@rule("where.self where.ScalarOther", on_complex=True)
def where(op: Op, condition: Value, a: Value, b: Operand | complex) -> Value:
    return condition.unsqueeze(-1).where(_pairs(op, 1, a), _pairs(op, 2, b))


@rule("permute", on_complex=True)
def permute(op: Op, z: Value, axes: Sequence[int]) -> Value:
    return z.permute([*(axis % len(axes) for axis in axes), len(axes)])


@rule("transpose.int t", on_complex=True)
def transpose(op: Op, z: Value, a: int = 0, b: int = -1) -> Value:
    rank = max(z.rank - 1, 1)
    return movement.transpose(op, z, a % rank, b % rank)


@rule("slice.Tensor select.int", on_complex=True)
def take_part(op: Op, z: Value, dim: int, *rest: Any) -> Value:
    real_rule = rule_for(op.target, is_complex=False)
    assert real_rule
    return real_rule(op, z, dim % (z.rank - 1), *rest)
