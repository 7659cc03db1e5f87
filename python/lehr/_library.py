"""Finds liblehr, and declares the part of its C interface that Python calls."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_int64, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import torch  # noqa: F401 (loaded first, so that liblehr shares its OpenMP threads)

# A lehr_value and a lehr_size are structs of eight bytes, which are passed as integers are.
VALUE, SIZE = c_uint64, c_int64
MAX_RANK = 10


def _load() -> ctypes.CDLL:
    path = os.environ.get("LEHR_LIBRARY") or str(Path(__file__).with_name("_native") / "liblehr.so")
    try:
        return ctypes.CDLL(path)
    except OSError as error:
        raise ImportError(
            f"lehr cannot load its library: {error}; install the package with pip, "
            "or in a checkout run `make` and set LEHR_LIBRARY to build/liblehr.so"
        ) from None


lib = _load()


def declare(names: str, result: Any, *arguments: Any) -> None:
    """Gives one prototype to each of the functions, which are named without `lehr_`."""
    for name in names.split():
        function = getattr(lib, f"lehr_{name}")
        function.restype, function.argtypes = result, arguments


def array(kind: Any, items: Sequence[Any]) -> Any:
    return (kind * len(items))(*items)


class Ints(ctypes.Structure):
    """A lehr_ints or a lehr_shape."""

    _fields_ = (("count", c_int), ("at", POINTER(c_int64)))


def ints(items: Sequence[int]) -> Ints:
    return Ints(len(items), array(c_int64, items))


class StepCall(ctypes.Structure):
    _fields_ = (
        ("sizes", POINTER(c_int64)),
        ("arguments", POINTER(c_void_p)),
        ("results", POINTER(c_void_p)),
        ("memory", c_void_p),
    )


class EmbeddingOptions(ctypes.Structure):
    _fields_ = (("padding_idx", POINTER(c_int64)),)


def _conv_options(axes: int) -> Any:
    windows = [(name, c_int64 * axes) for name in ("stride", "padding", "dilation")]
    fields = [*windows, ("groups", c_int64), ("same_padding", c_bool)]
    return type(f"Conv{axes}dOptions", (ctypes.Structure,), {"_fields_": fields})


CONV_OPTIONS = {axes: _conv_options(axes) for axes in (1, 2, 3)}


class Pool2dOptions(ctypes.Structure):
    _fields_ = (
        *((name, c_int64 * 2) for name in ("kernel", "stride", "padding", "dilation")),
        ("ceil_mode", c_bool),
        ("exclude_padding", c_bool),
    )


class AttentionOptions(ctypes.Structure):
    _fields_ = (("mask", VALUE), ("is_causal", c_bool), ("scale", c_double), ("dropout", c_double))


class CrossEntropyOptions(ctypes.Structure):
    _fields_ = (
        ("label_smoothing", c_double),
        ("reduction", c_int),
        ("ignore_index", POINTER(c_int64)),
        ("weight", VALUE),
    )


LogWriter = ctypes.CFUNCTYPE(None, c_void_p, c_char_p)

# context.h
declare("context_create", c_void_p)
declare("context_destroy", None, c_void_p)
declare("take_status", c_int, c_void_p)
declare("failed", c_bool, c_void_p)
declare("error_message", c_char_p, c_void_p)
declare("set_log_writer", None, c_void_p, LogWriter, c_void_p)
declare("set_backend", None, c_void_p, c_int)
declare("manual_seed", None, c_void_p, c_uint64)
declare("graph_count", c_int64, c_void_p)

# tensor.h
declare("tensor_wrap", c_void_p, c_void_p, c_int, Ints, c_void_p)
declare("tensor_borrow", None, c_void_p, c_void_p)
declare("tensor_destroy", None, c_void_p)

# graph.h
declare("begin", c_void_p, c_void_p)
declare("input", VALUE, c_void_p, c_void_p)
declare("assign", None, c_void_p, c_void_p, VALUE)
declare("require", None, c_void_p, VALUE, VALUE, c_char_p, c_char_p)
declare("constant", VALUE, c_void_p, c_double)
declare("integer", VALUE, c_void_p, c_int64)
declare("dtype_of", c_int, c_void_p, VALUE)
declare("shape_of", Ints, c_void_p, VALUE)
declare("size_add size_sub size_mul size_div size_min size_max", SIZE, c_void_p, SIZE, SIZE)
declare("size_value", VALUE, c_void_p, SIZE)
declare("enter_line", None, c_void_p, c_char_p, c_int)
declare("leave_line", VALUE, c_void_p, VALUE)

# step.h
declare("step_size", SIZE, c_void_p, c_char_p, c_int64)
declare("step_argument", VALUE, c_void_p, c_int, Ints)
declare("step_result", None, c_void_p, VALUE)
declare("step_pause", None, c_void_p)
declare("step_release", None, c_void_p, c_int)
declare("keep", c_int, c_void_p, POINTER(c_void_p))
declare("step_destroy", None, c_void_p)
declare("step_run", c_int, c_void_p, c_int, POINTER(StepCall))
declare("step_memory_bytes", c_int64, c_void_p, POINTER(c_int64))
declare("step_reads", c_bool, c_void_p, c_int, c_int)
declare("step_explain", c_int, c_void_p, POINTER(StepCall), c_void_p, POINTER(c_void_p))


def _ops(names: str, *arguments: Any) -> None:
    declare(names, VALUE, c_void_p, *arguments)


# ops.h
_ops("neg abs exp log expm1 log1p sqrt rsqrt sin cos tanh erf sigmoid relu isfinite logical_not detach", VALUE)
_ops("silu gelu gelu_tanh softplus mish hardsigmoid hardswish real imag complex_abs", VALUE)
_ops("add sub mul div pow maximum minimum eq ne lt le gt ge logical_and logical_or complex matmul grad", VALUE, VALUE)
_ops("floor_divide", VALUE, VALUE)
_ops("where linear", VALUE, VALUE, VALUE)
_ops("cast unsqueeze cumsum softmax log_softmax", VALUE, c_int)
_ops("leaky_relu dropout", VALUE, c_double)
_ops("clamp", VALUE, c_double, c_double)
_ops("arange", SIZE, c_int)
_ops("rand", Ints, c_int)
_ops("reshape permute broadcast_to", VALUE, Ints)
_ops("narrow", VALUE, c_int, SIZE, SIZE)
_ops("pad", VALUE, c_int, SIZE, SIZE, c_double)
_ops("cat", POINTER(VALUE), c_int, c_int)
_ops("gather index_select", VALUE, c_int, VALUE)
_ops("scatter_add", VALUE, c_int, VALUE, VALUE)
_ops("embedding", VALUE, VALUE, POINTER(EmbeddingOptions))
_ops("sum mean amax amin", VALUE, Ints, c_bool)
_ops("var", VALUE, Ints, c_int, c_bool)
_ops("argmax", VALUE, c_int, c_bool)
_ops("conv1d", VALUE, VALUE, VALUE, POINTER(CONV_OPTIONS[1]))
_ops("conv2d", VALUE, VALUE, VALUE, POINTER(CONV_OPTIONS[2]))
_ops("conv3d", VALUE, VALUE, VALUE, POINTER(CONV_OPTIONS[3]))
_ops("max_pool2d avg_pool2d", VALUE, POINTER(Pool2dOptions))
_ops("adaptive_avg_pool2d adaptive_max_pool2d", VALUE, c_int64, c_int64)
_ops("attention", VALUE, VALUE, VALUE, POINTER(AttentionOptions))
_ops("attention_weights", VALUE, VALUE, POINTER(AttentionOptions))
_ops("standardize rms_normalize", VALUE, Ints, c_double)
_ops("mse_loss binary_cross_entropy binary_cross_entropy_with_logits", VALUE, VALUE, c_int)
_ops("cross_entropy", VALUE, VALUE, POINTER(CrossEntropyOptions))
