"""Random numbers. They follow torch.manual_seed, and differ from those that PyTorch would draw."""

from __future__ import annotations

import math
from typing import Any

import torch

from lehr._context import Unsupported
from lehr._library import lib
from lehr._rules.registry import Op, in_float32, rule
from lehr._tensors import dtype_code
from lehr._values import Operand, Shape, Size, Value, c_shape


def _uniform(op: Op, dtype: torch.dtype, generator: object = None, shape: Shape | None = None) -> Value:
    if generator is not None:
        raise Unsupported("it has a generator of its own")
    op.graph.signature.draws_random_numbers = True
    return op.graph.op("rand", c_shape(op.shape if shape is None else shape), dtype_code(dtype))


@rule("rand.default rand_like.default")
def rand(op: Op, _: object) -> Value:
    return _uniform(op, op.dtype)


@rule("uniform.default")
def uniform(op: Op, _: Value, low: Operand, high: Operand, generator: object) -> Value:
    return _uniform(op, op.dtype, generator) * (op.cast(high) - op.cast(low)) + op.cast(low)


@rule("randn.default randn_like.default")
@in_float32
def randn(op: Op, _: object, generator: object = None) -> Value:
    """By Box and Muller."""
    radius = ((-_uniform(op, op.dtype, generator)).op("log1p") * -2).op("sqrt")
    return radius * (_uniform(op, op.dtype) * (2 * math.pi)).op("cos")


def _normal(op: Op, mean: Operand, deviation: Operand, generator: object) -> Value:
    spread = op.cast(deviation)
    op.graph.require(spread >= 0, spread, "a standard deviation is negative", "use 0 or more")
    return randn(op, None, generator) * spread + op.cast(mean)


@rule("normal.Tensor_float normal.float_Tensor normal.Tensor_Tensor normal.float_float")
@in_float32
def normal(op: Op, mean: Operand, deviation: Operand, *rest: object) -> Value:
    return _normal(op, mean, deviation, rest[-1])


@rule("normal_functional log_normal.default")
@in_float32
def normal_like(op: Op, _: Value, mean: float, deviation: float, generator: object) -> Value:
    x = _normal(op, mean, deviation, generator)
    return x.op("exp") if op.target.overloadpacket.__name__ == "log_normal" else x


def _exponential(op: Op, generator: object, shape: Shape | None = None) -> Value:
    """Never 0, so that its logarithm is finite."""
    return -(-_uniform(op, torch.float64, generator, shape) - 2.0**-33).op("log1p")


def _check_rate(is_right: bool) -> None:
    if not is_right:
        raise Unsupported("its parameter is out of range")


@rule("exponential.default")
def exponential(op: Op, _: Value, rate: float, generator: object) -> Value:
    _check_rate(rate > 0)
    return _exponential(op, generator) / rate


@rule("geometric.default")
def geometric(op: Op, _: Value, p: float, generator: object) -> Value:
    _check_rate(0 < p < 1)
    return (_exponential(op, generator) / -math.log1p(-p)).to(torch.int64) + 1


@rule("cauchy.default")
def cauchy(op: Op, _: Value, median: float, width: float, generator: object) -> Value:
    _check_rate(width > 0)
    return ((_uniform(op, torch.float64, generator) - 0.5) * math.pi).op("tan") * width + median


def _integers(op: Op, low: Size, high: Size) -> Value:
    """Of 64 random bits, or as many as float64 holds."""
    count = high - low
    if isinstance(count, int) and not 0 < count <= 1 << 32:
        raise Unsupported("lehr draws from at most 2^32 integers")
    share = _uniform(op, torch.float64) + _uniform(op, torch.float64) * 2.0**-32
    return (share * count).to(torch.int64).pair("minimum", count - 1) + low


@rule("randint.default randint.low")
def randint(op: Op, *arguments: Any) -> Value:
    return _integers(op, *(0, *arguments[:-1])[-2:])


@rule("randint_like.default randint_like.low_dtype")
def randint_like(op: Op, _: Value, *bounds: Size) -> Value:
    return _integers(op, *(0, *bounds)[-2:])


@rule("multinomial.default")
def multinomial(op: Op, weights: Value, count: Size, replaces: bool, generator: object) -> Value:
    """Without replacement, by a race: each class waits for a time that is exponential, at the rate of its weight."""
    weights = weights.to(torch.float64)
    total, is_weight = weights.reduce("sum", [-1], keepdim=True), (weights >= 0) & weights.op("isfinite")
    op.graph.require(
        is_weight & (total > 0), weights, "a probability is negative or not finite, or all are 0", "check it"
    )
    if replaces:
        return weights.op("cumsum", -1).op("searchsorted", _uniform(op, torch.float64, generator) * total, True)
    return (weights / _exponential(op, generator, weights.shape)).op("argtopk", count, -1, lib.lehr_topk_options())


@rule("rrelu_with_noise_functional")
def rrelu(op: Op, x: Value, noise: Value, low: float, high: float, training: bool, generator: object) -> list[Value]:
    if not training:
        return [(x > 0).where(x, x * ((low + high) / 2)), noise]
    slopes = (x <= 0).where(_uniform(op, op.dtype, generator) * (high - low) + low, 1)
    return [x * slopes, slopes]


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
