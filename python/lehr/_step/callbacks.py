"""Has PyTorch compute an op that lehr lacks in the middle of a whole step's program, as a custom op.

A custom op has one dense result and cannot fail. So the op's results are joined in a vector, whose last element says
whether the call has succeeded. If it has not, the step is refused, and the caller raises the op's own exception.

The op may be ATen's or a user's. Less is taken on trust from a user's: it gets copies, which it may keep, and its
results are compared with those of its fake kernel.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import torch

from lehr._autocast import autocast_off
from lehr._context import Unsupported
from lehr._graph import Graph
from lehr._internals import tree_leaves, tree_map
from lehr._layout import outermost_first
from lehr._library import array, lib
from lehr._stages import Fallback
from lehr._step.gradients import TESTED_OPS, reads_seed
from lehr._symbols import SYMBOLIC
from lehr._tensors import DTYPES, PART_DTYPES, dtype_code
from lehr._translate import OpCall, is_custom, op_name, tensors_in, where_of
from lehr._values import Dynamic, Size, Value, size_code

_UNFIT_TAGS = {
    torch.Tag.nondeterministic_seeded,  # lehr may drop, merge or reorder calls
    torch.Tag.dynamic_output_shape,
    torch.Tag.data_dependent_output,
}
_SETTINGS = (str, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format)
_PLAIN_ARGUMENTS = (torch.Tensor, *SYMBOLIC, int, float, complex, *_SETTINGS)
_CALLBACK_TYPES = dict(lib.lehr_custom_op._fields_)


def _tensor_at(given: Any) -> torch.Tensor:
    """Shares the memory of a lehr_custom_array."""
    dtype, shape = DTYPES[given.dtype], given.shape.at[: given.shape.count]
    if not given.count:
        return torch.empty(shape, dtype=dtype, device="cpu")
    memory = (ctypes.c_char * (given.count * dtype.itemsize)).from_address(given.data)
    return torch.frombuffer(memory, dtype=dtype).view(shape)


def _real_dtype(example: torch.Tensor) -> torch.dtype:
    return PART_DTYPES.get(example.dtype, example.dtype)


class _Operand:
    """Stands among the arguments for a tensor, or for a number that changes from run to run."""

    def __init__(self, position: int, example: Any, is_copied: bool) -> None:
        self._position = position
        self._is_number = not isinstance(example, torch.Tensor)
        self._is_complex = not self._is_number and example.is_complex()
        self._order = outermost_first(example, range(example.dim())) if is_copied and not self._is_number else None

    def read(self, operands: Any) -> Any:
        x = _tensor_at(operands[self._position])
        if self._is_complex:
            x = torch.view_as_complex(x.clone())  # a slice of lehr's may start at an odd element
        if self._order is not None:
            return torch.empty_permuted(x.shape, self._order, dtype=x.dtype, device="cpu").copy_(x)
        return x.item() if self._is_number else x


class Callback:
    """One call of an op, for as long as its program lives."""

    def __init__(self, call: OpCall, arguments: Any, errors: list[BaseException]) -> None:
        """All of a program's callbacks share the list. After an error they do nothing, as their operands are void."""
        self._target, self._arguments, self._errors = call.target, arguments, errors
        self._is_given = [isinstance(example, torch.Tensor) for example in tree_leaves(call.result)]
        self._kinds = [(_real_dtype(y), y.dim() + y.is_complex()) for y in tensors_in(call.result)]
        self.fallback = Fallback(op_name(call.target), "lehr lacks it", where_of(call.node), is_general=False)
        self.function = _CALLBACK_TYPES["compute"](self._compute)

    def _results(self, operands: Any) -> list[torch.Tensor]:
        args, kwargs = torch.fx.node.map_aggregate(
            self._arguments, lambda x: x.read(operands) if isinstance(x, _Operand) else x
        )
        with torch.no_grad(), autocast_off():
            found = tree_leaves(self._target(*args, **kwargs))
        results = (y for y, is_given in zip(found, self._is_given, strict=True) if is_given)
        return [torch.view_as_real(y.resolve_conj()) if y.is_complex() else y for y in results]

    def _check(self, results: Sequence[torch.Tensor], sizes: torch.Tensor) -> None:
        shapes = sizes[1:].split([rank for _, rank in self._kinds])
        for y, (dtype, _), shape in zip(results, self._kinds, shapes):
            if (y.dtype, list(y.shape)) != (dtype, shape.tolist()):
                raise RuntimeError(
                    f"{self.fallback.op} gave {y.dtype} {list(y.shape)}, and its fake kernel {dtype} {shape.tolist()}; "
                    "make them agree"
                )

    def _write(self, operands: Any, joined: torch.Tensor) -> None:
        results = self._results(operands)
        if is_custom(self._target):
            self._check(results, _tensor_at(operands[0]))
        *parts, success = joined.split([*(y.numel() for y in results), 1])
        for part, y in zip(parts, results):
            part.view(y.shape).copy_(y)
        success.fill_(1)

    def _compute(self, operands: Any, _: int, out: Any, __: int) -> None:
        joined = _tensor_at(out[0])
        try:
            if not self._errors:
                self._write(operands, joined)
        except BaseException as error:  # ctypes would print it, and go on
            self._errors.append(error)
        if self._errors:
            joined.fill_(math.nan if joined.is_floating_point() else 0)


