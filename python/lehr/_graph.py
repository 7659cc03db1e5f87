"""Records a step, to be kept and run many times."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import sympy
import torch

from lehr._context import Context, Unsupported, shared_context
from lehr._layout import dense_layout, layout_of
from lehr._library import array, lib
from lehr._replay import Signature, Step
from lehr._symbols import expression, symbol_hints
from lehr._tensors import HALVES, PART_DTYPES, Tensor, check_device, check_tensor, dtype_code
from lehr._values import Dynamic, Operand, Shape, Size, Value, c_shape, size_code, size_of_code

# By the names of sympy's and PyTorch's functions.
_SIZE_FUNCTIONS = {"Add": "add", "Mul": "mul", "Min": "min", "Max": "max", "FloorDiv": "div", "CleanDiv": "div"}
_NUMBER_FUNCTIONS = {
    "Add": "add",
    "Mul": "mul",
    "Min": "minimum",
    "Max": "maximum",
    "IntTrueDiv": "div",
    "FloatTrueDiv": "div",
    "Pow": "pow",
    "FloatPow": "pow",
}


def _c_argument(argument: Any) -> Any:
    return argument.code if isinstance(argument, Value | Dynamic) else 0 if argument is None else argument


class Graph:
    """A recording. As in C its errors are sticky: `context.check()` raises the first, and ends the recording."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.signature = Signature()
        lib.lehr_set_tf32(context.pointer, self.signature.tf32)
        self.pointer: int = lib.lehr_begin(context.pointer)
        self.numbers: dict[sympy.Symbol, Value] = {}  # what item() has read
        self._sizes: dict[sympy.Expr, Size] = {}

    def op(self, name: str, *arguments: Any) -> Value:
        """Records lehr_NAME(g, ...). None stands for LEHR_NO_VALUE."""
        return Value(self, getattr(lib, f"lehr_{name}")(self.pointer, *map(_c_argument, arguments)))

    @contextlib.contextmanager
    def line(self, file: str | None, number: int) -> Iterator[None]:
        """Has errors and reports point there for what is recorded within."""
        name = file.encode(errors="replace") if file else None
        lib.lehr_enter_line(self.pointer, self.signature.names.setdefault(name, name), number)
        try:
            yield
        finally:
            lib.lehr_leave_line(self.pointer, 0)

    # Sizes

    def combine(self, name: str, a: Size, b: Size) -> Size:
        """By add, sub, mul, div, min or max."""
        if isinstance(a, Value) or isinstance(b, Value):
            raise Unsupported("a size depends on the data")
        return size_of_code(self, getattr(lib, f"lehr_size_{name}")(self.pointer, size_code(a), size_code(b)))

    def _declare_symbols(self, number: Any) -> None:
        for symbol, example in symbol_hints(number).items():
            if symbol not in self._sizes and example >= 0:
                code = lib.lehr_step_size(self.pointer, str(symbol).encode(), example)
                self._sizes[symbol] = size_of_code(self, code)
                self.signature.symbols[symbol] = example

    def size(self, number: int | torch.SymInt) -> Size:
        self._declare_symbols(number)
        return number if isinstance(number, int) else self._size(expression(number))

    def _size(self, expr: sympy.Expr) -> Size:
        if expr not in self._sizes:
            self._sizes[expr] = self._new_size(expr)
        return self._sizes[expr]

    def _new_size(self, expr: sympy.Expr) -> Size:
        kind = type(expr).__name__
        if expr.is_Integer:
            return int(expr)
        if expr.is_Symbol:
            raise Unsupported("a size depends on the data")
        parts = [self._size(part) for part in expr.args]
        if kind in _SIZE_FUNCTIONS:
            return functools.reduce(functools.partial(self.combine, _SIZE_FUNCTIONS[kind]), parts)
        if kind in ("Mod", "PythonMod"):
            return parts[0] - parts[0] // parts[1] * parts[1]
        if kind in ("Pow", "PowByNatural") and isinstance(parts[1], int) and parts[1] > 0:
            return functools.reduce(functools.partial(self.combine, "mul"), parts[:1] * parts[1])
        raise Unsupported(f"lehr cannot compute sizes with {kind}", is_general=True)

    def shape_of(self, example: torch.Tensor) -> tuple[Size, ...]:
        """The shape of the example's value."""
        return (*map(self.size, example.shape), *[2] * example.is_complex())

    # Numbers

    def number(self, number: torch.SymInt | torch.SymFloat | torch.SymBool) -> Operand:
        """A size if it is one, and otherwise a scalar."""
        self._declare_symbols(number)
        return self.evaluate(expression(number))

    def evaluate(self, expr: sympy.Expr) -> Operand:
        if expr in (sympy.true, sympy.false):
            return bool(expr)
        if expr.is_Number and not expr.is_Integer:
            return float(expr)
        if expr in self.numbers:
            return self.numbers[expr]
        with contextlib.suppress(Unsupported):
            return self._size(expr)
        kind = type(expr).__name__
        if kind not in (*_NUMBER_FUNCTIONS, "ToFloat", "OpaqueUnaryFn_sqrt"):
            if expr.is_Symbol:
                raise Unsupported("a number is negative, or depends on the data")
            raise Unsupported(f"lehr cannot compute with {kind}")
        parts = [
            self.value(self.evaluate(part), torch.int64 if expr.is_integer else torch.float64) for part in expr.args
        ]
        if kind in _NUMBER_FUNCTIONS:
            return functools.reduce(functools.partial(self.op, _NUMBER_FUNCTIONS[kind]), parts)
        return parts[0] if kind == "ToFloat" else parts[0].op("sqrt")

    def value(self, x: Operand, dtype: torch.dtype | None = None) -> Value:
        """With no dtype, a number takes on that of the array that it meets.

        In place of 16 bits a scalar gets float32, as in PyTorch's kernels. It still leaves an array's dtype as it is.
        """
        if isinstance(x, complex):
            raise Unsupported("lehr lacks complex constants")
        if not isinstance(x, Value):
            name = "size_value" if isinstance(x, Dynamic) else "integer" if isinstance(x, int) else "constant"
            x = self.op(name, x)
        if dtype is None:
            return x
        return x.to(torch.float32 if dtype in HALVES and x.dtype != dtype and not x.rank else dtype)

    # New arrays

    def full(self, shape: Shape, fill: Operand, dtype: torch.dtype) -> Value:
        return self.value(fill).to(dtype).expand(shape)

    def arange(self, count: Size, dtype: torch.dtype = torch.int64) -> Value:
        return self.op("arange", count, dtype_code(dtype))

    def cat(self, parts: Sequence[Value], axis: int) -> Value:
        return self.op("cat", array(lib.lehr_value, [part.code for part in parts]), len(parts), axis)

    def require(self, ok: Value, subject: Value, what: str, remedy: str) -> None:
        lib.lehr_require(self.pointer, ok.code, subject.code, what.encode(), remedy.encode())

    def gradients(self, y: Value, dy: Value, inputs: Sequence[Value]) -> list[Value]:
        """Of the inputs of y, given its own. Detach them before computing y, or gradients flow on through them."""
        loss = (y * dy.op("detach")).sum()
        return [self.op("grad", loss, x) for x in inputs]

    # Ties to the world

    def input(self, tensor: Tensor) -> Value:
        """What the tensor holds when the step runs."""
        self.signature.tensors.append(tensor)
        return self.op("input", tensor.pointer)

    def assign(self, tensor: Tensor, value: Value) -> None:
        self.signature.tensors.append(tensor)
        lib.lehr_assign(self.pointer, tensor.pointer, value.code)

    def argument(self, example: torch.Tensor) -> Value:
        """A tensor that each run gives. The example may be fake, and its sizes symbolic."""
        check_tensor(example)
        check_device(example, self.context)
        shape = self.shape_of(example)
        for stride in example.stride():
            self._declare_symbols(stride)
        layout, pair = layout_of(example), shape[example.dim() :]
        extents = [self._size(extent) for extent in layout.extents]
        dtype = dtype_code(PART_DTYPES.get(example.dtype, example.dtype))
        has_gaps = extents[-1] != 1
        declare = "step_argument_on_device" if self.context.is_on_gpu(example) else "step_argument"
        x = self.op(declare, dtype, c_shape([*extents[: len(layout.order) + has_gaps], *pair]))
        self.signature.arguments.append(layout)
        for i, axis in enumerate(layout.order):
            x = x.narrow(i, 0, shape[axis])
        x = x.select(len(layout.order), 0) if has_gaps else x
        stored = [*layout.order, *range(example.dim(), len(shape))]
        x = x.unpermute(stored)
        return x.reshape([size if axis in stored else 1 for axis, size in enumerate(shape)]).expand(shape)

    def result(self, value: Value, example: torch.Tensor) -> None:
        """Has each run of this stage give the value as a new tensor, with its axes in the example's order."""
        for stride in example.stride():
            self._declare_symbols(stride)
        layout, shape = dense_layout(example), self.shape_of(example)
        stored = [*layout.order, *range(example.dim(), len(shape))]
        value = value.expand(shape).permute([*(axis for axis in range(len(shape)) if axis not in stored), *stored])
        declare = lib.lehr_step_result_on_device if self.context.is_on_gpu(example) else lib.lehr_step_result
        declare(self.pointer, value.code)
        self.signature.results[-1].append(layout)

    def pause(self) -> None:
        """Ends a stage."""
        lib.lehr_step_pause(self.pointer)
        self.signature.results.append([])

    def release(self, argument: int) -> None:
        """Lets the caller change the argument once the current stage has run."""
        lib.lehr_step_release(self.pointer, argument)

    def keep(self) -> Step:
        """Ends the recording, and compiles it."""
        pointer = ctypes.c_void_p()
        self.context.check(lib.lehr_keep(self.pointer, ctypes.byref(pointer)))
        return Step(self.context, pointer, self.signature)


@contextlib.contextmanager
def record(context: Context = shared_context) -> Iterator[Graph]:
    with context.entered():
        try:
            yield Graph(context)
        finally:
            lib.lehr_take_status(context.pointer)  # an abandoned recording must not fail the next
