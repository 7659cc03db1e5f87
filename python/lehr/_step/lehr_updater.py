"""Records, keeps and runs the programs of a TrainStep: each has a batch's gradients, and keeps them or updates."""

from __future__ import annotations

import contextlib
import ctypes
import math
from collections.abc import Callable, Hashable, Sequence
from ctypes import c_double, c_void_p
from typing import Any, NamedTuple

import torch
from torch import nn

from lehr._context import Context, Error, Status, Unsupported
from lehr._graph import Graph, record
from lehr._library import VALUE, declare, lib
from lehr._replay import Step
from lehr._step import obstacles
from lehr._step.mirror import Mirror, Trained, named_parameters, structure_of
from lehr._step.options import Options
from lehr._step.ranks import Collectives, Ranks
from lehr._step.score import Score
from lehr._step.trace import Trace
from lehr._translate import example_of, translate
from lehr._values import Value


class _Score(ctypes.Structure):
    _fields_ = (("sum", VALUE), ("weight", VALUE))


declare("minimize_score", VALUE, c_void_p, c_void_p, _Score)
declare("accumulate", None, c_void_p, c_void_p, _Score)
declare("zero_grad", None, c_void_p)
declare("grad_norm", c_double, c_void_p)

# Records the arguments and the results of a program, and gives its loss's sum and weight.
Recorder = Callable[[Graph], tuple[Value, Value]]


class Call(NamedTuple):
    step: Step
    sizes: tuple[int, ...]
    arguments: Sequence[torch.Tensor]


