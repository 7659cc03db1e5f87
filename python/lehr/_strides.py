"""as_strided shows how its operand lies in memory, so that has to be just as in eager mode."""

from __future__ import annotations

import contextlib

import torch
from torch import fx

from lehr._composites import is_stand_in
from lehr._context import Unsupported
from lehr._layout import is_dense, is_row_major
from lehr._translate import base_of, example_of, in_schema_order, is_view, op_name

_ALWAYS_ROW_MAJOR = ("aten.mm", "aten.bmm", "aten.addmm", "aten.baddbmm", "aten.embedding", "aten.sum", "aten.mean")


def _is_contiguous_copy(node: fx.Node) -> bool:
    return op_name(node.target) == "aten.clone" and node.kwargs.get("memory_format") == torch.contiguous_format


def _has_known_layout(node: fx.Node) -> bool:
    """Whether its example lies as in eager mode, however its operands do."""
    name, example = op_name(node.target), example_of(node)
    if name == "aten.constant_pad_nd":  # it keeps only channels-last formats, unless it merely crops
        is_row_major_in_eager = example.dim() < 4 and any(isinstance(n, int) and n > 0 for n in node.args[1])
    else:
        is_row_major_in_eager = name in _ALWAYS_ROW_MAJOR or _is_contiguous_copy(node)
    with contextlib.suppress(Unsupported):
        return is_stand_in(node.target) or (is_row_major_in_eager and is_row_major(example))
    return False


def _layout_operands(node: fx.Node) -> list[fx.Node]:
    """Those that have a say in how its result lies."""
    return node.all_input_nodes[:1] if op_name(node.target) == "aten.as_strided_scatter" else node.all_input_nodes


def _shown_by_as_strided(graph: fx.Graph) -> list[fx.Node]:
    """The nodes whose layouts have a say in that of such an operand."""
    found = {node.args[0] for node in graph.nodes if "as_strided" in op_name(node.target)}
    for node in reversed(graph.nodes):
        if node in found and not _has_known_layout(node):
            found.update(_layout_operands(node))
    return [node for node in graph.nodes if node in found and node.op == "call_function"]


def _may_lie_otherwise(node: fx.Node) -> bool:
    """The examples' strides are a guess where an op has to choose them for operands that are not row-major."""
    example, operands = example_of(node), map(example_of, _layout_operands(node))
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


def _counts_from_inputs_storage(node: fx.Node) -> bool:
    """No guard says where in its storage an input starts."""
    if "as_strided" not in op_name(node.target) or base_of(node.args[0]).op != "placeholder":
        return False
    return in_schema_order(node.target, node.args, node.kwargs)["storage_offset"] is not None


def nodes_with_visible_layouts(graph: fx.Graph) -> dict[fx.Node, Unsupported]:
    """Those that PyTorch must run, since only it knows how their results lie."""
    refused: dict[fx.Node, Unsupported] = {}
    for node in _shown_by_as_strided(graph):
        if _has_known_layout(node):
            continue
        if _may_lie_otherwise(node) or any(operand in refused for operand in _layout_operands(node)):
            refused[node] = Unsupported("as_strided reads the memory of its result", is_general=True)
    for node in filter(_counts_from_inputs_storage, graph.nodes):
        refused[node] = Unsupported("as_strided has an offset in an input's storage", is_general=True)
    return refused
