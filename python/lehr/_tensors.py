"""PyTorch's tensors as lehr sees them."""

from __future__ import annotations

import weakref

import torch

from lehr._context import Context, Unsupported, shared_context
from lehr._library import ints, lib

DTYPES = {
    lib.LEHR_F32: torch.float32,
    lib.LEHR_F64: torch.float64,
    lib.LEHR_I64: torch.int64,
    lib.LEHR_I32: torch.int32,
    lib.LEHR_U8: torch.uint8,
    lib.LEHR_BOOL: torch.bool,
    lib.LEHR_BF16: torch.bfloat16,
    lib.LEHR_F16: torch.float16,
}
HALVES = (torch.bfloat16, torch.float16)
_CODES = {dtype: code for code, dtype in DTYPES.items()}
_MAX_RANK = lib.LEHR_FRONT_END_MAX_RANK
# A complex number is a pair of these along one more axis.
PART_DTYPES = {torch.complex64: torch.float32, torch.complex128: torch.float64}


def dtype_code(dtype: torch.dtype) -> int:
    if dtype not in _CODES:
        raise Unsupported(f"lehr lacks {dtype}", is_general=True)
    return _CODES[dtype]


def check_tensor(tensor: torch.Tensor) -> None:
    """That lehr has values of this kind. The tensor may be fake."""
    if tensor.device.type not in ("cpu", "cuda"):
        raise Unsupported(f"lehr lacks the device {tensor.device.type}", is_general=True)
    if tensor.layout != torch.strided or tensor.is_nested:
        raise Unsupported("lehr lacks sparse and nested tensors", is_general=True)
    dtype_code(PART_DTYPES.get(tensor.dtype, tensor.dtype))
    if tensor.dim() + tensor.is_complex() > _MAX_RANK:
        raise Unsupported(f"lehr takes at most {_MAX_RANK} axes")


def check_device(tensor: torch.Tensor, context: Context) -> None:
    """That the context's steps can reach it. On a GPU they take the host's tensors too."""
    if not tensor.is_cpu and tensor.device != context.device:
        raise Unsupported(f"it is on {tensor.device}, and lehr's program on {context.device}", is_general=True)


def lend(source: torch.Tensor, context: Context, pointer: int) -> None:
    """Has a lehr_tensor use the source's memory."""
    borrow = lib.lehr_tensor_borrow_on_device if context.is_on_gpu(source) else lib.lehr_tensor_borrow
    borrow(pointer, context.address(source))


def _destroy(context: Context, pointer: int) -> None:
    with context.lock:
        lib.lehr_tensor_destroy(pointer)


class Tensor:
    """A lehr_tensor that shares the memory of a contiguous torch tensor, and keeps that alive."""

    def __init__(self, source: torch.Tensor, context: Context = shared_context) -> None:
        self.context, self.source = context, source.detach()
        self._check(source)
        with context.lock:
            self.pointer: int = lib.lehr_tensor_wrap(
                context.pointer, dtype_code(source.dtype), ints(source.shape), source.data_ptr()
            )
            lend(source, context, self.pointer)
            context.check()
        weakref.finalize(self, _destroy, context, self.pointer).atexit = False

    def _check(self, source: torch.Tensor) -> None:
        check_tensor(source)
        check_device(source, self.context)
        if not source.is_contiguous() or source.is_neg():
            raise Unsupported("a tensor that lehr is to share is not contiguous")

    def borrow(self, source: torch.Tensor) -> None:
        """Shares another tensor's memory from now on."""
        self._check(source)
        if (source.dtype, source.shape) != (self.source.dtype, self.source.shape):
            raise Unsupported("a tensor that lehr shares has changed its shape or dtype")
        with self.context.lock:
            lend(source, self.context, self.pointer)
            self.context.check()
        self.source = source.detach()
