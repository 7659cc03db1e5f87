"""The backend of torch.compile."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Sequence
from typing import Any
from unittest import mock

import torch
from torch import fx

from lehr._checkpoints import use_eager_checkpoints
from lehr._composites import composites_kept_whole, drop_unused_attention_weights, is_stand_in
from lehr._context import Error, Unsupported, count_fallback, warn
from lehr._eager_calls import reveal
from lehr._internals import (
    TracingContext,
    active_fake_mode,
    aot_autograd,
    compiling,
    is_traceable_wrapper_subclass,
    make_boxed_func,
    next_sequence_number,
)
from lehr._overlaps import Overlaps, overlaps
from lehr._stages import Fallback, Staged, is_tangent, stage
from lehr._symbols import guard_signs
from lehr._tracing_faults import hide_untraceable_calls, make_traceable
from lehr._translate import base_of, example_of
from lehr._unused_outputs import allow_absent_tangents, fills_in_gradients, pass_none_for_unused, tangents_of

Observer = Callable[[Staged], None]


def warn_of(fallback: Fallback) -> None:
    subject = f"{fallback.op} ({fallback.where})" if fallback.where else fallback.op
    others = "so does any other such op, and " if fallback.is_general else ""
    cause = fallback.reason if fallback.is_general else fallback.op
    warn(f"{subject} runs in PyTorch, since {fallback.reason}; {others}the rest stays compiled", cause)


def _in_pytorch(module: fx.GraphModule) -> Callable[..., Any]:
    """Calling the module itself would print a traceback before it raises an error."""
    use_eager_checkpoints(module)
    assert module.code  # Dynamo's module generates its forward method only when it is asked for that
    return module.forward


def _module(root: fx.GraphModule, inputs: Sequence[fx.Node], body: Sequence[fx.Node], outputs: Any) -> fx.GraphModule:
    graph = fx.Graph()
    copies = {}
    for node in inputs:
        copies[node] = graph.placeholder(node.name)
        copies[node].meta = dict(node.meta)
    for node in body:
        if node.op != "placeholder":
            copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(fx.map_arg(tuple(outputs), copies.__getitem__))
    return fx.GraphModule(root, graph)


def _saved_for_backward(staged: Staged, backward: Sequence[fx.Node]) -> tuple[list[fx.Node], list[fx.Node]]:
    """The tensors, and the numbers."""
    needed = {*staged.backward_outputs, *(operand for node in backward for operand in node.all_input_nodes)}
    saved = [node for node in staged.forward if node in needed and not is_tangent(node)]
    tensors = [node for node in saved if isinstance(example_of(node), torch.Tensor)]
    numbers = [node for node in saved if isinstance(example_of(node), torch.SymInt | torch.SymFloat | torch.SymBool)]
    if len(tensors) + len(numbers) < len(saved):
        raise Unsupported("its backward pass needs an object that is neither a tensor nor a number")
    return tensors, numbers


def _save_copies_of_mutated_inputs(forward: fx.GraphModule, first_saved: int, mutated: set[int]) -> None:
    """AOTAutograd writes to them right after the forward pass, and the backward pass may need what they were."""
    inputs = forward.graph.find_nodes(op="placeholder")
    changing = {inputs[i] for i in mutated}
    output = forward.graph.output_node()
    results = list(output.args[0])
    for i in range(first_saved, len(results)):
        if base_of(results[i]) in changing:
            with forward.graph.inserting_before(output):
                copy = forward.graph.call_method("clone", (results[i],))
            copy.meta["val"], results[i] = example_of(results[i]), copy
    output.args = (tuple(results),)
    forward.recompile()


class _NoSecondGradient(torch.autograd.Function):
    """PyTorch 2.7 refuses one only if a saved tensor requires a gradient, and lehr saves plain memory."""

    @staticmethod
    def forward(ctx: Any, backward: Callable[[], Any], _: torch.Tensor) -> tuple[Any, ...]:
        return tuple(backward())

    @staticmethod
    def backward(ctx: Any, *_: Any) -> None:
        raise RuntimeError("torch.compile does not support double backward; compute that gradient in eager mode")


class _Compilation:
    """The functions that AOTAutograd calls for one of Dynamo's graphs."""

    def __init__(self, module: fx.GraphModule, inputs: Sequence[Any]) -> None:
        self.input_count, self.forward_output_count = len(inputs), 0
        self.has_subclasses = any(map(is_traceable_wrapper_subclass, inputs))
        self.fills_in_gradients = fills_in_gradients(module)
        self.takes_none = False  # for the tangent of an output that is not used
        self.staged: list[Staged] = []
        self.written: Collection[int] = ()  # the positions of the inputs that the graph may write to

    def _note_writes(self, metadata: Any) -> list[int]:
        """Gives the positions among AOTAutograd's inputs, which are fewer if it has merged some that overlap."""
        written = [i for i, info in enumerate(metadata.input_info) if info.mutates_data]
        are_merged = len(metadata.input_info) != self.input_count
        self.written = range(self.input_count) if written and are_merged else set(written)
        return written

    def _stage(self, module: fx.GraphModule, forward_output_count: int | None) -> Staged:
        inner = (child for child in module.modules() if child is not module and isinstance(child, fx.GraphModule))
        if any(is_stand_in(node.target) for child in inner for node in child.graph.nodes):
            raise Unsupported("lehr lacks control flow")
        self.staged.append(stage(module.graph, forward_output_count))
        reveal(self.staged[-1].host)
        return self.staged[-1]

    def inference(self, module: fx.GraphModule, _: object) -> Callable[..., Any]:
        staged = self._stage(module, None)
        self._note_writes(TracingContext.get().fw_metadata)
        inputs = staged.host.find_nodes(op="placeholder")
        return make_boxed_func(_module(module, inputs, staged.forward, staged.forward_outputs).forward)

    def partition(
        self, joint: fx.GraphModule, _: object, *, num_fwd_outputs: int, **__: object
    ) -> tuple[fx.GraphModule, fx.GraphModule]:
        if (self.has_subclasses or self.fills_in_gradients) and len(tangents_of(joint.graph)) > 1:
            part = "a tensor subclass" if self.has_subclasses else "an autograd.Function with several results"
            raise Unsupported(f"it has {part}, and lehr cannot tell which gradients an unused output leaves None")
        self.takes_none = not self.has_subclasses
        allow_absent_tangents(joint.graph)
        staged = self._stage(joint, num_fwd_outputs)
        self.forward_output_count = num_fwd_outputs
        backward = list(staged.host.nodes)[len(staged.forward) :]
        tensors, numbers = _saved_for_backward(staged, backward)
        inputs = staged.host.find_nodes(op="placeholder")
        primals, tangents = [node for node in inputs if not is_tangent(node)], list(filter(is_tangent, inputs))
        return (
            _module(joint, primals, staged.forward, [*staged.forward_outputs, *tensors, *numbers]),
            _module(joint, [*numbers, *tensors, *tangents], backward, staged.backward_outputs),
        )

    def forward(self, module: fx.GraphModule, _: object) -> Callable[..., Any]:
        metadata = TracingContext.get().fw_metadata
        mutated = {len(metadata.tokens) + i for i in self._note_writes(metadata)}
        _save_copies_of_mutated_inputs(module, self.forward_output_count, mutated)
        metadata.bw_donated_idxs = []  # the backward pass overwrites nothing, so it can be repeated
        return make_boxed_func(module.forward)

    @staticmethod
    def backward(module: fx.GraphModule, _: object) -> Callable[..., Any]:
        tangents = [i for i, node in enumerate(module.graph.find_nodes(op="placeholder")) if is_tangent(node)]
        nothing = (None,) * len(module.graph.output_node().args[0])

        def run(*inputs: Any) -> Any:
            if tangents and all(inputs[i] is None for i in tangents):
                return nothing
            if torch.is_grad_enabled():
                return _NoSecondGradient.apply(lambda: module.forward(*inputs), torch.empty(0, requires_grad=True))
            return module.forward(*inputs)

        return make_boxed_func(run)


