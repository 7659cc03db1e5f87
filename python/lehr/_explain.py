"""lehr.explain: what a function, a module or a TrainStep compiles to."""

from __future__ import annotations

import contextlib
import inspect
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import fx, nn
from torch.nn.parallel import DistributedDataParallel

from lehr._backend import compile_graph
from lehr._context import Unsupported
from lehr._internals import (
    OptimizedModule,
    TracingContext,
    cache_entries,
    check,
    first_line,
    get_compilation_metrics,
    graph_break_reasons,
    innermost_fn,
    reset_code,
)
from lehr._report import Program, Record, Report, describe, make_report
from lehr._stages import Fallback, Staged
from lehr._step.train_step import TrainStep
from lehr._translate import source_line
from lehr._undo import Undo, undone

_DDP_CUT = (
    "DistributedDataParallel has the graph cut after each bucket of gradients; "
    "lehr.TrainStep needs no cut, and torch._dynamo.config.optimize_ddp = False turns it off"
)
_SCALAR_REMEDY = "torch._dynamo.config.capture_scalar_outputs = True keeps it in the graph"


def _place(file: str | None, line: int | None) -> str:
    return f"{Path(file).name}:{line}" if file else ""


def _summary(reason: str) -> str:
    if "capture_scalar_outputs" in reason or "Tensor.item" in reason:
        return f"a tensor is read as a number; {_SCALAR_REMEDY}"
    return first_line(reason)


def _record_of(fallback: Fallback) -> Record:
    return Record(op=fallback.op, reason=fallback.reason, where=fallback.where)


def _break_of(reason: str, stack: Sequence[traceback.FrameSummary]) -> Record:
    frames = [frame for frame in stack if not frame.filename.startswith(torch.__path__[0])] or stack
    return Record(reason=_summary(reason), where=_place(frames[-1].filename, frames[-1].lineno) if frames else "")


def _skipped_functions(since_us: int) -> Iterator[Record]:
    """A break within a loop costs Dynamo the whole function."""
    for frame in get_compilation_metrics():
        if frame.fail_reason and (frame.start_time_us or 0) >= since_us:
            where = _place(
                frame.fail_user_frame_filename or frame.co_filename,
                frame.fail_user_frame_lineno or frame.co_firstlineno,
            )
            yield Record(reason=f"all of {frame.co_name} runs in PyTorch: {_summary(frame.fail_reason)}", where=where)


def _is_ddps(reason: Any) -> bool:
    return "DDPOptimizer" in str(reason.reason)