def _fits_custom(call: OpCall) -> bool:
    if call.target is not call.node.target:  # a primitive within a decomposition, whose name the user would not know
        return False
    dtypes = {example.dtype for example in tensors_in(call.result)}
    loses_digits = torch.int64 in dtypes and len(dtypes) > 1  # they would be joined as float64
    return not loses_digits and all(isinstance(x, _PLAIN_ARGUMENTS) for x in tree_leaves((call.args, call.kwargs)))


def _sizes_of(graph: Graph, examples: Sequence[torch.Tensor]) -> Value:
    """After a 0, since scalars have none."""
    sizes = [0, *(size for example in examples for size in graph.shape_of(example))]
    return graph.cat([graph.full([1], size, torch.int64) for size in sizes], 0)


def _can_be_called_back(call: OpCall) -> bool:
    target = call.target
    if target.is_view or _UNFIT_TAGS.intersection(target.tags):
        return False
    if is_custom(target) and not _fits_custom(call):
        return False
    if not all(y is None or isinstance(y, torch.Tensor) for y in tree_leaves(call.result)):
        return False
    is_idle_check = not tensors_in(call.result) and reads_seed(call.node)  # nothing would make it run
    return not is_idle_check and op_name(call.node.target) not in TESTED_OPS  # lehr would have to differentiate those


def _record_vector(
    graph: Graph, callback: Callback, operands: Sequence[Value], dtype: torch.dtype, size: Size
) -> Value:
    def shape(_: int, __: Any, ___: int, out: Any, ____: int) -> None:
        out[0].dtype, out[0].rank, out[0].size[0] = code, 1, size_code(size)

    code = dtype_code(dtype)
    op = lib.lehr_custom_op(
        name=callback.fallback.op.encode(),
        compute=callback.function,
        shape=_CALLBACK_TYPES["shape"](shape),
    )
    graph.signature.callbacks.append(callback)
    return graph.op("custom", op, array(lib.lehr_value, [x.code for x in operands]), len(operands))


def record_callback(graph: Graph, call: OpCall) -> Any:
    """The op's results, which have no gradient. Raises Unsupported."""
    if graph.context.gpu or not _can_be_called_back(call):  # a GPU's operands would travel to the host and back
        raise Unsupported("lehr lacks it")
    examples = tensors_in(call.result)
    operands = [_sizes_of(graph, examples)] if is_custom(call.target) else []

    def stand_in(example: Any) -> Any:
        x = call.value_of(example)
        if not isinstance(x, Value | Dynamic):
            return x
        operands.append(
            graph.value(x).to(_real_dtype(example)) if isinstance(example, torch.Tensor) else graph.value(x)
        )
        return _Operand(len(operands) - 1, example, is_copied=is_custom(call.target))

    callback = Callback(call, tree_map(stand_in, (call.args, call.kwargs)), graph.signature.errors)
    dtypes = {_real_dtype(example) for example in examples}
    dtype = dtypes.pop() if len(dtypes) == 1 else torch.float64  # which also holds any index
    counts = [math.prod(graph.shape_of(example)) for example in examples]
    joined = _record_vector(graph, callback, operands, dtype, sum(counts) + 1)
    # A check would run a formula on its seed, which only stands for a gradient. There the NaNs refuse the step.
    if not reads_seed(call.node):
        success = joined.select(0, sum(counts))
        graph.require(success.eq(1), success, f"{callback.fallback.op} has failed", "check its operands")
    parts = (joined.narrow(0, sum(counts[:i]), count) for i, count in enumerate(counts))
    return tree_map(lambda y: None if y is None else next(parts).reshape(graph.shape_of(y)), call.result)
