"""Gives each op of a traced loss PyTorch's own gradient formula, unless lehr is tested to differentiate it alike.

The derivative of what a rule records is not the op's derivative at 0, at ties or at infinity. So autograd's formula is
traced into the graph, and `lehr.custom_gradient` has lehr use it.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from lehr._graph import Graph
from lehr._internals import FunctionalTensor, FunctionalTensorMode, at_import, first_line, make_fx, tree_map_only
from lehr._library import array, lib
from lehr._rules.registry import Op, rule
from lehr._step.obstacles import BackendCan
from lehr._translate import example_of, in_schema_order, is_custom, op_name, tensors_in
from lehr._values import Value

aten = torch.ops.aten

_MOVEMENT = """alias clone copy _to_copy expand view _unsafe_view squeeze unsqueeze permute t transpose slice select
    split split_with_sizes unbind cat stack slice_scatter select_scatter constant_pad_nd repeat flip roll tril triu
    embedding gather index_select index _unsafe_index where masked_fill view_as_real view_as_complex complex
    take replication_pad1d replication_pad2d replication_pad3d
    sort topk scatter scatter_add index_add index_copy index_put masked_scatter"""
_ARITHMETIC = "add sub rsub neg abs mul sum mean cumsum mm bmm addmm baddbmm matmul linear convolution"
_LAYERS = """relu silu gelu tanh sigmoid softmax _softmax log_softmax _log_softmax dropout native_dropout
    native_layer_norm native_group_norm rms_norm scaled_dot_product_attention cross_entropy_loss mse_loss
    _native_batch_norm_legit _native_batch_norm_legit_functional _native_batch_norm_legit_no_training
    max_pool1d max_pool2d avg_pool2d adaptive_avg_pool2d _adaptive_avg_pool2d"""
_SUBSTITUTES = {"lehr.recurrence", "transformers.grouped_mm_fallback"}  # whose formulas are lehr's gradients anyway
# The ops that lehr differentiates itself. scripts/opinfo_step.py compares each with autograd at the edges.
TESTED_OPS = frozenset(f"aten.{name}" for name in f"{_MOVEMENT} {_ARITHMETIC} {_LAYERS}".split()) | _SUBSTITUTES


with at_import():
    _library = torch.library.Library("lehr", "FRAGMENT")
    _library.define("custom_gradient(Tensor seed, Tensor[] inputs, Tensor[] gradients) -> Tensor")
    torch.library.register_fake("lehr::custom_gradient", lambda seed, *_: torch.empty_like(seed), lib=_library)


def custom_gradient(graph: Graph, seed: Value, inputs: Sequence[Value], gradients: Sequence[Value]) -> Value:
    """The seed's value. In the formulas for the inputs' gradients, the seed stands for the gradient of that value."""
    codes = (array(lib.lehr_value, [value.code for value in values]) for values in (inputs, gradients))
    return graph.op("custom_gradient", seed, *codes, len(inputs))


@rule("lehr.custom_gradient")
def _record_custom_gradient(op: Op, seed: Value, inputs: Sequence[Value], gradients: Sequence[Value]) -> Value:
    return custom_gradient(op.graph, seed, inputs, gradients)


rule("lehr.custom_gradient", on_complex=True)(_record_custom_gradient)


def _is_differentiable(example: Any) -> bool:
    return any(x.is_floating_point() or x.is_complex() for x in tensors_in(example))


def _is_statistic(node: fx.Node) -> bool:
    """The further results of these two norms are constants to autograd, unlike those of a group norm."""
    if node.target is not operator.getitem or node.args[1] == 0:
        return False
    return op_name(node.args[0].target).startswith(("aten.native_layer_norm", "aten._native_batch_norm_legit"))


def passes_gradient(node: fx.Node) -> bool:
    return node.target is not aten.detach.default and not _is_statistic(node) and _is_differentiable(example_of(node))


def reached_from(loss: fx.Node) -> set[fx.Node]:
    """The nodes that the loss's gradient may flow to."""
    reached = {loss}
    for node in reversed(loss.graph.nodes):
        if node in reached and passes_gradient(node):
            reached.update(node.args[1] if op_name(node.target) == "lehr.custom_gradient" else node.all_input_nodes)
    return reached


def reads_seed(node: fx.Node) -> bool:
    """Whether it belongs to the formula of a custom gradient, and depends on the gradient that the formula is given."""
    waiting, seen = [node], {node}
    for x in waiting:
        if any(user.target is torch.ops.lehr.custom_gradient.default and user.args[0] is x for user in x.users):
            return True
        if x.target is not torch.ops.lehr.custom_gradient.default:
            waiting += [operand for operand in x.all_input_nodes if operand not in seen]
            seen.update(x.all_input_nodes)
    return False


def _is_tested(node: fx.Node, trained: set[fx.Node]) -> bool:
    if node.target is aten.cross_entropy_loss.default:  # lehr takes the classes' weights for constants
        return in_schema_order(node.target, node.args, node.kwargs)["weight"] not in trained
    return (
        node.target in (operator.getitem, torch.ops.lehr.custom_gradient.default) or op_name(node.target) in TESTED_OPS
    )


