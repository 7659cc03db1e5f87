"""Drops a `requires_grad = True` on an intermediate tensor from Dynamo's graph, where nothing can see the difference.

Models of audio set it on their input, for the sake of checkpointing. AOTAutograd would lose the flag, so Dynamo breaks
the graph wherever a result depends on such a tensor.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

# Their result requires a gradient if any operand does.
_JOINING_CALLS = {"conv1d", "conv2d", "conv3d", "linear", "matmul", "add", "sub", "mul", "layer_norm", "group_norm"}
# Parts of the names of the calls that may read the gradient of an intermediate tensor.
_READING_CALLS = ("grad", "backward", "hook")
_FLAG_CALLS = ("requires_grad_", "set_inplace_requires_grad_allowed")


def _name(node: fx.Node) -> str:
    return str(getattr(node.target, "__name__", node.target)) if node.op.startswith("call_") else ""


def _requires_grad(node: fx.Node) -> bool:
    """A tuple or a list may hold a tensor that does."""
    example = node.meta.get("example_value")
    return example.requires_grad if isinstance(example, torch.Tensor) else isinstance(example, tuple | list)


def _depending_on_flags(graph: fx.Graph, flagged: Sequence[fx.Node]) -> set[fx.Node]:
    """The nodes that might require no gradient without the flags."""
    found = set(flagged)
    for node in graph.nodes:
        if found.isdisjoint(node.all_input_nodes):
            continue
        is_joined = any(_requires_grad(x) for x in node.all_input_nodes if x not in found)
        if _requires_grad(node) and not (is_joined and _name(node) in _JOINING_CALLS):
            found.add(node)
    return found


def _is_write(node: fx.Node) -> bool:
    name = _name(node)
    return name.endswith("_") or name in ("setitem", "iadd", "isub", "imul", "itruediv") or "out" in node.kwargs


def drop_idle_flags(output: Any, results: Sequence[Any]) -> None:
    """Takes Dynamo's OutputGraph, and the variables that it is about to return. All flags go, or none."""
    graph: fx.Graph = output.graph
    flags = graph.find_nodes(op="call_method", target="requires_grad_")
    calls = {_name(node) for node in graph.nodes} - {*_FLAG_CALLS, "_set_grad_enabled"}
    if not flags or any(part in name for name in calls for part in _READING_CALLS):
        return
    flagged = [flag.args[0] for flag in flags]
    depending = _depending_on_flags(graph, flagged)
    is_written = any(_is_write(user) for node in depending for user in node.users if user not in flags)
    is_returned = any(x.is_tensor() and x.as_proxy().node in depending for x in results)
    if is_written or is_returned or not all(map(_requires_grad, flagged)):
        return
    for node in [node for node in graph.nodes if _name(node) in _FLAG_CALLS]:
        output.remove_node(node)
    output.leaf_var_creation_order[:] = [x for x in output.leaf_var_creation_order if x.as_proxy().node not in flagged]