class _CompiledGraph:
    """Stands for one of Dynamo's graphs. A call that lehr refuses has changed nothing, so PyTorch can repeat it."""

    def __init__(self, module: fx.GraphModule, compiled: Callable[..., Any], compilation: _Compilation) -> None:
        self.module, self.compiled = module, compiled
        self.written, self.takes_none = compilation.written, compilation.takes_none
        self.usual_overlaps: Overlaps | None = None

    def _overlaps_as_usual(self, inputs: Sequence[Any]) -> bool:
        if not self.written or active_fake_mode():  # DDP tries each piece on fake tensors
            return True
        found = overlaps(inputs, self.written)
        if self.usual_overlaps is None:  # this is the call that was compiled
            self.usual_overlaps = found
        return found == self.usual_overlaps

    def _run_compiled(self, inputs: Sequence[Any]) -> Any:
        first_node = next_sequence_number()
        outputs = self.compiled(*inputs)
        if self.takes_none:
            results = outputs if isinstance(outputs, list | tuple) else [outputs]
            pass_none_for_unused([*(inputs[i] for i in self.written), *results], inputs, first_node)
        return outputs

    def run(self, *inputs: Any) -> Any:
        try:
            if self._overlaps_as_usual(inputs):
                return self._run_compiled(inputs)
            cause = reason = (
                "it writes to an input, and its inputs overlap otherwise than in the call that was compiled"
            )
        except Error as error:
            cause, reason = f"a refusal of the kind {error.status.name}", f"lehr refused it ({error})"
        outputs = _in_pytorch(self.module)(*inputs)  # which raises a user's error as the user knows it
        warn(f"a call runs in PyTorch, since {reason}", cause)
        return outputs


