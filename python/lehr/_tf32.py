"""Which products of float32 a GPU may compute in TF32, by PyTorch's own settings."""

from __future__ import annotations

import torch

from lehr._library import lib

_STRICTEST_FIRST = (lib.LEHR_TF32_NEVER, lib.LEHR_TF32_CONVOLUTIONS, lib.LEHR_TF32_ALWAYS)


def allowed_tf32() -> int:
    """The lehr_tf32 that goes furthest within them."""
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    if hasattr(cudnn, "conv"):  # since PyTorch 2.9, where reading allow_tf32 can raise
        in_matmul, in_cudnn = matmul.fp32_precision == "tf32", cudnn.conv.fp32_precision == "tf32"
    else:
        in_matmul, in_cudnn = matmul.allow_tf32, cudnn.allow_tf32
    if not (in_cudnn if cudnn.enabled else in_matmul):
        return lib.LEHR_TF32_NEVER
    return lib.LEHR_TF32_ALWAYS if in_matmul else lib.LEHR_TF32_CONVOLUTIONS


def is_allowed(tf32: int) -> bool:
    return _STRICTEST_FIRST.index(tf32) <= _STRICTEST_FIRST.index(allowed_tf32())
