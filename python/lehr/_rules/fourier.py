"""Fourier transforms. PyTorch makes torch.fft, stft and istft of three ops."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from lehr._library import lib
from lehr._rules.registry import Op, rule
from lehr._values import Size, Value

# ATen says what to divide by: 1, the root of the length, or the length. lehr has the norm that does so.
_FORWARD_NORMS = (lib.LEHR_FFT_BACKWARD, lib.LEHR_FFT_ORTHO, lib.LEHR_FFT_FORWARD)
_INVERSE_NORMS = _FORWARD_NORMS[::-1]


@rule("_fft_c2c", on_complex=True)
def complex_to_complex(op: Op, z: Value, dims: Sequence[int], divisor: int, is_forward: bool) -> Value:
    for dim in dims:
        z = z.op("fft", dim, _FORWARD_NORMS[divisor]) if is_forward else z.op("ifft", dim, _INVERSE_NORMS[divisor])
    return z


@rule("_fft_r2c", on_complex=True)
def real_to_complex(op: Op, x: Value, dims: Sequence[int], divisor: int, is_one_sided: bool) -> Value:
    if not is_one_sided:
        return complex_to_complex(op, x.op("complex", op.graph.value(0).to(x.dtype)), dims, divisor, True)
    return complex_to_complex(op, x.op("rfft", dims[-1], _FORWARD_NORMS[divisor]), dims[:-1], divisor, True)


@rule("_fft_c2r", on_complex=True)
def complex_to_real(op: Op, z: Value, dims: Sequence[int], divisor: int, length: Size) -> Value:
    return complex_to_complex(op, z, dims[:-1], divisor, False).op("irfft", length, dims[-1], _INVERSE_NORMS[divisor])


@rule("hamming_window")
def hamming_window(op: Op, length: Size, is_periodic: bool = True, alpha: float = 0.54, beta: float = 0.46) -> Value:
    period = op.graph.value(length if is_periodic else length - 1, torch.float64)
    window = alpha - (op.graph.arange(length, torch.float64) * (2 * math.pi) / period).op("cos") * beta
    return op.graph.value(length).eq(1).where(1, window)


@rule("hann_window")
def hann_window(op: Op, length: Size, is_periodic: bool = True) -> Value:
    return hamming_window(op, length, is_periodic, 0.5, 0.5)
