"""Scaled dot-product attention."""

from __future__ import annotations

from lehr._context import Unsupported
from lehr._library import AttentionOptions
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
    options = AttentionOptions(0 if mask is None else mask.code, is_causal, scale or 0, float(dropout))
    return q.op("attention", k, v, options)
