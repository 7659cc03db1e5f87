"""Losses."""

from __future__ import annotations

import ctypes
import math
from typing import Any

from lehr._context import Unsupported
from lehr._library import lib
from lehr._rules.registry import Op, gradients, in_float32, rule
from lehr._values import Operand, Value

# ATen's numbers for reductions, and lehr's for each.
_NONE, _MEAN, _SUM = range(3)
_REDUCTIONS = {_MEAN: lib.LEHR_REDUCE_MEAN, _SUM: lib.LEHR_REDUCE_SUM, _NONE: lib.LEHR_REDUCE_NONE}


@rule("cross_entropy_loss")
def cross_entropy(
    op: Op, logits: Value, target: Value, weight: Value | None, reduction: int, ignored: int, smoothing: float
) -> Value:
    ignore_index = ctypes.pointer(ctypes.c_int64(int(ignored)))
    weight_code = 0 if weight is None else weight.code
    options = lib.lehr_cross_entropy_options(
        label_smoothing=float(smoothing),
        reduction=_REDUCTIONS[reduction],
        ignore_index=ignore_index,
        weight=weight_code,
    )
    if logits.rank == 1 and not target.dtype.is_floating_point:
        target = target.reshape([])
    return logits.op("cross_entropy", target, options)


@rule("nll_loss_forward nll_loss2d_forward")
def nll_loss(op: Op, log_p: Value, target: Value, weight: Value | None, reduction: int, ignored: int) -> list[Value]:
    """The loss, and the weight of the samples that count."""
    if log_p.rank == 1:
        loss, total = nll_loss(op, log_p.unsqueeze(0), target.reshape([1]), weight, reduction, ignored)
        return [loss.reshape([]), total]
    g, classes = op.graph, log_p.shape[1]
    counts = target.ne(ignored)
    in_range = ~counts | (target >= 0) & (target < classes)
    g.require(in_range, target, "a class is out of range", "keep it below the number of classes")
    is_target = target.unsqueeze(1).eq(g.arange(classes).reshape([classes, *[1] * (log_p.rank - 2)]))
    losses = counts.where(-is_target.where(log_p, 0).reduce("sum", [1]), 0)
    shares = counts.to(log_p.dtype)
    if weight is not None:
        shares = counts.where(weight.op("detach").op("index_select", 0, counts.where(target, 0)), 0)
        losses *= shares
    if reduction == _NONE:
        return [losses, op.cast(0)]
    return [losses.sum() / shares.sum() if reduction == _MEAN else losses.sum(), shares.sum()]


@rule("nll_loss_backward nll_loss2d_backward")
def nll_loss_backward(op: Op, dy: Value, log_p: Value, *rest: Any) -> Value | None:
    return gradients(lambda log_p: nll_loss(op, log_p, *rest[:-1])[0], [log_p], dy)[0]


def _reduced(losses: Value, reduction: int) -> Value:
    return losses if reduction == _NONE else losses.reduce("mean" if reduction == _MEAN else "sum", range(losses.rank))


@rule("mse_loss")
def mse_loss(op: Op, x: Value, target: Value, reduction: int) -> Value:
    error = op.cast(x) - op.cast(target)
    return _reduced(error * error, reduction)


def _per_element(op: Op, dy: Value, x: Value, reduction: int) -> Value:
    """The gradient of each element's loss."""
    return dy / op.cast(math.prod(x.shape)) if reduction == _MEAN else dy


@rule("smooth_l1_loss_backward.default")
@in_float32
def smooth_l1_loss_backward(op: Op, dy: Value, x: Value, target: Value, reduction: int, beta: Operand) -> Value:
    """PyTorch's decomposition gives 0 for a NaN."""
    error, beta, dy = op.cast(x) - op.cast(target), op.cast(beta), _per_element(op, dy, x, reduction)
    return (error <= -beta).where(-dy, (error >= beta).where(dy, dy * error / beta))


@rule("soft_margin_loss_backward.default")
def soft_margin_loss_backward(op: Op, dy: Value, x: Value, target: Value, reduction: int) -> Value:
    """PyTorch's decomposition loses the digits of a small gradient."""
    odds = (-op.cast(target) * x).op("exp")
    return -op.cast(target) * odds / (odds + 1) * _per_element(op, dy, x, reduction)


@rule("binary_cross_entropy")
def binary_cross_entropy(op: Op, p: Value, target: Value, weight: Value | None, reduction: int) -> Value:
    if p.shape != target.shape:
        raise Unsupported("its input and its target differ in shape")
    losses = p.op("binary_cross_entropy", target, _REDUCTIONS[_NONE])
    return _reduced(losses if weight is None else losses * weight, reduction)


@rule("binary_cross_entropy_backward")
def binary_cross_entropy_backward(op: Op, dy: Value, p: Value, *rest: Any) -> Value | None:
    return gradients(lambda p: binary_cross_entropy(op, p, *rest), [p], dy)[0]


@rule("binary_cross_entropy_with_logits")
def binary_cross_entropy_with_logits(
    op: Op, logits: Value, target: Value, weight: Value | None, of_positives: Value | None, reduction: int
) -> Value:
    if_true = (-logits).op("softplus")
    losses = target * (if_true if of_positives is None else if_true * of_positives) + (1 - target) * logits.op(
        "softplus"
    )
    return _reduced(losses if weight is None else losses * weight, reduction)