def _storage(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else 0


def _value_of(graph: Graph, trained: Trained) -> Value:
    return graph.input(trained.tensor).permute(sorted(range(len(trained.order)), key=trained.order.__getitem__))


def _record_loss(graph: Graph, trace: Trace, roles: Sequence[Trained | None]) -> tuple[Value, Value]:
    inputs = [
        _value_of(graph, role) if role else graph.argument(example) if isinstance(example, torch.Tensor) else None
        for role, example in zip(roles, trace.examples)
    ]
    total, weight, *results = translate(graph, trace.module, inputs)
    if not graph.signature.symbols.keys() <= trace.sources.keys():
        raise Unsupported("a dynamic size is no input's")
    for value, node in zip(results, trace.module.graph.output_node().args[0][2:]):
        graph.result(value, example_of(node))
    return total, weight


class LehrUpdater:
    def __init__(
        self, model: nn.Module, optimizer: torch.optim.Optimizer, options: Options, ranks: Ranks | None
    ) -> None:
        parameters = named_parameters(model, optimizer)
        obstacles.check_memory(parameters.items())
        self.structure = structure_of(optimizer)
        self._model, self._context = model, Context()
        self._collectives = ranks and Collectives(ranks, self._context)
        self._mirror = Mirror(parameters, optimizer, options, self._context)
        self._steps: dict[tuple[bool, Hashable, Hashable], Step] = {}
        self._gaps: dict[Trace, Unsupported] = {}
        self.is_updating = False

    @property
    def grad_norm(self) -> float | None:
        norm = lib.lehr_grad_norm(self._mirror.pointer)
        return None if math.isnan(norm) else norm

    def drop(self) -> None:
        self.is_updating = False
        lib.lehr_zero_grad(self._mirror.pointer)
        self._clear_grads()

    def _clear_grads(self) -> None:
        for trained in self._mirror.trained.values():
            if trained.parameter.grad is not None:
                trained.parameter.grad = None

    def _step(self, source: Hashable, is_last: bool, recorder: Recorder) -> Step:
        key = (is_last, source, self._mirror.follow())
        if key not in self._steps:
            with record(self._context) as graph:
                score = _Score(*(value.code for value in recorder(graph)))
                (lib.lehr_minimize_score if is_last else lib.lehr_accumulate)(
                    graph.pointer, self._mirror.pointer, score
                )
                step = graph.keep()
            if not is_last:  # an update adds what the microbatches that were recorded before it can have kept
                self._steps = {other: kept for other, kept in self._steps.items() if not other[0]}
            self._steps[key] = step
        return self._steps[key]

    def _run(self, call: Call, is_last: bool) -> list[torch.Tensor]:
        self.is_updating = is_last
        with self._collectives.guard() if self._collectives and is_last else contextlib.nullcontext():
            results = call.step(call.sizes, call.arguments)
            if is_last:
                self._mirror.publish()
        self.is_updating = False
        return results

    # With lehr's gradients

    def _role_of(self, x: Any) -> Trained | None:
        if not (isinstance(x, torch.Tensor) and x.requires_grad):
            return None
        trained = self._mirror.trained.get(id(x))
        if trained is None:
            name = next((name for name, p in self._model.named_parameters() if p is x), "a tensor of the loss")
            raise Unsupported(f"{name} requires a gradient, and is not in the optimizer")
        obstacles.check_parameter(trained.name, x)
        return trained

    def prepare(self, trace: Trace, inputs: Sequence[Any], is_last: bool) -> Call:
        """Compiles the program if it is new. Raises Unsupported."""
        roles = tuple(map(self._role_of, inputs))
        if trace not in self._gaps:
            try:
                step = self._step((trace, roles), is_last, lambda graph: _record_loss(graph, trace, roles))
            except Unsupported as gap:
                self._gaps[trace] = gap
        if trace in self._gaps:
            raise Unsupported(str(self._gaps[trace]), self._gaps[trace].op)
        sizes = tuple(trace.sources[symbol].read(inputs) for symbol in step.signature.symbols)
        return Call(step, sizes, self._arguments(trace, inputs, roles))

    def _arguments(self, trace: Trace, inputs: Sequence[Any], roles: Sequence[Trained | None]) -> list[torch.Tensor]:
        """None may change while the program runs, and the graph takes each input that it writes to for unshared."""
        weights = {
            _storage(trained.parameter) for trained in self._mirror.trained.values() if trained.parameter.requires_grad
        }
        storages = {i: _storage(x) for i, x in enumerate(inputs) if isinstance(x, torch.Tensor) and not roles[i]}
        written = {storages.get(i) for i in trace.written} - {0}
        if written & weights or sum(storage in written for storage in storages.values()) > len(written):
            raise Unsupported("the loss writes to a tensor that shares its memory with another")
        return [inputs[i].clone() if storage in weights else inputs[i] for i, storage in storages.items()]

    def run(self, trace: Trace, inputs: Sequence[Any], is_last: bool) -> list[Any]:
        """Stands in for Dynamo's graph."""
        call = self.prepare(trace, inputs, is_last)
        self._clear_grads()
        try:
            results = self._run(call, is_last)
        except Error as error:
            if error.status == Status.SHAPE:  # nothing has run
                self.is_updating = False
                raise Unsupported(f"its program does not fit these sizes: {error}") from None
            raise
        return finish(trace, inputs, results)

    # With autograd's

    def backward(self, score: Score, is_last: bool) -> None:
        """The same exchange follows as on a rank that has captured its loss."""
        self._clear_grads()
        score.sum.backward()
        used = tuple(trained for trained in self._mirror.trained.values() if trained.parameter.grad is not None)
        gradients = [trained.as_stored(trained.parameter.grad.to_dense()).contiguous() for trained in used]
        self._clear_grads()
        self._give(torch.tensor([score.sum.item(), float(score.weight)], dtype=torch.float64), used, gradients, is_last)

    def flush(self) -> None:
        self._give(torch.zeros(2, dtype=torch.float64), (), [], is_last=True)

    def _give(
        self, score: torch.Tensor, used: tuple[Trained, ...], gradients: Sequence[torch.Tensor], is_last: bool
    ) -> None:
        def recorder(graph: Graph) -> tuple[Value, Value]:
            """A loss that has these gradients, and the score's value."""
            numbers = graph.argument(score)
            total = numbers.select(0, 0)
            for trained, gradient in zip(used, gradients):
                weight = graph.input(trained.tensor)
                total += ((weight - weight.op("detach")) * graph.argument(gradient)).sum()
            return total, numbers.select(0, 1)

        self._run(Call(self._step(used, is_last, recorder), (), [score, *gradients]), is_last)


def finish(trace: Trace, inputs: Sequence[Any], results: Sequence[torch.Tensor]) -> list[Any]:
    """Makes the graph's writes to its inputs, and gives its outputs."""
    count = len(results) - len(trace.written)
    for position, contents in zip(trace.written, results[count:]):
        inputs[position].copy_(contents)
    return [result.item() if i in trace.numbers else result for i, result in enumerate(results[:count])]
