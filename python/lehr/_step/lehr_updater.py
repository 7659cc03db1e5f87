"""Records, keeps and runs the programs of a TrainStep: each has a batch's gradients, and keeps them or updates."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import torch
from torch import nn

from lehr._context import Context
from lehr._gpu import gpu_of
from lehr._graph import Graph, record
from lehr._library import lib
from lehr._replay import Step
from lehr._step import obstacles
from lehr._step.gradients import custom_gradient
from lehr._step.mirror import Mirror, Trained, named_parameters, structure_of
from lehr._step.options import Options
from lehr._step.ranks import Collectives, Ranks
from lehr._tf32 import allowed_tf32
from lehr._values import Value

# Records the arguments and the results of a program, and gives its loss's sum and weight.
Recorder = Callable[[Graph], tuple[Value, Value]]


class Program(NamedTuple):
    step: Step
    is_last: bool  # of an update's microbatches, so that it updates
    used: Sequence[Trained]


class LehrUpdater:
    def __init__(
        self, model: nn.Module, optimizer: torch.optim.Optimizer, options: Options, ranks: Ranks | None
    ) -> None:
        """Raises Unsupported."""
        self.parameters = named_parameters(model, optimizer)
        self._optimizer, self._structure = optimizer, structure_of(optimizer)
        self._context = Context(gpu_of(self.parameters.values()))
        obstacles.check_memory(self.parameters, self._context.alignment)
        self._collectives = ranks and Collectives(ranks, self._context)
        self._mirror = Mirror(self.parameters, optimizer, options, self._context)
        self._programs: dict[tuple[bool, Hashable, Hashable], Program] = {}
        self._settings: Hashable = None
        self.trained = self._mirror.trained

    def fits(self) -> bool:
        """Whether the optimizer still has the parameters that it had. Raises Unsupported if they have moved badly."""
        if self._structure != structure_of(self._optimizer):
            return False
        if self._mirror.has_moved():
            obstacles.check_memory(self.parameters, self._context.alignment)
        return True

    @property
    def grad_norm(self) -> float | None:
        norm = lib.lehr_grad_norm(self._mirror.pointer)
        return None if math.isnan(norm) else norm

    def drop(self) -> None:
        lib.lehr_zero_grad(self._mirror.pointer)
        self._mirror.end_update()

    def follow(self) -> None:
        """Catches up with the torch optimizer. Call it before `program`."""
        self._settings = self._mirror.follow(), self._context.gpu and allowed_tf32()

    def compiled(self, source: Hashable, is_last: bool) -> Program | None:
        return self._programs.get((is_last, source, self._settings))

    def program(self, source: Hashable, is_last: bool, recorder: Recorder) -> Program:
        """Compiles it if `source`, which stands for what the recorder records, is new."""
        key = (is_last, source, self._settings)
        if key not in self._programs:
            with record(self._context) as graph:
                total, weight = recorder(graph)
                used = [
                    trained
                    for trained in self.trained.values()
                    if trained.is_trained
                    and lib.lehr_has_grad(graph.pointer, total.code, graph.input(trained.tensor).code)
                ]
                minimize = lib.lehr_minimize_score if is_last else lib.lehr_accumulate
                minimize(graph.pointer, self._mirror.pointer, lib.lehr_score(sum=total.code, weight=weight.code))
                step = graph.keep()
            if not is_last:  # an update adds what the microbatches that were recorded before it can have kept
                self._programs = {other: kept for other, kept in self._programs.items() if not kept.is_last}
            self._programs[key] = Program(step, is_last, used)
        return self._programs[key]

    def run(self, program: Program, sizes: tuple[int, ...], arguments: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        with self._collectives.guard() if self._collectives and program.is_last else contextlib.nullcontext():
            results = program.step(sizes, arguments)
        for trained in program.used:
            trained.is_used = True
        if program.is_last:
            self._mirror.publish()
        return results

    def add(self, total: float, weight: float, is_last: bool) -> None:
        """Takes a microbatch's gradients from `p.grad`. The same exchange follows as after a whole step."""
        self.follow()
        used = tuple(t for t in self.trained.values() if t.is_trained and t.parameter.grad is not None)
        gradients = [trained.stored_gradient(trained.parameter.grad) for trained in used]
        score = torch.tensor([total, weight], dtype=torch.float64, device="cpu")

        def recorder(graph: Graph) -> tuple[Value, Value]:
            numbers = graph.argument(score)
            seed = numbers.select(0, 0).op("detach")
            scaled = [graph.argument(gradient) * graph.value(seed, gradient.dtype) for gradient in gradients]
            return custom_gradient(graph, seed, [graph.input(t.tensor) for t in used], scaled), numbers.select(0, 1)

        self.run(self.program(used, is_last, recorder), (), [score, *gradients])
        for p in self.parameters.values():
            p.grad = None
