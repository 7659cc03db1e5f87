"""The ops that ATen calls only on a GPU, in the place of composites that have other parts on a CPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from lehr._context import Unsupported
from lehr._rules import norms
from lehr._rules.attention import attention
from lehr._rules.products import add_product, matmul
from lehr._rules.registry import Op, gradients, gradients_of, rule
from lehr._values import Operand, Size, Value

Maybe = Value | None

# Attention. Its further results, such as the seed, serve only its own backward op, and lehr has no values for them.


def _attend(op: Op, operands: Sequence[Maybe], dropout: float, is_causal: bool, scale: float | None) -> list[Maybe]:
    q, k, v, bias = twins = [None if x is None else x.op("detach") for x in operands]
    assert q is not None and k is not None and v is not None
    y = attention(op, q, k, v, bias, dropout, is_causal, scale, has_groups=True)
    op.notes[y] = (y, twins)
    return [y, *[None] * (len(op.result) - 1)]


def _attend_backward(op: Op, dy: Value, y: Value, wanted: Sequence[bool] = (True, True, True, False)) -> list[Maybe]:
    forward, twins = op.note(y)
    return gradients_of(forward, twins, dy, wanted)[: len(op.result)]


@rule("_scaled_dot_product_flash_attention.default")
def flash_attention(op: Op, q: Value, k: Value, v: Value, dropout: float, is_causal: bool, *rest: Any) -> list[Maybe]:
    if is_causal and q.shape[-2] != k.shape[-2]:
        raise Unsupported("its causal mask ends at the last key, and lehr's starts at the first")
    return _attend(op, (q, k, v, None), dropout, is_causal, rest[-1])


@rule("_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention")
def biased_attention(op: Op, q: Value, k: Value, v: Value, bias: Maybe, _: bool, *settings: Any) -> list[Maybe]:
    return _attend(op, (q, k, v, bias), settings[0], settings[1], settings[-1])


@rule("_scaled_dot_product_flash_attention_backward _scaled_dot_product_cudnn_attention_backward")
def attention_backward(op: Op, dy: Value, q: Value, k: Value, v: Value, y: Value, *_: Any) -> list[Maybe]:
    return _attend_backward(op, dy, y)


@rule("_scaled_dot_product_efficient_attention_backward")
def efficient_attention_backward(op: Op, dy: Value, *arguments: Any) -> list[Maybe]:
    y, wanted = arguments[4], arguments[-3]
    return _attend_backward(op, dy, y, wanted)


# Norms


@rule("cudnn_batch_norm.default")
def batch_norm(op: Op, x: Value, weight: Value, bias: Maybe, mean: Maybe, variance: Maybe, *rest: Any) -> list[Value]:
    """Its last result is scratch memory, and empty in a graph."""
    training, momentum, eps = rest
    if training and mean is not None:
        raise Unsupported("it writes to the running statistics, and its schema does not say so")
    if training:
        return [*norms.batch_norm_without_history(op, x, weight, bias, training, momentum, eps), op.cast(0)]
    assert mean is not None and variance is not None
    return [*norms.batch_norm_by_history(op, x, weight, bias, mean, variance, momentum, eps), op.cast(0)]


@rule("cudnn_batch_norm_backward.default")
def batch_norm_backward(op: Op, x: Value, dy: Value, weight: Value, *rest: Any) -> list[Maybe]:
    *statistics, eps, _ = rest
    return norms.batch_norm_backward(op, dy, x, weight, *statistics, True, eps, [True] * 3)


@rule("_fused_rms_norm.default")
def rms_norm(op: Op, x: Value, shape: Sequence[Size], weight: Maybe, eps: float | None) -> list[Value]:
    """Its second result, the factor of each row, remembers eps."""
    wide = x.widened()
    eps = torch.finfo(wide.dtype).eps if eps is None else eps
    factors = ((wide * wide).reduce("mean", range(x.rank - len(shape), x.rank), keepdim=True) + eps).op("rsqrt")
    op.notes[factors] = eps
    return [norms.rms_norm(op, x, shape, weight, eps), factors]


@rule("_fused_rms_norm_backward.default")
def rms_norm_backward(
    op: Op, dy: Value, x: Value, shape: Sequence[Size], factors: Value, weight: Maybe, wanted: Sequence[bool]
) -> list[Maybe]:
    return gradients(lambda x, weight: norms.rms_norm(op, x, shape, weight, op.note(factors)), [x, weight], dy, wanted)


# Products of 16-bit matrices with a result in float32


@rule("mm.dtype bmm.dtype")
def wide_matmul(op: Op, a: Value, b: Value, _: torch.dtype) -> Value:
    return matmul(op, op.cast(a), op.cast(b))


@rule("addmm.dtype")
def wide_add_product(op: Op, term: Value, a: Value, b: Value, _: torch.dtype, beta: Operand, alpha: Operand) -> Value:
    return add_product(op, op.cast(term), op.cast(a), op.cast(b), beta, alpha)


# Recurrent cells, which are given their two products. Each leaves its gates side by side in a workspace.


def _gates(x: Value, bias: Maybe, count: int) -> list[Value]:
    width, x = x.shape[1] // count, x if bias is None else x + bias
    return [x.narrow(1, i * width, width) for i in range(count)]


def _of_bias(of_gates: Value, has_bias: bool) -> Maybe:
    return of_gates.reduce("sum", [0]) if has_bias else None


@rule("_thnn_fused_lstm_cell.default")
def lstm_cell(op: Op, of_input: Value, of_state: Value, cell: Value, bias: Maybe, state_bias: Maybe) -> list[Value]:
    sums = [a + b for a, b in zip(_gates(of_input, bias, 4), _gates(of_state, state_bias, 4))]
    enter, forget, news, leave = gates = [x.op("tanh" if i == 2 else "sigmoid") for i, x in enumerate(sums)]
    new_cell = forget * cell + enter * news
    return [leave * new_cell.op("tanh"), new_cell, op.graph.cat(gates, 1)]


@rule("_thnn_fused_lstm_cell_backward_impl.default")
def lstm_cell_backward(
    op: Op, d_state: Maybe, d_cell: Maybe, cell: Value, new_cell: Value, workspace: Value, has_bias: bool
) -> list[Maybe]:
    enter, forget, news, leave = _gates(workspace, None, 4)
    d_state, d_cell = (op.cast(0 if x is None else x) for x in (d_state, d_cell))
    squashed = new_cell.op("tanh")
    d_cell = d_cell + d_state * leave * (1 - squashed * squashed)
    parts = [
        d_cell * news * enter * (1 - enter),
        d_cell * cell * forget * (1 - forget),
        d_cell * enter * (1 - news * news),
        d_state * squashed * leave * (1 - leave),
    ]
    of_gates = op.graph.cat(parts, 1)
    return [of_gates, d_cell * forget, _of_bias(of_gates, has_bias)]


@rule("_thnn_fused_gru_cell.default")
def gru_cell(op: Op, of_input: Value, of_state: Value, state: Value, bias: Maybe, state_bias: Maybe) -> list[Value]:
    x, h = _gates(of_input, bias, 3), _gates(of_state, state_bias, 3)
    reset, keep = (x[0] + h[0]).op("sigmoid"), (x[1] + h[1]).op("sigmoid")
    news = (x[2] + reset * h[2]).op("tanh")
    return [news + keep * (state - news), op.graph.cat([reset, keep, news, state, h[2]], 1)]


@rule("_thnn_fused_gru_cell_backward.default")
def gru_cell_backward(op: Op, dy: Value, workspace: Value, has_bias: bool) -> list[Maybe]:
    reset, keep, news, state, recalled = _gates(workspace, None, 5)
    d_news = dy * (1 - keep) * (1 - news * news)
    shared = [d_news * recalled * reset * (1 - reset), dy * (state - news) * keep * (1 - keep)]
    of_input, of_state = op.graph.cat([*shared, d_news], 1), op.graph.cat([*shared, d_news * reset], 1)
    return [of_input, of_state, dy * keep, _of_bias(of_input, has_bias), _of_bias(of_state, has_bias)]
