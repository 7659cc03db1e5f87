"""Translates fx graphs of ATen ops into a recording."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import logging
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import fx

from lehr._autocast import autocast_off
from lehr._context import Error, Unsupported
from lehr._graph import Graph
from lehr._internals import TorchDispatchMode, disable_current_modes, enable_python_dispatcher, tree_leaves, tree_map
from lehr._layout import is_plain_memory
from lehr._rules import Op, decomposition_for, rule_for
from lehr._symbols import SYMBOLIC, expression, follows_from_inputs, hint
from lehr._tensors import PART_DTYPES, Tensor, check_device, check_tensor
from lehr._values import Value

# What a result's example says already.
_IMPLIED_ARGUMENTS = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}
# What a GPU's attention hands on to its backward op. The rule for that gets None for each.
_KERNELS_OWN_ARGUMENTS = {"logsumexp", "cum_seq_q", "cum_seq_k", "philox_seed", "philox_offset"}
_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_TORCH_FOLDER = str(Path(torch.__file__).parent)
_DEEPEST_DECOMPOSITION = 16
_LARGEST_CPU_OP = 1 << 16  # elements, of one that a program on a GPU takes along

aten = torch.ops.aten


def captured_example(argument: Any) -> Any:
    """Of a node in Dynamo's own graph. Any other argument is its own example."""
    return argument.meta.get("example_value") if isinstance(argument, fx.Node) else argument


def example_of(node: fx.Node) -> Any:
    if "val" not in node.meta and node.op == "get_attr" and node.graph.owning_module:  # as in PyTorch 2.7
        return functools.reduce(getattr, str(node.target).split("."), node.graph.owning_module)
    return node.meta.get("val")


def op_name(target: Any) -> str:
    """Such as "aten.sort"."""
    return str(getattr(target, "overloadpacket", None) or getattr(target, "__name__", target))


def is_custom(target: torch._ops.OpOverload) -> bool:
    return target.namespace != "aten"


def custom_ops_of(node: fx.Node) -> list[torch._ops.OpOverload]:
    """The custom ops that a call in Dynamo's graph may mean. It need not name an overload."""
    if isinstance(node.target, torch._ops.OpOverloadPacket):
        return list(filter(is_custom, (getattr(node.target, name) for name in node.target.overloads())))
    return [node.target] if isinstance(node.target, torch._ops.OpOverload) and is_custom(node.target) else []


def source_line(node: fx.Node) -> tuple[str | None, int]:
    """The innermost that is not PyTorch's own, if there is one."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    frames = [frame for frame in frames if not frame[0].startswith(_TORCH_FOLDER)] or frames
    return (frames[-1][0], int(frames[-1][1])) if frames else (None, 0)


def where_of(node: fx.Node) -> str:
    """Such as "model.py:41", or nothing."""
    file, line = source_line(node)
    return f"{Path(file).name}:{line}" if file else ""


def in_schema_order(target: torch._ops.OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """All arguments by name, with the defaults filled in."""
    return {
        formal.name: args[i] if i < len(args) else kwargs.get(formal.name, formal.default_value)
        for i, formal in enumerate(target._schema.arguments)
    }


def _is_fused_attention(target: Any) -> bool:
    return bool(re.fullmatch(r"aten\._scaled_dot_product_\w+_attention(_backward)?", op_name(target)))


def _arguments_read(node: fx.Node) -> tuple[Any, Any]:
    """Its args and kwargs, with None for each that no rule reads."""
    if not _is_fused_attention(node.target):
        return node.args, node.kwargs
    named = in_schema_order(node.target, node.args, node.kwargs)
    return (), {name: None if name in _KERNELS_OWN_ARGUMENTS else x for name, x in named.items()}


def operands_of(node: fx.Node) -> list[fx.Node]:
    """Those that its rule reads."""
    found: dict[fx.Node, None] = {}
    fx.map_arg(_arguments_read(node), found.setdefault)
    return list(found)


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _refuse_guard(*_: object) -> None:
    raise Unsupported("lehr has it for fixed sizes only")


@contextlib.contextmanager
def _tracing(fake_mode: Any) -> Iterator[None]:
    """A decomposition that would add a guard fails instead."""
    env = fake_mode.shape_env
    without_guards = mock.patch.object(env, "_check_frozen", _refuse_guard) if env else contextlib.nullcontext()
    silenced = logging.root.manager.disable
    logging.disable(logging.ERROR)  # PyTorch logs such a failure
    try:
        with fake_mode, enable_python_dispatcher(), torch.no_grad(), autocast_off(), without_guards:
            yield
    finally:
        logging.disable(silenced)


class _Decomposer(TorchDispatchMode):
    """Translates each op that a decomposition calls on fake tensors."""

    def __init__(self, translate: Callable[[Any, Any, Any, Any], None]) -> None:
        super().__init__()
        self.translate = translate

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if tensors_in(result):
            self.translate(func, args, kwargs or {}, result)
        return result


class OpCall(NamedTuple):
    """With fake tensors. It is the node's own call, or one within its decomposition."""

    node: fx.Node
    target: torch._ops.OpOverload
    args: Any
    kwargs: Any
    result: Any
    value_of: Callable[[Any], Any]  # for an argument


