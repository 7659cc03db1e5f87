"""`torch.autograd.grad` within a loss, as in a gradient penalty.

It is traced as one op, and then written out with autograd's formula for each op on its way. What results is part of the
forward pass, and is differentiated as any other.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence

import torch
from torch import fx

from lehr._context import Unsupported
from lehr._internals import at_import
from lehr._step.gradients import Formulas, add_call, inline, passes_gradient
from lehr._translate import op_name

aten = torch.ops.aten
# Only their first result has a gradient. The formula for their backward op accounts for the statistics by itself.
_GIVING_STATISTICS = ("layer_norm", "batch_norm", "nll_loss")

with at_import():
    _library = torch.library.Library("lehr", "FRAGMENT")
    _library.define("inner_gradients(Tensor[] outputs, Tensor[] seeds, Tensor[] inputs) -> Tensor[]")
    torch.library.register_fake(
        "lehr::inner_gradients", lambda outputs, seeds, inputs: [torch.empty_like(x) for x in inputs], lib=_library
    )


def _is_statistic(node: fx.Node) -> bool:
    if node.target is not operator.getitem or node.args[1] == 0:
        return False
    name = op_name(node.args[0].target)
    return "backward" not in name and any(part in name for part in _GIVING_STATISTICS)


def _depending_on(inputs: Sequence[fx.Node], nodes: Sequence[fx.Node]) -> set[fx.Node]:
    found = set(inputs)
    for node in nodes:
        if not found.isdisjoint(node.all_input_nodes) and passes_gradient(node) and not _is_statistic(node):
            found.add(node)
    return found


def _pull_back(call: fx.Node, formulas: Formulas) -> dict[fx.Node, fx.Node]:
    """Adds the backward pass to the graph, and gives each node's gradient."""
    outputs, seeds, inputs = call.args
    earlier = [node for node in call.graph.nodes if node < call]
    depending = _depending_on(inputs, earlier)
    gradients: dict[fx.Node, fx.Node] = {}

    def add(x: fx.Node, term: fx.Node) -> None:
        gradients[x] = add_call(call.graph, aten.add.Tensor, (gradients[x], term), term) if x in gradients else term

    for y, seed in zip(outputs, seeds):
        add(y, seed)
    for result in reversed(earlier):
        if result not in gradients or not passes_gradient(result):
            continue
        node = result.args[0] if result.target is operator.getitem else result
        operands = [x for x in node.all_input_nodes if x in depending]
        if operands and op_name(node.target) == "lehr.custom_gradient":
            raise Unsupported("the loss calls autograd.grad through an autograd.Function")
        terms = inline(formulas.of(node, result, operands), node, gradients[result]) if operands else []
        for x, term in zip(operands, terms):
            if term is not None:
                add(x, term)
    return gradients


def _detach_statistics(graph: fx.Graph) -> None:
    for node in list(filter(_is_statistic, graph.nodes)):
        with graph.inserting_after(node):
            detached = add_call(graph, aten.detach.default, (node,), node)
        for user in [user for user in node.users if user is not detached]:
            user.replace_input_with(node, detached)


def write_out_inner_gradients(graph: fx.Graph) -> None:
    """Call this within the fake mode of the graph's examples."""
    formulas = Formulas(create_graph=True)
    calls = [node for node in graph.nodes if node.target is torch.ops.lehr.inner_gradients.default]
    for call in calls:
        with graph.inserting_before(call):
            gradients = _pull_back(call, formulas)
        if not gradients.keys() >= set(call.args[2]):
            raise Unsupported("the loss calls autograd.grad for a tensor that the result does not depend on")
        for result in list(call.users):
            result.replace_all_uses_with(gradients[call.args[2][result.args[1]]])
            graph.erase_node(result)
        graph.erase_node(call)
    if calls:
        _detach_statistics(graph)