def _backward_without_autocast() -> contextlib.AbstractContextManager[Any]:
    """As PyTorch advises to call it. By default AOTAutograd would cast the gradients of float32 regions to 16 bits."""
    config = torch._functorch.config
    is_default = getattr(config, "backward_pass_autocast", None) == "same_as_forward"
    return config.patch(backward_pass_autocast="off") if is_default else contextlib.nullcontext()


def _keeping_checks() -> contextlib.AbstractContextManager[Any]:
    """PyTorch 2.7 would drop this call as unused, and so go on with the result of a factorisation that has failed."""
    kept = {*fx.node._side_effectful_functions, torch.ops.aten._linalg_check_errors.default}
    return mock.patch.object(fx.node, "_side_effectful_functions", kept)


def _through_aot_autograd(
    module: fx.GraphModule, inputs: Sequence[Any], observe: Observer | None, warns: bool
) -> Callable[..., Any]:
    compilation = _Compilation(module, inputs)
    compiled = aot_autograd(
        fw_compiler=compilation.forward,
        bw_compiler=compilation.backward,
        inference_compiler=compilation.inference,
        partition_fn=compilation.partition,
    )(module, inputs)
    for staged in compilation.staged:
        for fallback in staged.fallbacks:
            count_fallback(fallback.op)
            if warns:
                warn_of(fallback)
        if observe:
            observe(staged)
    return _CompiledGraph(module, compiled, compilation).run


def compile_graph(
    module: fx.GraphModule, inputs: Sequence[Any], observe: Observer | None = None, *, warns: bool = True
) -> Callable[..., Any]:
    """`observe` is told what has become of the graph. Without `warns`, single ops fall back with no line."""
    try:
        with compiling(), _backward_without_autocast(), _keeping_checks():
            guard_signs(inputs)
            hide_untraceable_calls(module)
            make_traceable(module)
            drop_unused_attention_weights(module)
            with contextlib.suppress(Unsupported), compiling(), composites_kept_whole():
                return _through_aot_autograd(module, inputs, observe, warns)
            return _through_aot_autograd(module, inputs, observe, warns)  # in pieces, of which PyTorch can run any
    except Unsupported as why:
        whole = Fallback("a whole graph", str(why), "", is_general=False)
    count_fallback(whole.op)
    warn(f"a whole graph runs in PyTorch, since {whole.reason}")
    if observe:
        observe(Staged(fallbacks=[whole]))
    return _in_pytorch(module)


def backend(module: fx.GraphModule, inputs: Sequence[Any], **settings: Any) -> Callable[..., Any]:
    """What torch.compile(backend="lehr") calls for each graph."""
    for name, value in settings.items():
        warn(f"torch.compile's {name}={value!r} has no effect on lehr; leave it out")
    return compile_graph(module, inputs)