# Records a call that has neither a rule nor a decomposition, or raises Unsupported.
LastResort = Callable[[Graph, OpCall], Any]


class Translator:
    """Records ops one by one. Each is given with fake tensors for its operands and results."""

    def __init__(self, graph: Graph, last_resort: LastResort | None = None) -> None:
        self.graph, self._last_resort = graph, last_resort
        self._node: fx.Node | None = None
        self.notes: dict[Value, Any] = {}  # that the rule which made a value leaves for the rule of its gradient
        self._known: dict[int, tuple[torch.Tensor, Value]] = {}
        self._depth = 0

    def check(self, node: fx.Node) -> None:
        """Raises Unsupported if that is plain before anything is recorded."""
        if not isinstance(node.target, torch._ops.OpOverload):
            raise Unsupported("lehr lacks it")
        operands, result = [example_of(operand) for operand in operands_of(node)], example_of(node)
        if any(operand is None for operand in operands):  # a rule would take it as left out
            raise Unsupported("PyTorch has no example of an operand")
        self._check(node.target, operands, result[0] if _is_fused_attention(node.target) else result)

    def node(self, node: fx.Node, value_of: Callable[[fx.Node], Any]) -> Any:
        """The value, or values, of a call. Raises Unsupported, or Error, which ends the recording.

        It is None for a result that the op's rule leaves out, and for a view of one.
        """
        if node.target is operator.getitem:
            return value_of(node.args[0])[node.args[1]]
        if is_view(node) and value_of(node.args[0]) is None:
            return None
        self.check(node)
        self._node = node
        args, kwargs = fx.map_arg(_arguments_read(node), example_of)
        operands = [operand for operand in operands_of(node) if isinstance(example_of(operand), torch.Tensor)]
        self._known = {id(example_of(operand)): (example_of(operand), value_of(operand)) for operand in operands}
        if any(value is None for _, value in self._known.values()):
            raise Unsupported("lehr lacks one of its operands")
        with self.graph.line(*source_line(node)):
            values = self._call(node.target, args, kwargs, example_of(node))
        self.graph.context.check()
        return values

    def _check(self, target: torch._ops.OpOverload, arguments: Any, result: Any) -> None:
        tensors, context = tensors_in((arguments, result)), self.graph.context
        for tensor in tensors:
            check_tensor(tensor)
            check_device(tensor, context)
            self.graph.shape_of(tensor)
        is_for_the_cpu = context.gpu and not any(map(context.is_on_gpu, tensors))
        if is_for_the_cpu and any(hint(tensor.numel()) > _LARGEST_CPU_OP for tensor in tensors):
            raise Unsupported(f"it is on the CPU, and lehr's program on {context.device}", is_general=True)
        if target._schema.is_mutable and not rule_for(target, False):
            raise Unsupported("lehr lacks it")

    def _operand(self, argument: Any) -> Any:
        if isinstance(argument, SYMBOLIC):
            return self.graph.number(argument)
        if not isinstance(argument, torch.Tensor):
            return argument
        if id(argument) in self._known:
            return self._known[id(argument)][1]
        if type(argument) is torch.Tensor and argument.dim() == 0:  # a decomposition's constant
            with disable_current_modes():
                return self.graph.value(argument.item(), argument.dtype)
        raise Unsupported("lehr lacks it")

    def _call(self, target: torch._ops.OpOverload, args: Any, kwargs: Any, result: Any) -> Any:
        rule = rule_for(target, any(tensor.is_complex() for tensor in tensors_in((args, kwargs, result))))
        if rule is None:
            return self._decompose(target, args, kwargs, result)
        named = in_schema_order(target, args, kwargs)
        examples = [argument for name, argument in named.items() if name not in _IMPLIED_ARGUMENTS]
        op = Op(self.graph, target, examples, result, self.notes)
        try:
            return self._conform(rule(op, *tree_map(self._operand, examples)), result)
        except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError, ctypes.ArgumentError) as error:
            self.graph.context.check()  # which would be the cause
            raise Unsupported(f"lehr's rule does not take these arguments ({error})") from error

    def _conform(self, value: Any, example: Any) -> Any:
        """Gives the values their examples' dtypes and sizes."""
        if isinstance(example, SYMBOLIC) and expression(example).is_Symbol:
            self.graph.numbers[expression(example)] = value
        if isinstance(example, tuple | list):
            return [self._conform(*pair) for pair in zip(value, example, strict=True)]
        if not isinstance(example, torch.Tensor) or value is None:
            return None
        fitted = value.to(PART_DTYPES.get(example.dtype, example.dtype)).expand(self.graph.shape_of(example))
        if value in self.notes:
            self.notes[fitted] = self.notes[value]
        return fitted

    def _decompose(self, target: torch._ops.OpOverload, args: Any, kwargs: Any, result: Any) -> Any:
        decomposition = decomposition_for(target)
        if decomposition is None and self._last_resort and self._node:
            call = OpCall(self._node, target, args, kwargs, result, self._operand)
            return self._conform(self._last_resort(self.graph, call), result)
        modes = [tensor.fake_mode for tensor in tensors_in((result, args)) if hasattr(tensor, "fake_mode")]
        if decomposition is None or not modes or self._depth == _DEEPEST_DECOMPOSITION:
            raise Unsupported("lehr lacks it")
        args = [list(x) if isinstance(x, list) else x for x in args]  # some write to a list, and fx's are immutable
        self._depth += 1
        try:
            with _tracing(modes[0]), _Decomposer(self._inner_call):
                parts = decomposition(*args, **kwargs)
        except (Unsupported, Error):
            raise
        except Exception as error:  # the op itself is fine, as it has a result
            raise Unsupported("lehr lacks it") from error
        finally:
            self._depth -= 1
        if parts is NotImplemented:
            raise Unsupported("lehr lacks it")
        return self._conform(tree_map(self._operand, parts), result)

    def _inner_call(self, target: torch._ops.OpOverload, args: Any, kwargs: Any, result: Any) -> None:
        self._check(target, (args, kwargs), result)
        values = self._call(target, args, kwargs, result)
        for example, value in zip(tree_leaves(result), tree_leaves(values)):
            self._known[id(example)] = (example, value)


