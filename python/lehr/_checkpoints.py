"""torch.utils.checkpoint in Dynamo's graph, and in the graphs of ATen ops that are traced from it.

There it is a number on each op of the checkpointed function. lehr's `recompute` pass does the rest.
"""

from __future__ import annotations

import contextlib
from typing import Any

import torch
from torch import fx
from torch.utils.checkpoint import checkpoint

from lehr._graph import Graph
from lehr._library import lib

NUMBER = "lehr_checkpoint"  # in a node's custom meta, which tracing hands on


def is_checkpoint(target: object) -> bool:
    return getattr(target, "__name__", None) == "tag_activation_checkpoint"


def checkpoint_of(node: fx.Node) -> int:
    """From 1, or 0 for none. TrainStep's tracer sets NUMBER, and AOTAutograd its own two tags."""
    if "RECOMPUTE" in str(node.meta.get("recompute")):
        return node.meta.get("ac_graph_id", 0) + 1
    return node.meta.get("custom", {}).get(NUMBER, 0)


def has_checkpoints(graph: fx.Graph) -> bool:
    return any(map(checkpoint_of, graph.nodes))


def set_checkpoint(graph: Graph, number: int) -> None:
    lib.lehr_set_checkpoint(graph.pointer, number)


def allowing_side_effects() -> contextlib.AbstractContextManager[Any]:
    """Dynamo refuses a checkpointed function that sets an attribute, as Transformers' layers do. This allows it."""
    config, name = torch._dynamo.config, "skip_fwd_side_effects_in_bwd_under_checkpoint"
    return config.patch({name: True}) if hasattr(config, name) else contextlib.nullcontext()


def _eager_checkpoint(body: fx.GraphModule, *args: Any, **_: Any) -> Any:
    return checkpoint(body, *args, use_reentrant=False)


def use_eager_checkpoints(captured: fx.GraphModule) -> None:
    """Before PyTorch runs Dynamo's graph, whose own op saves no memory or draws new dropout masks for backward."""
    for module in captured.modules():
        for node in module.graph.nodes if isinstance(module, fx.GraphModule) else ():
            if is_checkpoint(node.target):
                node.target = _eager_checkpoint
                module.recompile()
