"""Complex tensors, whose values have a last axis of pairs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from lehr._context import Unsupported
from lehr._rules import movement
from lehr._rules.registry import Op, rule, rule_for
from lehr._tensors import PART_DTYPES
from lehr._values import Operand, Size, Value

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


@rule("zeros zeros_like new_zeros empty empty_like new_empty empty_strided empty_permuted", on_complex=True)
def zeros(op: Op, *_: object) -> Value:
    return op.graph.value(0)


@rule("ones ones_like new_ones", on_complex=True)
def ones(op: Op, *_: object) -> Value:
    return op.graph.value(1.0).op("complex", op.graph.value(0.0)) if op.dtype.is_complex else op.cast(1)


@rule("full.default full_like new_full fill scalar_tensor", on_complex=True)
def full(op: Op, *arguments: Any) -> Value:
    return _pairs(op, -1, arguments[-1]) if op.dtype.is_complex else op.cast(arguments[-1])


@rule("polar", on_complex=True)
def polar(op: Op, length: Value, angle: Value) -> Value:
    return (length * angle.op("cos")).op("complex", length * angle.op("sin"))


@rule("angle", on_complex=True)
def phase(op: Op, z: Value) -> Value:
    return z.op("imag").op("atan2", z.op("real"))


@rule("exp", on_complex=True)
def exponential(op: Op, z: Value) -> Value:
    return polar(op, z.op("real").op("exp"), z.op("imag"))


@rule("log", on_complex=True)
def logarithm(op: Op, z: Value) -> Value:
    return magnitude(op, z).op("log").op("complex", phase(op, z).to(torch.float64))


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
    length = magnitude(op, z).to(z.dtype)  # as PyTorch rounds it, which shows near underflow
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


@rule("div.Tensor div.Scalar", on_complex=True)
def divide(op: Op, a: Operand | complex, b: Operand | complex) -> Value:
    """By the divisor's direction and then its length, so that no square overflows."""
    (ar, ai), (br, bi) = _parts(op, 0, a), _parts(op, -1, b)
    if _is_real(op, -1):
        return _pairs(op, 0, a) / br.unsqueeze(-1)
    length = br.op("complex", bi).op("complex_abs")
    br, bi = br / length, bi / length
    return (ar * br + ai * bi).op("complex", ai * br - ar * bi) / length.unsqueeze(-1)


@rule("reciprocal", on_complex=True)
def reciprocal(op: Op, z: Value) -> Value:
    return divide(op, 1 + 0j, z)


@rule("pow.Tensor_Scalar", on_complex=True)
def power(op: Op, z: Value, exponent: object) -> Value:
    if exponent not in (1, 2):
        raise Unsupported("lehr lacks other powers of complex numbers than squares")
    real, imaginary = _parts(op, 0, z)
    return z if exponent == 1 else (real * real - imaginary * imaginary).op("complex", real * imaginary * 2)


@rule("mm.default bmm.default", on_complex=True)
def matmul(op: Op, a: Value, b: Value) -> Value:
    (ar, ai), (br, bi) = _parts(op, 0, a), _parts(op, 1, b)
    return (ar.op("matmul", br) - ai.op("matmul", bi)).op("complex", ar.op("matmul", bi) + ai.op("matmul", br))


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


class _OfParts(Op):
    """The call as a rule for real numbers sees it."""

    @property
    def dtype(self) -> torch.dtype:
        return PART_DTYPES.get(self.example.dtype, self.example.dtype)

    @property
    def shape(self) -> tuple[Size, ...]:
        return tuple(map(self.graph.size, self.example.shape))


def _part_of(name: str, x: Any, example: Any) -> Any:
    """The "real" or "imag" part of an argument. Indices, masks and settings stay as they are."""
    if isinstance(x, list | tuple):
        return [_part_of(name, *pair) for pair in zip(x, example)]
    if not isinstance(example, torch.Tensor) or not (example.is_complex() or example.is_floating_point()):
        return x
    return x.op(name) if example.is_complex() else x if name == "real" else x.graph.full(x.shape, 0, x.dtype)


_WITH_A_FILL = ("constant_pad_nd", "masked_fill")  # which is the last argument


@rule("slice.Tensor select.int slice_backward select_backward slice_scatter select_scatter unbind.int", on_complex=True)
@rule("split.Tensor split_with_sizes cat.default stack copy.default repeat flip roll as_strided", on_complex=True)
@rule("unfold unfold_backward gather.default index_select.default index.Tensor _unsafe_index.Tensor", on_complex=True)
@rule("index_put _unsafe_index_put scatter_add.default cumsum.default", on_complex=True)
@rule("sum.default sum.dim_IntList mean.default mean.dim " + " ".join(_WITH_A_FILL), on_complex=True)
def by_parts(op: Op, *arguments: Any) -> Value | list[Value]:
    """For the ops that move and add both parts alike."""
    real_rule, of_parts = rule_for(op.target, is_complex=False), _OfParts(**vars(op))
    assert real_rule
    found = []
    for i, name in enumerate(("real", "imag")):
        parts = _part_of(name, arguments, op.arguments)
        if op.target.overloadpacket.__name__ in _WITH_A_FILL:
            parts[-1] = _parts(op, -1, arguments[-1])[i]
        found.append(real_rule(of_parts, *parts))
    if isinstance(op.result, list | tuple):
        return [real.op("complex", imaginary) for real, imaginary in zip(*found)]
    real, imaginary = (x.to(of_parts.dtype) for x in found)
    return real.op("complex", imaginary) if op.dtype.is_complex else real
