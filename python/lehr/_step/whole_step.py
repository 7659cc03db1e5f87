"""Runs a traced loss as one program, with its backward pass and its update."""

from __future__ import annotations

import collections
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import nn

from lehr._checkpoints import checkpoint_of, has_checkpoints, set_checkpoint
from lehr._context import Error, Status, Unsupported
from lehr._graph import Graph
from lehr._internals import compiling
from lehr._library import lib
from lehr._replay import Step
from lehr._step.callbacks import Callback, record_callback
from lehr._step.capture import Gap, SymbolicGap
from lehr._step.gradients import custom_gradient
from lehr._step.lehr_updater import LehrUpdater, Program
from lehr._step.mirror import Trained, parameters_of, storage_of
from lehr._step.obstacles import BackendCan
from lehr._step.outputs import make_output
from lehr._step.trace import Trace
from lehr._translate import example_of, translate
from lehr._values import Value

Roles = Sequence[Trained | None]  # for each input of a trace, the parameter that it is
# Each TrainStep with its optimizer. It drops the gradients that others give its parameters, as a GAN's generator does.
optimizers_of_steps: weakref.WeakKeyDictionary[object, torch.optim.Optimizer] = weakref.WeakKeyDictionary()


class Call(NamedTuple):
    program: Program
    sizes: tuple[int, ...]
    arguments: Sequence[torch.Tensor]

    @property
    def step(self) -> Step:
        return self.program.step

    @property
    def callbacks(self) -> Sequence[Callback]:
        return self.step.signature.callbacks


def _value_of(graph: Graph, trained: Trained) -> Value:
    return graph.input(trained.tensor).unpermute(trained.order)


def _with_zero_gradients(graph: Graph, total: Value, reached: Sequence[Value]) -> Value:
    """A rule may drop an operand that has no say in its result, as one that is overwritten. Autograd gives that a
    gradient of zeros, with which weight decay and momentum go on."""
    dropped = [x for x in reached if not lib.lehr_has_grad(graph.pointer, total.code, x.code)]
    if not dropped:
        return total
    zeros = [graph.full(x.shape, 0, x.dtype) for x in dropped]
    return total + custom_gradient(graph, graph.value(0, total.dtype).op("detach"), dropped, zeros)


def _record_loss(graph: Graph, trace: Trace, roles: Roles) -> tuple[Value, Value]:
    inputs = [
        _value_of(graph, role) if role else graph.argument(example) if isinstance(example, torch.Tensor) else None
        for role, example in zip(roles, trace.examples)
    ]
    enter = (lambda node: set_checkpoint(graph, checkpoint_of(node))) if has_checkpoints(trace.module.graph) else id
    total, weight, *results = translate(graph, trace.module, inputs, enter, record_callback)
    for value, node in zip(results, trace.module.graph.output_node().args[0][2:]):
        graph.result(value, example_of(node))
    if not graph.signature.symbols.keys() <= trace.sources.keys():
        raise Unsupported("a dynamic size is no input's")
    reached = [x for i, x in enumerate(inputs) if x is not None and roles[i] and i in trace.reached]
    return _with_zero_gradients(graph, total.widened(), reached), weight.widened()


def _write(targets: Sequence[torch.Tensor], contents: Sequence[torch.Tensor]) -> None:
    """A GPU copies a list in one launch if all of it has one dtype."""
    kinds = collections.defaultdict(list)
    for target, source in zip(targets, contents):
        kinds[target.dtype, target.device].append((target, source))
    with torch.no_grad():
        for pairs in kinds.values():
            torch._foreach_copy_(*zip(*pairs))


def _gap(trace: Trace, reason: str, op: str | None = None) -> Unsupported:
    return (SymbolicGap if trace.sources else Gap)(reason, op)


class WholeStep:
    def __init__(self, model: nn.Module, updater: LehrUpdater) -> None:
        self._model, self.updater = model, updater
        self._gaps: dict[Trace, tuple[str, str | None]] = {}

    def _roles(self, trace: Trace, inputs: Sequence[Any]) -> Roles:
        """PyTorch 2.7 keeps a graph when a parameter is frozen or thawed, so the trace cannot say which are trained."""
        roles: list[Trained | None] = [None] * len(inputs)
        for i in trace.tensors:
            if inputs[i].requires_grad:
                roles[i] = self.updater.trained.get(id(inputs[i]))
        self._check_untrained([inputs[i] for i in trace.tensors if not roles[i] and i in trace.reached])
        return tuple(roles)

    def _check_untrained(self, reached: Sequence[torch.Tensor]) -> None:
        """That nobody waits for the gradients of these."""
        if not (wanting := [x for x in reached if x.requires_grad]):
            return
        of_steps = {id(p) for optimizer in optimizers_of_steps.values() for p in parameters_of(optimizer)}
        for x in wanting:
            if id(x) not in of_steps:
                name = next((name for name, p in self._model.named_parameters() if p is x), "a tensor of the loss")
                raise BackendCan(f"{name} requires a gradient, and is not in the optimizer")

    def prepare(self, trace: Trace, inputs: Sequence[Any], is_last: bool) -> Call:
        """Compiles the program if it is new. Raises Unsupported."""
        if trace in self._gaps:
            raise _gap(trace, *self._gaps[trace])
        roles = self._roles(trace, inputs)
        self.updater.follow()
        program = self.updater.compiled((trace, roles), is_last)
        if not program:
            try:
                with compiling():
                    program = self.updater.program((trace, roles), is_last, lambda g: _record_loss(g, trace, roles))
            except Unsupported as gap:
                refusal = gap.__cause__ if isinstance(gap.__cause__, Error) else None
                self._gaps[trace] = (f"lehr cannot compile it ({refusal})" if refusal else str(gap), gap.op)
                raise _gap(trace, *self._gaps[trace]) from None
        sizes = tuple(trace.sources[symbol].read(inputs) for symbol in program.step.signature.symbols)
        return Call(program, sizes, self._arguments(trace, inputs, roles))

    def _arguments(self, trace: Trace, inputs: Sequence[Any], roles: Roles) -> list[torch.Tensor]:
        """None may change while the program runs, and the graph takes each input that it writes to for unshared."""
        weights = {trained.storage for trained in self.updater.trained.values() if trained.is_trained}
        storages = {i: storage_of(inputs[i]) for i in trace.tensors if not roles[i]}
        written = {storages.get(i) for i in trace.written} - {0}
        if written & weights or sum(storage in written for storage in storages.values()) > len(written):
            raise Unsupported("the loss writes to a tensor that shares its memory with another")
        return [inputs[i].detach().clone() if storage in weights else inputs[i] for i, storage in storages.items()]

    def run(self, trace: Trace, inputs: Sequence[Any], call: Call) -> list[Any]:
        """Stands in for Dynamo's graph: it makes the graph's writes to its inputs, and gives its outputs."""
        try:
            results = self.updater.run(call.program, call.sizes, call.arguments)
        except Error as error:
            if error.status == Status.SHAPE:  # nothing has run
                raise _gap(trace, f"its program does not fit these sizes: {error}") from None
            raise
        finally:
            if errors := call.step.signature.errors:  # which is the cause of a refusal, if there is one
                raise errors.pop() from None
        if trace.written:
            _write([inputs[i] for i in trace.written], results[-len(trace.written) :])
        return [make_output(output, inputs, results, trace.sources) for output in trace.outputs]
