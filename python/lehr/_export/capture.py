"""Captures a model's forward function in one mode, as TrainStep would, and lists it."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import sympy
import torch
from torch import fx, nn

from lehr._context import Error, Unsupported, shared_context
from lehr._export.listing import Listing, Scope, Statement
from lehr._internals import compiling
from lehr._library import lib
from lehr._step.capture import Capture
from lehr._step.trace import Trace
from lehr._symbols import expression
from lehr._translate import example_of, translate
from lehr._values import Value

_RELATIONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}


@dataclass(frozen=True)
class Forward:
    statements: Sequence[Statement]
    input: int  # the codes of two values
    result: int
    input_sizes: Sequence[sympy.Expr]
    result_sizes: Sequence[sympy.Expr]
    longest: Mapping[sympy.Expr, int]  # of the dynamic sizes that have a limit


class _Captured(Exception):
    """Ends the call, before anything has run."""


def _stop(trace: Trace, inputs: Sequence[Any]) -> NoReturn:
    raise _Captured(trace, inputs)


def _sum_of_result(model: nn.Module, x: torch.Tensor) -> torch.Tensor:
    y = model(x)
    y = y["logits"] if isinstance(y, dict) and "logits" in y else y
    y = y if isinstance(y, torch.Tensor) else next(iter(y.values() if isinstance(y, dict) else y))
    return y.sum()


def _trace(model: nn.Module, x: torch.Tensor) -> tuple[Trace, Sequence[Any]]:
    try:
        Capture(_sum_of_result, dynamic=False, is_whole=True)(_stop, model, (x,), {})
    except _Captured as captured:
        return captured.args[0], captured.args[1]
    raise Unsupported("Dynamo is turned off")


def _result_of(graph: fx.Graph) -> fx.Node:
    node = graph.output_node().args[0][0]
    while node.target is not torch.ops.aten.sum.default:
        node = node.args[0]
    return node.args[0]


def _scope_of(node: fx.Node) -> Scope:
    stack = node.meta["nn_module_stack"].items()
    return tuple((key, getattr(kind, "__name__", None) or str(kind).rpartition(".")[2]) for key, (_, kind) in stack)


def _is_of_size_one(guard: sympy.Expr) -> bool:
    """PyTorch sets the sizes 0 and 1 apart for the sake of strides, which lehr's values do not have."""
    if isinstance(guard, sympy.Ne):
        return bool({guard.lhs, guard.rhs} & {0, 1})
    if isinstance(guard, sympy.Or):
        return any(map(_is_of_size_one, guard.args))
    is_bound = isinstance(guard, sympy.StrictLessThan | sympy.StrictGreaterThan)
    return (is_bound and guard.lts == 1) or (isinstance(guard, sympy.LessThan | sympy.GreaterThan) and guard.lts == 2)


def _condition(listing: Listing, guard: sympy.Expr) -> Value:
    if isinstance(guard, sympy.And | sympy.Or):
        name = "logical_and" if isinstance(guard, sympy.And) else "logical_or"
        return functools.reduce(functools.partial(listing.op, name), (_condition(listing, x) for x in guard.args))
    if isinstance(guard, sympy.Not):
        return ~_condition(listing, guard.args[0])
    if not guard.is_Relational:
        raise Unsupported(f"its code asks whether {guard}")
    return listing.op(_RELATIONS[guard.rel_op], *(listing.value(listing.evaluate(side)) for side in guard.args))


def _require_guards(listing: Listing, example: Any) -> None:
    """The model's code, or PyTorch's, has branched on sizes. The listing holds for those that go the same way."""
    sizes = [expression(size) for size in example.shape]
    symbols = [size for size in sizes if not size.is_Integer]
    if len({size for size in symbols if size.is_Symbol}) < len(symbols):
        raise Unsupported("the sizes of its input depend on each other")
    env, names = example.fake_mode.shape_env, {x: sympy.Symbol(f"size({sizes.index(x)})") for x in symbols}
    listing.scope = (("guards", "SizeChecks"),)
    for guard in dict.fromkeys(env.replace(guard.expr) for guard in env.guards):
        if guard.free_symbols and not _is_of_size_one(guard):
            ok = _condition(listing, guard)
            what = f"the model was exported for inputs with {guard.xreplace(names)}"
            listing.require(ok, ok, what, "export it again from an input of these sizes")
    listing.scope = ()


def _list(listing: Listing, names: Mapping[int, str], x: torch.Tensor, trace: Trace, inputs: Sequence[Any]) -> Forward:
    position = next((i for i, given in enumerate(inputs) if given is x), None)
    if position is None:
        raise Unsupported("its result does not depend on its input")
    if not all(id(inputs[i]) in names or i == position for i in trace.written):
        raise Unsupported("it writes to a tensor that is not in its state_dict")
    example = trace.examples[position]
    argument = listing.placeholder(example)
    _require_guards(listing, example)

    def value_of(given: Any) -> Value | None:
        if given is x or not isinstance(given, torch.Tensor):
            return argument if given is x else None
        return listing.state(names[id(given)], given) if id(given) in names else listing.constant(given)

    def enter(node: fx.Node) -> None:
        """A gradient's formula has no scope, and stays in that of its op."""
        if "nn_module_stack" in node.meta:
            listing.scope = _scope_of(node)[1:]

    values, graph = [value_of(given) for given in inputs], trace.module.graph
    y, outputs = _result_of(graph), graph.output_node().args[0]
    graph.output_node().args = ([y, *outputs[len(outputs) - len(trace.written) :]],)
    result, *contents = translate(listing, trace.module, values, enter)
    if not any(statement.code == result.code for statement in listing.statements):
        raise Unsupported("it computes nothing")
    for i, new in zip(trace.written, contents):
        if (old := values[i]) is not None and i != position:
            listing.assign_state(names[id(inputs[i])], old, new)
    input_sizes, result_sizes = ([expression(size) for size in tensor.shape] for tensor in (example, example_of(y)))
    ranges = example.fake_mode.shape_env.var_to_range
    longest = {
        s: int(ranges[s].upper) for s in input_sizes if s in ranges and isinstance(ranges[s].upper, sympy.Integer)
    }
    return Forward(listing.finish(argument, result), argument.code, result.code, input_sizes, result_sizes, longest)


def _capture(model: nn.Module, x: torch.Tensor, axes: Sequence[int], constants: list[torch.Tensor]) -> Forward:
    x = x.clone(memory_format=torch.contiguous_format)
    torch._dynamo.maybe_mark_dynamic(x, list(axes))
    trace, inputs = _trace(model, x)
    names = {id(tensor): name for name, tensor in reversed(model.state_dict(keep_vars=True).items())}
    with compiling(), shared_context.entered():
        try:
            return _list(Listing(shared_context, constants), names, x, trace, inputs)
        except Error as error:
            raise Unsupported(f"lehr refuses it ({error})") from None
        finally:
            lib.lehr_take_status(shared_context.pointer)


def capture(model: nn.Module, x: torch.Tensor, axes: Sequence[int], constants: list[torch.Tensor]) -> Forward:
    """With as many of the axes dynamic as the model allows: all, the first two, the first, or none."""
    *wider, fewest = dict.fromkeys(tuple(axes[:count]) for count in (len(axes), 2, 1, 0))
    for chosen in wider:
        kept = len(constants)
        try:
            return _capture(model, x, chosen, constants)
        except Unsupported:
            del constants[kept:]
    return _capture(model, x, fewest, constants)
