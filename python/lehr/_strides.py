"""as_strided shows how its operand lies in memory, so that has to be just as in eager mode."""

from __future__ import annotations

import torch
from torch import fx

from lehr._composites import is_stand_in
from lehr._context import Unsupported
from lehr._layout import is_dense, is_row_major
from lehr._translate import example_of, is_view, op_name

_ALWAYS_ROW_MAJOR = ("aten.mm", "aten.bmm", "aten.addmm", "aten.baddbmm", "aten.embedding")


def _shown_by_as_strided(graph: fx.Graph) -> list[fx.Node]:
    """The nodes whose layouts have a say in that of such an operand."""
    found = {node.args[0] for node in graph.nodes if "as_strided" in op_name(node.target)}
    for node in reversed(graph.nodes):
        if node in found and not is_stand_in(node.target) and op_name(node.target) not in _ALWAYS_ROW_MAJOR:
            found.update(node.all_input_nodes)
    return [node for node in graph.nodes if node in found and node.op == "call_function"]


def _may_lie_otherwise(node: fx.Node) -> bool:
    """The examples' strides are a guess where an op has to choose them for operands that are not row-major."""
    example, operands = example_of(node), map(example_of, node.all_input_nodes)
    if is_view(node) or not isinstance(example, torch.Tensor):
        return False
    follows_a_rule = torch.Tag.pointwise in getattr(node.target, "tags", ()) or sum(map(_is_long, example.shape)) < 2
    try:
        return not is_dense(example) or not (
            follows_a_rule or all(is_row_major(x) for x in operands if isinstance(x, torch.Tensor))
        )
    except Unsupported:
        return True


def _is_long(size: int | torch.SymInt) -> bool:
    return not isinstance(size, int) or size > 1


def nodes_with_visible_layouts(graph: fx.Graph) -> dict[fx.Node, Unsupported]:
    """Those that PyTorch must run, since only it knows how their results lie."""
    refused: dict[fx.Node, Unsupported] = {}
    for node in _shown_by_as_strided(graph):
        if is_stand_in(node.target) or op_name(node.target) in _ALWAYS_ROW_MAJOR:
            continue
        if _may_lie_otherwise(node) or any(operand in refused for operand in node.all_input_nodes):
            refused[node] = Unsupported("as_strided reads the memory of its result", is_general=True)
    return refused
