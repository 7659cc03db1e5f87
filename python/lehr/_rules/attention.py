"""Scaled dot-product attention, and the fused layers that PyTorch's modules call in evaluation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lehr._context import Unsupported
from lehr._library import ints, lib
from lehr._rules.registry import Op, rule
from lehr._values import Value


@rule("scaled_dot_product_attention")
def attention(
    op: Op,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    dropout: float,
    is_causal: bool,
    scale: float | Value | None,
    has_groups: bool = False,
) -> Value:
    batch = op.shape[:-2]
    key_batch = (*batch[:-1], k.shape[-3]) if has_groups and k.rank > 2 else batch
    if has_groups and k.shape[-3:-2] != v.shape[-3:-2]:
        raise Unsupported("its keys and its values differ in their number of heads")
    q, k, v = (x.expand([*lead, *x.shape[-2:]]) for x, lead in ((q, batch), (k, key_batch), (v, key_batch)))
    if scale is not None and (not isinstance(scale, float | int) or scale == 0):  # to lehr, 0 means the default
        q, scale = q * op.graph.value(scale, q.dtype), 1.0
    op.graph.signature.draws_random_numbers |= dropout != 0
    options = lib.lehr_attention_options(
        mask=0 if mask is None else mask.code, is_causal=is_causal, scale=scale or 0, dropout=float(dropout)
    )
    return q.op("attention", k, v, options)


_MASK_OF_KEYS = 1  # the kind of mask that is [batch, keys]; the others broadcast to the scores


def _heads(inputs: Sequence[Value], count: int, weight: Value, bias: Value) -> list[Value]:
    """The queries, keys and values, as [batch, heads, length, width]."""
    width, parts = weight.shape[1], []
    for i, x in enumerate(inputs):
        y = x.op("linear", weight.narrow(0, i * width, width), bias.narrow(0, i * width, width))
        parts.append(y.reshape([*x.shape[:2], count, width // count]).permute([0, 2, 1, 3]))
    return parts


def _hiding(mask: Value | None, kind: int | None) -> Any:
    if mask is None:
        return lib.lehr_attention_options()
    if kind == _MASK_OF_KEYS and mask.rank == 2:
        mask = mask.unsqueeze(1).unsqueeze(1)
    return lib.lehr_attention_options(mask=mask.eq(0).code)


def _attend(heads: Sequence[Value], options: Any, weight: Value, bias: Value) -> Value:
    y = heads[0].op("attention", *heads[1:], options).permute([0, 2, 1, 3])
    return y.reshape([*y.shape[:2], weight.shape[1]]).op("linear", weight, bias)


@rule("_native_multi_head_attention")
def multi_head_attention(op: Op, q: Value, k: Value, v: Value, _: int, count: int, *rest: Any) -> list[Value]:
    *parameters, mask, gives_weights, averages, kind = rest
    heads, options = _heads((q, k, v), count, *parameters[:2]), _hiding(mask, kind)
    weights = heads[0].op("attention_weights", heads[1], options) if gives_weights else op.cast(0)
    weights = weights.reduce("mean", [1]) if gives_weights and averages else weights
    return [_attend(heads, options, *parameters[2:]), weights]


@rule("_transformer_encoder_layer_fwd")
def encoder_layer(op: Op, x: Value, _: int, count: int, *rest: Any) -> Value:
    attention, (uses_gelu, norms_first, eps), norms, linears = rest[:4], rest[4:7], rest[7:11], rest[11:15]

    def attend(x: Value) -> Value:
        return _attend(_heads((x, x, x), count, *attention[:2]), _hiding(*rest[15:]), *attention[2:])

    def feed_forward(x: Value) -> Value:
        return x.op("linear", *linears[:2]).op("gelu" if uses_gelu else "relu").op("linear", *linears[2:])

    def normalize(x: Value, weight: Value, bias: Value) -> Value:
        return x.op("standardize", ints([-1]), eps) * weight + bias

    for block, norm in ((attend, norms[:2]), (feed_forward, norms[2:])):
        x = x + block(normalize(x, *norm)) if norms_first else normalize(x + block(x), *norm)
    return x