def _trace_formula(node: fx.Node, result: fx.Node, inputs: Sequence[fx.Node], create_graph: bool) -> fx.GraphModule:
    """From the node's operands and the gradient of one of its results, to the gradients of `inputs`, or None."""
    operands, name = node.all_input_nodes, op_name(node.target)
    if result is not node and is_custom(node.target) and sum(passes_gradient(y) for y in node.users if y.users) > 1:
        raise BackendCan(f"{name} has several results with gradients", name)  # its formula need not be linear in them

    def formula(*examples: Any) -> list[torch.Tensor | None]:
        with FunctionalTensorMode():
            *wrapped, seed = tree_map_only(torch.Tensor, FunctionalTensor.to_functional, examples)
            values = dict(zip(operands, wrapped))
            leaves = [values[x].requires_grad_() for x in inputs]
            args, kwargs = fx.map_arg((node.args, node.kwargs), values.__getitem__)
            y = node.target(*args, **kwargs)
            y = y if result is node else y[result.args[1]]
            if not y.requires_grad:
                return [None] * len(leaves)
            found = torch.autograd.grad(y, leaves, seed, allow_unused=True, create_graph=create_graph)
            return [None if gradient is None else gradient.from_functional() for gradient in found]

    examples = tree_map_only(torch.Tensor, torch.Tensor.detach, [example_of(x) for x in (*operands, result)])
    try:
        traced = make_fx(formula, decomposition_table={})(*examples)
    except Exception as error:
        raise BackendCan(f"the gradient of {name} cannot be traced: {first_line(error)}", name) from None
    traced.graph.eliminate_dead_code()
    for part in traced.graph.nodes:
        if create_graph and part.target is aten.detach.default:  # autograd's way to save a result, whose history stays
            part.target = aten.alias.default
    return traced


def add_call(graph: fx.Graph, target: Any, args: Any, like: fx.Node) -> fx.Node:
    node = graph.call_function(target, args)
    node.meta = like.meta | {"val": example_of(like).detach()}
    return node


def inline(formula: fx.GraphModule, node: fx.Node, seed: fx.Node) -> list[fx.Node | None]:
    """The formula's own call of the op becomes the node, so that a random op draws only once."""
    graph = node.graph
    copies = dict(zip(formula.graph.find_nodes(op="placeholder"), (*node.all_input_nodes, seed), strict=True))
    for part in formula.graph.nodes:
        if part.op == "get_attr":
            name = f"{node.name}_{seed.name}_{part.target}"
            setattr(graph.owning_module, name, getattr(formula, part.target))
            copies[part] = graph.get_attr(name)
            copies[part].meta = part.meta
        elif part.target is node.target and fx.map_arg((part.args, part.kwargs), copies.get) == (
            node.args,
            node.kwargs,
        ):
            copies[part] = node
        elif part.op == "call_function":
            if torch.Tag.nondeterministic_seeded in getattr(part.target, "tags", ()):
                raise BackendCan(f"the gradient of {op_name(node.target)} draws random numbers", op_name(node.target))
            copies[part] = graph.node_copy(part, copies.__getitem__)
            copies[part].meta |= {key: node.meta[key] for key in ("stack_trace", "custom") if key in node.meta}
    return list(fx.map_arg(formula.graph.output_node().args[0], copies.__getitem__))


def _signature(node: fx.Node, result: fx.Node, inputs: Sequence[fx.Node]) -> str:
    """All that a formula depends on. Equal layers share one, since tracing it takes long."""

    def describe(x: fx.Node) -> object:
        example = example_of(x)
        if not isinstance(example, torch.Tensor):
            return example
        return node.all_input_nodes.index(x), x in inputs, example.dtype, example.shape, example.stride()

    return repr(
        (node.target, None if result is node else result.args[1], fx.map_arg((node.args, node.kwargs), describe))
    )


class Formulas:
    """With `create_graph` they are those that autograd uses for a gradient that is differentiated again."""

    def __init__(self, create_graph: bool) -> None:
        self._create_graph = create_graph
        self._traced: dict[str, fx.GraphModule] = {}

    def of(self, node: fx.Node, result: fx.Node, inputs: Sequence[fx.Node]) -> fx.GraphModule:
        if (signature := _signature(node, result, inputs)) not in self._traced:
            self._traced[signature] = _trace_formula(node, result, inputs, self._create_graph)
        return self._traced[signature]


def _use_formula(formula: fx.GraphModule, node: fx.Node, result: fx.Node, inputs: Sequence[fx.Node]) -> fx.Node | None:
    """Puts a new node in the place of one of the op's results. Gives that node if a gradient flows through it."""
    graph, users = node.graph, list(result.users)
    with graph.inserting_before(result.next):
        replacement = seed = add_call(graph, aten.detach.default, (result,), result)
        pairs = [pair for pair in zip(inputs, inline(formula, node, seed)) if pair[1] is not None]
        if pairs:
            arguments = (seed, [x for x, _ in pairs], [gradient for _, gradient in pairs])
            replacement = add_call(graph, torch.ops.lehr.custom_gradient.default, arguments, result)
    for user in users:
        user.replace_input_with(result, replacement)
    return replacement if pairs else None


def use_pytorchs_formulas(graph: fx.Graph, trained_inputs: Sequence[fx.Node]) -> None:
    """The graph is functional, and its first output is the loss. Call this within the fake mode of its examples."""
    reached, trained = reached_from(graph.output_node().args[0][0]), set(trained_inputs)
    formulas = Formulas(create_graph=False)
    for node in list(graph.nodes):
        inputs = [x for x in node.all_input_nodes if x in trained]
        if not inputs or node not in reached or not passes_gradient(node):
            continue
        if _is_tested(node, trained):
            trained.add(node)
            continue
        for result in [node] if isinstance(example_of(node), torch.Tensor) else list(node.users):
            if result not in reached or not passes_gradient(result):
                continue
            if replacement := _use_formula(formulas.of(node, result, inputs), node, result, inputs):
                trained.add(replacement)
