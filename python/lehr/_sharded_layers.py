"""Says which layers run in PyTorch under FSDP2.

Its hooks break the graph at each sharded module, and Dynamo starts no new graph within the code of torch.nn.
"""

from __future__ import annotations

import sys

from torch import nn

from lehr._context import count_fallback, warn


def _has_uncompiled_weights(module: nn.Module, sharded: type) -> bool:
    if module._compiled_call_impl or not getattr(module.forward, "__module__", "").startswith("torch.nn."):
        return False
    children = (child for child in module.children() if not isinstance(child, sharded))
    return bool(module._parameters) or any(_has_uncompiled_weights(child, sharded) for child in children)


def report_sharded_layers(model: nn.Module) -> None:
    """For each module that Dynamo meets."""
    sharded = getattr(sys.modules.get("torch.distributed.fsdp"), "FSDPModule", None)
    if sharded is None:
        return
    for module in model.modules():
        if isinstance(module, sharded) and _has_uncompiled_weights(module, sharded):
            count_fallback("fully_shard")
            warn(
                f"a {type(module).__name__.removeprefix('FSDP')} under fully_shard runs in PyTorch, since Dynamo "
                "starts no graph in torch.nn's own modules; shard a module of your own that calls it",
                "fully_shard",
            )