def is_view(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return isinstance(node.target, torch._ops.OpOverload) and node.target.is_view


def base_of(node: fx.Node) -> fx.Node:
    """The node whose memory it shows."""
    while is_view(node):
        node = node.args[0]
    return node


def is_plain_number(node: fx.Node) -> bool:
    """Whether the node gives a number that follows from the sizes and the integer inputs."""
    example = example_of(node)
    if isinstance(example, SYMBOLIC):
        return follows_from_inputs(example)
    return isinstance(example, int | float)


def is_check_of_metadata(node: fx.Node) -> bool:
    """Whether the node asserts what the guards, or the examples, show already."""
    if node.target is aten._assert_tensor_metadata.default:
        return True
    checks = (aten._assert_scalar.default, aten.sym_constrain_range.default, aten.sym_constrain_range_for_size.default)
    return node.target in checks and all(map(is_plain_number, node.all_input_nodes))


def _constant(graph: Graph, module: fx.GraphModule, node: fx.Node) -> Value | None:
    constant = functools.reduce(getattr, str(node.target).split("."), module)
    if not isinstance(constant, torch.Tensor):
        return None
    with disable_current_modes():
        is_usable = constant.is_contiguous() and is_plain_memory(constant, graph.context.alignment)
        constant = constant if is_usable else constant.clone(memory_format=torch.contiguous_format)
        return graph.input(Tensor(constant, graph.context))


def translate(
    graph: Graph,
    module: fx.GraphModule,
    inputs: Sequence[Value | None],
    enter: Callable[[fx.Node], object] = id,
    last_resort: LastResort | None = None,
) -> Any:
    """Records a whole functional graph, whose nodes have fake examples, and gives its outputs.

    `inputs` has a value for each placeholder that is a tensor, and None for the others. An output that is no tensor is
    None. What lehr cannot do raises Unsupported, with the op's name in `op`. `enter` is told of each node first.
    """
    translator = Translator(graph, last_resort)
    placeholders = module.graph.find_nodes(op="placeholder")
    values: dict[fx.Node, Any] = dict(zip(placeholders, inputs, strict=True))
    for node in module.graph.nodes:
        enter(node)
        is_arithmetic = isinstance(example_of(node), SYMBOLIC) and not isinstance(node.target, torch._ops.OpOverload)
        if node.op == "get_attr":
            values[node] = _constant(graph, module, node)
        elif node.op == "call_function" and not (is_arithmetic or is_plain_number(node) or is_check_of_metadata(node)):
            with _blaming(node):
                values[node] = translator.node(node, values.__getitem__)
    outputs = module.graph.output_node().args[0]
    if any(
        isinstance(example_of(x), torch.Tensor) and values[x] is None
        for x in module.graph.output_node().all_input_nodes
    ):
        raise Unsupported("lehr lacks one of its results")
    return fx.map_arg(outputs, values.get)


@contextlib.contextmanager
def _blaming(node: fx.Node) -> Iterator[None]:
    try:
        yield
    except (Unsupported, Error) as error:
        raise Unsupported(f"{op_name(node.target)}: {error}", op_name(node.target)) from None
