"""Scans, recurrent layers and CTC. _substitutes.py puts the last two into a graph."""

from __future__ import annotations

import math
from typing import Any

from lehr._context import Unsupported
from lehr._library import lib
from lehr._rules.movement import flip
from lehr._rules.registry import Op, at_least_1d, gradients, rule
from lehr._values import Value


@rule("cumprod.default logcumsumexp.default")
def scan(op: Op, x: Value, dim: int) -> Value:
    if not op.dtype.is_floating_point:
        raise Unsupported("lehr has it for floats only")
    return at_least_1d(op.cast(x)).op(op.target.overloadpacket.__name__, dim).reshape(op.shape)


@rule("lehr.cumprod_backward")
def cumprod_backward(op: Op, dy: Value, x: Value, dim: int) -> Value:
    """As in eager mode, what lies behind a zero has no say in the gradients before it, even if it is not finite."""
    if x.shape[dim] == 1:
        return dy
    is_zero = x.eq(0)
    zeros = is_zero.op("cumsum", dim)
    is_before, is_after_one = zeros.eq(0), zeros.eq(1)
    products = is_before.where(x, 1).op("cumprod", dim)
    of_nonzeros = flip(op, flip(op, is_before.where(products * dy, 0), [dim]).op("cumsum", dim), [dim]) / x
    later_products = (is_after_one & ~is_zero).where(x, 1).op("cumprod", dim)
    of_zero = products * is_after_one.where(later_products * dy, 0).reduce("sum", [dim], keepdim=True)
    return is_before.where(of_nonzeros, (is_after_one & is_zero).where(of_zero, 0))


@rule("lehr.recurrence")
def recurrence(op: Op, inputs: Value, weight: Value, bias: Value, initial: Value, cell: int, reverse: bool) -> Value:
    options = lib.lehr_recurrence_options(cell=cell, bias=bias.code, initial=initial.code, reverse=reverse)
    return inputs.op("recurrence", weight, options)


@rule("lehr.recurrence_backward")
def recurrence_backward(op: Op, dy: Value, *arguments: Any) -> list[Value | None]:
    return gradients(lambda *twins: recurrence(op, *twins, *arguments[4:]), arguments[:4], dy)


@rule("lehr.ctc_loss")
def ctc_loss(op: Op, log_p: Value, targets: Value, frames: Value, lengths: Value, blank: int, zeroes: bool) -> Value:
    options = lib.lehr_ctc_options(blank=blank, reduction=lib.LEHR_REDUCE_NONE, zero_infinity=zeroes)
    return log_p.op("ctc_loss", targets, frames, lengths, options)


@rule("lehr.ctc_loss_backward")
def ctc_loss_backward(op: Op, dy: Value, log_p: Value, targets: Value, frames: Value, *rest: Any) -> list[Value]:
    """PyTorch adds the probabilities to the true gradient, which the log_softmax before it then takes off again."""
    (exact,) = gradients(lambda log_p: ctc_loss(op, log_p, targets, frames, *rest), [log_p], dy)
    assert exact is not None
    lengths, blank, zeroes = rest
    losses = ctc_loss(op, log_p, targets, frames, lengths, blank, False)
    counts = op.graph.arange(log_p.shape[0]).unsqueeze(1) < frames
    added = losses.op("isfinite").where(dy, math.nan).unsqueeze(1) * (log_p.op("exp") + (log_p - log_p))
    return [(counts & losses.ne(math.inf) if zeroes else counts).unsqueeze(2).where(exact + added, 0)]
