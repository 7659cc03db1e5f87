"""Random numbers. They follow torch.manual_seed, and differ from those that PyTorch would draw."""

from __future__ import annotations

import math

import torch

from lehr._context import Unsupported
from lehr._rules.registry import Op, in_float32, rule
from lehr._tensors import dtype_code
from lehr._values import Operand, Value, c_shape


def _uniform(op: Op, dtype: torch.dtype, generator: object = None) -> Value:
    if generator is not None:
        raise Unsupported("it has a generator of its own")
    op.graph.signature.draws_random_numbers = True
    return op.graph.op("rand", c_shape(op.shape), dtype_code(dtype))


@rule("rand.default rand_like.default")
def rand(op: Op, _: object) -> Value:
    return _uniform(op, op.dtype)


@rule("uniform.default")
def uniform(op: Op, _: Value, low: Operand, high: Operand, generator: object) -> Value:
    return _uniform(op, op.dtype, generator) * (op.cast(high) - op.cast(low)) + op.cast(low)


@rule("randn.default randn_like.default")
@in_float32
def randn(op: Op, _: object) -> Value:
    """By Box and Muller."""
    radius = ((-_uniform(op, op.dtype)).op("log1p") * -2).op("sqrt")
    return radius * (_uniform(op, op.dtype) * (2 * math.pi)).op("cos")


@rule("bernoulli.p bernoulli.Tensor")
def bernoulli(op: Op, _: Value, p: Operand, generator: object) -> Value:
    chance = op.graph.value(p, torch.float32)
    op.graph.require((chance >= 0) & (chance <= 1), chance, "a probability is out of range", "use 0 to 1")
    return _uniform(op, torch.float32, generator) < chance


@rule("bernoulli.default")
def bernoulli_of_self(op: Op, p: Value, generator: object) -> Value:
    return bernoulli(op, p, p, generator)


@rule("dropout")
def dropout(op: Op, x: Value, p: float, training: bool | None) -> Value:
    if training is False or p == 0:
        return x
    op.graph.signature.draws_random_numbers = True
    return x.op("dropout", float(p))


@rule("native_dropout")
def dropout_and_mask(op: Op, x: Value, p: float, training: bool | None) -> tuple[Value, Value]:
    factors = dropout(op, op.graph.full(x.shape, 1, x.dtype), p, training)
    return x * factors, factors.ne(0)