class _Onlooker:
    """A backend that compiles as lehr's does, and takes notes."""

    def __init__(self, undo: Undo) -> None:
        self._undo = undo
        self._latest_frame: object = None
        self.graphs = 0
        self.programs: list[Program] = []
        self.cuts: list[Record] = []
        self.fallbacks: list[Record] = []
        self.parameters: list[list[nn.Parameter]] = []  # of each graph

    def _observe(self, staged: Staged) -> None:
        self.programs += [describe(staged.step)] if staged.step else []
        self.fallbacks += map(_record_of, staged.fallbacks)

    def _note_cut(self, module: fx.GraphModule) -> None:
        """DDP's pieces of one graph come one after another, from one frame."""
        frame = TracingContext.try_get()
        if frame is self._latest_frame:
            calls = (node for node in module.graph.nodes if node.op.startswith("call_"))
            self.cuts.append(Record(reason=_DDP_CUT, where=next((_place(*source_line(node)) for node in calls), "")))
        self._latest_frame = frame

    def __call__(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        self.graphs += 1
        self._note_cut(module)
        examples = [node.meta.get("example_value") for node in module.graph.find_nodes(op="placeholder")]
        is_written = [getattr(example, "_version", 0) > 0 for example in examples]
        compiled = compile_graph(module, inputs, self._observe)
        parameters: list[nn.Parameter] = []
        self.parameters.append(parameters)

        def run(*inputs: Any) -> Any:
            parameters[:] = [x for x in inputs if type(x) is nn.Parameter and x.requires_grad]
            for x, written in zip(inputs, is_written):
                if written or not isinstance(x, nn.Parameter):  # batch_norm leaves no sign that it writes
                    self._undo.keep(x)
            return compiled(*inputs)

        return run

    def buckets(self, ddp: DistributedDataParallel) -> list[Record]:
        """In the order of the backward pass."""
        names = {id(p): name for name, p in ddp.module.named_parameters()}
        members = ([p for p in parameters if id(p) in names] for parameters in reversed(self.parameters))
        return [
            Record(bytes=sum(p.nbytes for p in bucket), parameters=[names[id(p)] for p in bucket], overlaps=[])
            for bucket in members
            if bucket
        ]


@contextlib.contextmanager
def _leaving_no_graphs() -> Iterator[None]:
    """Dynamo would count them against its limit of recompiles. Code that was compiled before keeps its graphs."""
    seen = torch._dynamo.convert_frame.input_codes
    compiled_before = {id(code) for reference in seen.seen if (code := reference()) and cache_entries(code)}
    try:
        with torch._dynamo.config.patch(recompile_limit=torch._dynamo.config.accumulated_recompile_limit):
            yield
    finally:
        for reference in seen.seen:
            if (code := reference()) and id(code) not in compiled_before:
                reset_code(code)


def _uncompiled(target: Any) -> Any:
    while isinstance(target, OptimizedModule):
        target = target._orig_mod
    if inspect.isfunction(target):
        return innermost_fn(target)
    return target


def _explain_call(target: Callable[..., Any], args: Any, kwargs: Any) -> Report:
    target = _uncompiled(target)
    ddp = target if isinstance(target, DistributedDataParallel) else None
    known, start_us = len(graph_break_reasons), time.time_ns() // 1000
    # DDP's own forward would wait for the other ranks, and then expect a backward pass.
    within = ddp._inside_ddp_forward() if ddp else contextlib.nullcontext()
    with undone(target, (args, kwargs)) as undo, _leaving_no_graphs(), within:
        onlooker = _Onlooker(undo)
        # Lightning has torch.compile make a deep copy of its arguments, which leaves only a function alone.
        compiled = torch.compile(_uncompiled(ddp.module) if ddp else target, backend=lambda *graph: onlooker(*graph))
        compiled(*args, **kwargs)
    breaks = [_break_of(str(r.reason), r.user_stack) for r in graph_break_reasons[known:] if not _is_ddps(r)]
    breaks += _skipped_functions(start_us)
    if not breaks and not onlooker.graphs:
        breaks.append(Record(reason="Dynamo has captured no op; TORCH_LOGS=dynamo says why", where=""))
    distinct = {record.where or record.reason: record for record in breaks}  # each caller breaks there again
    buckets = onlooker.buckets(ddp) if ddp else []
    return make_report(
        onlooker.programs, onlooker.graphs, [*distinct.values(), *onlooker.cuts], onlooker.fallbacks, buckets
    )


def _explain_step(step: TrainStep, args: Any, kwargs: Any) -> Report:
    try:
        call = step._rehearse(args, kwargs)
    except Unsupported as obstacle:
        fallbacks = [Record(op=obstacle.op, reason=str(obstacle), where="")] if obstacle.op else []
        return make_report([], 0, [Record(reason=f"the step runs in PyTorch, since {obstacle}", where="")], fallbacks)
    fallbacks = [_record_of(callback.fallback) for callback in call.callbacks]
    return make_report([describe(call.step, call.sizes)], 1, [], fallbacks)


def explain(target: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """What `target(*args, **kwargs)` compiles to: its graphs, where and why they break, and their kernels.

    The target is a function, a module, a DistributedDataParallel or a TrainStep, and is left as it was. One rank may
    call this alone.
    """
    try:
        check()
    except Unsupported as why:
        return make_report([], 0, [Record(reason=f"the call runs in PyTorch, since {why}", where="")])
    return _explain_step(target, args, kwargs) if isinstance(target, TrainStep) else _explain_call(target, args, kwargs)
