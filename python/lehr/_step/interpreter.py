"""Runs Dynamo's graph under the tracer, and stands in for its calls to autograd, which is off there."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import torch
from torch import fx

from lehr._autocast import autocast_off, current_autocast
from lehr._checkpoints import NUMBER, is_checkpoint
from lehr._context import Unsupported
from lehr._internals import (
    PropagateUnbackedSymInts,
    at_import,
    first_line,
)
from lehr._step.obstacles import BackendCan
from lehr._step.score import Score
from lehr._step.tracer import Tracer
from lehr._translate import tensors_in

aten = torch.ops.aten
_checkpoint_numbers = itertools.count(1)


def mark_score(total: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """Shows in Dynamo's graph which of its values are the loss and its weight."""
    return total.new_zeros(())


with at_import():
    torch.compiler.allow_in_graph(mark_score)


def calls_autograd_grad(captured: fx.GraphModule) -> bool:
    return any(node.target is torch.autograd.grad for graph in _graphs_in(captured) for node in graph.nodes)


def _graphs_in(module: fx.GraphModule) -> list[fx.Graph]:
    return [inner.graph for inner in module.modules() if isinstance(inner, fx.GraphModule)]


def _as_list(values: Any) -> list[Any]:
    return list(values) if isinstance(values, tuple | list) else [values]


class Interpreter(PropagateUnbackedSymInts):
    score: Score

    def __init__(self, captured: fx.GraphModule, tracer: Tracer) -> None:
        super().__init__(captured)
        self.tracer, self.extra_traceback = tracer, False
        self._open_regions: list[torch.autocast] = []

    def run(self, *inputs: Any) -> Any:
        open_vmaps = torch._C._functorch.get_dynamic_layer_stack_depth()
        try:
            return super().run(*inputs)
        finally:
            torch._C._functorch.pop_dynamic_layer_stack_and_undo_to_depth(open_vmaps)
            for region in reversed(self._open_regions):  # after an error
                region.__exit__(None, None, None)

    def run_node(self, node: fx.Node) -> Any:
        self.tracer.newborn.clear()
        self.tracer.autocast = current_autocast()
        result, expected = super().run_node(node), node.meta.get("example_value")
        if isinstance(result, torch.Tensor) and isinstance(expected, torch.Tensor) and result.dtype != expected.dtype:
            raise BackendCan(f"tracing {node.name} gives {result.dtype}, where eager mode has {expected.dtype}")
        return result

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        name = getattr(target, "__name__", None)
        if is_checkpoint(target):
            return self._checkpoint(*args)
        if name == "autograd_function_apply":
            return self._autograd_function(*args, **kwargs)
        if target is torch.autograd.grad:
            return self._autograd_grad(*args, **kwargs)
        if target is mark_score:
            self.score = Score(*args)
        result = super().call_function(target, args, kwargs)
        if name == "_get_data_attr":
            self.tracer.note_data(result)
        elif name == "_enter_autocast":
            self._open_regions.append(result)
        elif name == "_exit_autocast":
            self._open_regions.remove(args[0])
        return result

    def call_method(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target != "requires_grad_":
            return super().call_method(target, args, kwargs)
        if args[1:] or kwargs:
            raise Unsupported("the loss uses requires_grad_")
        leaf = self.tracer.new_leaf(args[0])
        self.env.update({node: leaf for node, value in self.env.items() if value is args[0]})
        return leaf

    def _run_body(self, body: fx.GraphModule, *args: Any) -> Any:
        return Interpreter(body, self.tracer).run(*args)

    def _checkpoint(self, body: fx.GraphModule, *args: Any) -> Any:
        """One within another is a part of the outer one."""
        number = next(_checkpoint_numbers)
        for node in (node for graph in _graphs_in(body) for node in graph.nodes):
            node.meta["custom"] = {NUMBER: number} | node.meta.get("custom", {})
        return self._run_body(body, *args)

    def _autograd_function(self, forward: fx.GraphModule, backward: fx.GraphModule, *args: Any, **options: Any) -> Any:
        try:
            return self._with_custom_gradient(forward, backward, args, options)
        except Exception as error:
            raise BackendCan(f"the loss uses an autograd.Function ({first_line(error)})") from None

    def _with_custom_gradient(
        self, forward: fx.GraphModule, backward: fx.GraphModule, args: Any, options: Mapping[str, Any]
    ) -> Any:
        """Its backward method is traced at once, with the result standing for that result's gradient."""
        mask = options.get("args_tensor_mask")  # PyTorch 2.7's, whose methods still take a ctx
        context, inputs = ([], args) if mask is None else ([None], args[: sum(mask)])
        with torch.no_grad():
            results, saved = self._run_body(forward, *context, *args)
        if not (torch.is_grad_enabled() and any(map(self.tracer.has_gradient, tensors_in(inputs)))):
            return results
        y, *others = _as_list(results)
        if others or any(options.get(name) for name in ("non_differentiable_idx", "dirty_idx", "output_grad_dtypes")):
            raise Unsupported("it has several results, or marks one")
        for x in tensors_in(saved):
            self.tracer.memory_of(x).is_pinned = True
        self.tracer.newborn.clear()
        with torch.no_grad(), autocast_off():
            seed = aten.detach.default(y)
            found = self._run_body(backward, *context, seed.clone(memory_format=torch.contiguous_format), *saved)
            pairs = [
                (x, gradient.sum_to_size(x.shape).to(x.dtype))
                for x, gradient in zip(inputs, _as_list(found), strict=True)
                if isinstance(x, torch.Tensor) and gradient is not None and self.tracer.has_gradient(x)
            ]
        y = torch.ops.lehr.custom_gradient(seed, *map(list, zip(*pairs))) if pairs else y
        return (y,) if isinstance(results, tuple | list) else y

    def _autograd_grad(
        self,
        outputs: Any,
        inputs: Any,
        grad_outputs: Any = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
        only_inputs: bool = True,
        allow_unused: bool | None = None,
        is_grads_batched: bool = False,
        materialize_grads: bool = False,
    ) -> tuple[torch.Tensor, ...]:
        """It has the signature of `torch.autograd.grad`. An input that is not used is refused later."""
        if is_grads_batched:
            raise Unsupported("the loss calls autograd.grad with is_grads_batched")
        outputs = _as_list(outputs)
        given = [None] * len(outputs) if grad_outputs is None else _as_list(grad_outputs)
        with torch.enable_grad():
            seeds = [torch.ones_like(y) if dy is None else dy.to(y.dtype) for y, dy in zip(outputs, given, strict=True)]
            gradients = torch.ops.lehr.inner_gradients(outputs, seeds, _as_list(inputs))
        self.tracer.newborn.clear()
        return tuple(gradients if create_graph else (gradient.detach() for gradient in gradients))
