"""Matrix products and convolution."""

from __future__ import annotations

from collections.abc import Sequence

from lehr._context import Unsupported
from lehr._library import lib
from lehr._rules.registry import Op, gradients, rule
from lehr._values import Operand, Value


@rule("mm.default bmm.default mv dot vdot matmul")
def matmul(op: Op, a: Value, b: Value) -> Value:
    if not a.dtype.is_floating_point:
        raise Unsupported("lehr multiplies matrices of floats only")
    return a.op("matmul", b)


def _plus_term(op: Op, y: Value, term: Value, beta: Operand) -> Value:
    """With a beta of 0 the term may hold anything, such as what `torch.empty` leaves."""
    if not isinstance(beta, int | float):
        term = op.cast(beta).ne(0).where(term, op.cast(0))
    return y if beta == 0 else y + (term if beta == 1 else term * op.cast(beta))


@rule("addmm.default baddbmm.default addbmm addmv")
def add_product(op: Op, term: Value, a: Value, b: Value, beta: Operand, alpha: Operand) -> Value:
    y = matmul(op, a, b)
    y = y.reduce("sum", [0]) if y.rank > len(op.shape) else y
    y = y if alpha == 1 else y * op.cast(alpha)
    return _plus_term(op, y, term, beta)


@rule("addr.default")
def add_outer_product(op: Op, term: Value, a: Value, b: Value, beta: Operand, alpha: Operand) -> Value:
    y = (op.cast(alpha) * op.cast(a)).unsqueeze(1) * op.cast(b)
    return _plus_term(op, y, op.cast(term), beta)


@rule("linear")
def linear(op: Op, x: Value, weight: Value, bias: Value | None) -> Value:
    if weight.rank == 2 and x.dtype.is_floating_point and (bias is None or bias.shape == weight.shape[:1]):
        return x.op("linear", weight, bias)
    y = matmul(op, x, weight.permute(range(weight.rank)[::-1]))
    return y if bias is None else y + bias


@rule("transformers.grouped_mm_fallback _grouped_mm")
def grouped_matmul(
    op: Op, a: Value, b: Value, ends: Value | None, bias: Value | None = None, _: object = None
) -> Value:
    """A mixture of experts. Of two matrices, the groups divide the sum, as in the gradient of the experts' weights."""
    if ends is None or bias is not None or a.rank != 2:
        raise Unsupported("lehr has it only for groups of the first matrix's rows or columns")
    if b.rank == 3:
        return a.op("grouped_matmul", b, ends)
    weights = op.graph.full(op.shape, 0, a.dtype).op("detach")
    return op.graph.op("grad", (a.permute([1, 0]).op("grouped_matmul", weights, ends) * b).sum(), weights)


@rule("transformers.grouped_mm_fallback_backward")
def grouped_matmul_backward(op: Op, x: Value, weights: Value, ends: Value, dy: Value) -> list[Value | None]:
    return gradients(lambda x, weights: x.op("grouped_matmul", weights, ends), [x, weights], dy)


def per_axis(numbers: Sequence[int], count: int) -> tuple[int, ...]:
    """One number may stand for all axes."""
    return tuple(int(number) for number in numbers) * (count // len(numbers))


def _convolve(x: Value, weight: Value, bias: Value | None, windows: Sequence[Sequence[int]], groups: int) -> Value:
    """`windows` has the strides, the paddings and the dilations."""
    count = x.rank - 2
    if not x.dtype.is_floating_point:
        raise Unsupported("lehr convolves floats only")
    numbers = (per_axis(part, count) if count > 1 else int(part[0]) for part in windows)
    fields = dict(zip(("stride", "padding", "dilation"), numbers))
    options = getattr(lib, f"lehr_conv{count}d_options")(**fields, groups=int(groups))
    return x.op(f"conv{count}d", weight, bias, options)


@rule("convolution")
def convolution(
    op: Op,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    is_transposed: bool,
    _: Sequence[int],
    groups: int,
) -> Value:
    windows = (stride, padding, dilation)
    if not is_transposed:
        return _convolve(x, weight, bias, windows, groups)
    # It is the gradient of a convolution's input, which has to stay differentiable.
    image = op.graph.full(op.shape, 0, op.dtype).op("detach")
    y = _fit_windows(_convolve(image, weight, None, windows, groups), x)
    y = op.graph.op("grad", (y * x).sum(), image)
    return y if bias is None else y + bias.reshape([*bias.shape, *[1] * (x.rank - 2)])


def _fit_windows(y: Value, like: Value) -> Value:
    """An output padding as large as the stride leaves room for more windows than there are."""
    for axis in range(2, y.rank):
        y = y.narrow(axis, 0, like.shape[axis])
    return y


@rule("convolution_backward")
def convolution_backward(
    op: Op,
    dy: Value,
    x: Value,
    weight: Value,
    _: object,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    is_transposed: bool,
    __: Sequence[int],
    groups: int,
    wanted: Sequence[bool],
) -> list[Value | None]:
    def convolve(x: Value, weight: Value) -> Value:
        return _convolve(x, weight, None, (stride, padding, dilation), groups)

    of_bias = dy.reduce("sum", [0, *range(2, dy.rank)]) if wanted[2] else None
    if not is_transposed:
        return [*gradients(convolve, [x, weight], dy, wanted), of_bias]
    of_weight = gradients(lambda weight: _fit_windows(convolve(dy, weight), x), [weight], x, wanted[1:])
    return [_fit_windows(convolve(dy, weight), x), *of_weight, of_bias]
