#!/usr/bin/env python3
"""Run PyTorch's own OpInfo samples through torch.compile's lehr backend, in float32, forward and backward.

Each sample runs as it is, and then with the values of edge_values.py. The script appends a line for each op to the
results file, and goes on from there when it is started again. It needs the lehr package and expecttest. Exit status: 0
all is right, 1 a result was wrong or an op crashed, 3 there are ops left to run.
"""

import argparse
import collections
import contextlib
import functools
import io
import json
import logging
import random
import re
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from edge_values import ATOL, RTOL, copied, difference, edge_cases, in_other_loops, is_elementwise
from torch.testing._internal import common_methods_invocations as opinfo
from torch.utils._pytree import tree_leaves, tree_map_only

from lehr._backend import compile_graph
from lehr._context import _causes_told, shared_context
from lehr._stages import Staged

# From the best to the worst. An op is counted by the worst of its samples.
VERDICTS = ("not captured", "view", "compiled", "falls back", "wrong at edges", "wrong", "crash")
FAULTS = VERDICTS[-3:]
# lehr leaves these to PyTorch, whose own kernels may crash on edge values, or run without end.
UNSAFE_ON_EDGES = re.compile(r"linalg|cholesky|poisson")
Outcome = dict[str, Any]
# Takes an op, a sample and the options, as run_sample does.
Route = Callable[[Any, Any, argparse.Namespace], tuple[str, str, int]]


def outcome(function: Callable[..., Any], arguments: Any, dtype: torch.dtype = torch.float32) -> Outcome:
    """The results and the gradients, on copies of the arguments."""
    args, kwargs = copied(arguments, dtype)
    torch.default_generator.manual_seed(0)
    results = tree_leaves(function(*args, **kwargs))
    inputs = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor) and x.requires_grad]
    outputs = [y for y in results if isinstance(y, torch.Tensor) and y.requires_grad]
    found = {f"result {i}": y for i, y in enumerate(results)}
    if inputs and outputs:
        generator = torch.Generator().manual_seed(0)
        tangents = [torch.randn(y.shape, generator=generator).to(y.dtype) for y in outputs]
        gradients = torch.autograd.grad(outputs, inputs, tangents, allow_unused=True)
        found |= {f"gradient {i}": gradient for i, gradient in enumerate(gradients)}
    return found


def first_difference(op: Any, found: Outcome, eager: Outcome, exact: Outcome, *others: Outcome) -> str | None:
    if found.keys() != eager.keys():
        return f"it gives {list(found)}, and in eager mode {list(eager)}"
    for name in eager:
        rules = {"elementwise": is_elementwise(op), "checks_signs": is_elementwise(op) and name.startswith("result")}
        if why := difference(found[name], eager[name], exact.get(name), others=[x.get(name) for x in others], **rules):
            return f"{name}: {why}"
    return None


def plain_difference(found: Outcome, wanted: Outcome) -> str | None:
    """For a sample as it is. Edge values need a tolerance that follows their size, and these do not."""
    try:
        torch.testing.assert_close(found, wanted, rtol=RTOL, atol=ATOL, equal_nan=True, check_dtype=False)
    except (AssertionError, TypeError) as error:
        return " ".join(str(error).split())
    return None


class Trial:
    """One sample of an op, compiled once."""

    def __init__(self, op: Any, backend: Any, dynamic: bool) -> None:
        def function(*args: Any, **kwargs: Any) -> Any:
            return op.op(*args, **kwargs)

        self.op, self.function = op, function
        self.graphs: list[Staged] = []
        torch._dynamo.reset()
        backend = backend or functools.partial(compile_graph, observe=self.graphs.append)
        self.compiled = torch.compile(function, backend=backend, dynamic=dynamic)

    def is_random(self) -> bool:
        draws = any(graph.step and graph.step.signature.draws_random_numbers for graph in self.graphs)
        return draws or self.op.has_nondeterministic_output

    def judge(self, arguments: Any, *, is_edge: bool = False) -> tuple[str, str] | None:
        """What went wrong, if anything. It raises what eager mode does."""
        eager = outcome(self.function, arguments)
        try:
            found = outcome(self.compiled, arguments)
        except Exception as error:
            return "crash", " ".join(str(error).split())[:400]
        if self.is_random():
            found, eager = tree_map_only(torch.Tensor, torch.zeros_like, (found, eager))
        is_plainly_off = not is_edge and plain_difference(found, eager)
        if not is_plainly_off and not first_difference(self.op, found, eager, eager):
            return None
        exact, others = eager, []  # eager mode may have lost digits, or have two answers
        with contextlib.suppress(Exception):
            exact = outcome(self.function, arguments, torch.float64)
        for function in in_other_loops(self.op, self.function):
            with contextlib.suppress(Exception):
                others.append(outcome(function, arguments))
        why = first_difference(self.op, found, eager, exact, *others)
        why = why or (plain_difference(found, exact) if is_plainly_off else None)
        return ("wrong at edges" if is_edge else "wrong", why) if why else None

    def judge_edges(self, arguments: Any, seed: int) -> tuple[int, list[tuple[str, str]]]:
        """How many edge cases eager mode takes, and what went wrong with them."""
        count, faults = 0, []
        for name, case in edge_cases(self.op, arguments, seed):
            with contextlib.suppress(Exception):
                fault = self.judge(case, is_edge=True)
                count += 1
                faults += [(fault[0], f"{name}: {fault[1]}")] if fault else []
        return count, faults


def run_sample(op: Any, sample: Any, options: argparse.Namespace) -> tuple[str, str, int]:
    """The verdict, its details, and the number of edge cases."""
    arguments, trial = ((sample.input, *sample.args), sample.kwargs), Trial(op, None, options.dynamic)
    _causes_told.clear()
    with contextlib.redirect_stderr(io.StringIO()) as said:
        try:
            fault = trial.judge(arguments)
        except Exception:
            return "not captured", "eager mode fails", 0
        if fault and Trial(op, "eager", options.dynamic).judge(arguments):
            return "not captured", "Dynamo fails with no compiler behind it", 0
        fallbacks = sorted({f"{f.op} ({f.reason})" for graph in trial.graphs for f in graph.fallbacks})
        fallbacks += re.findall(r"a call runs in PyTorch.*", said.getvalue())
        has_step = any(graph.step for graph in trial.graphs)
        is_lehrs = has_step or any(fallback.startswith("lehr_eager") for fallback in fallbacks)
        takes_edges = is_lehrs and not fault and not any(map(UNSAFE_ON_EDGES.search, fallbacks))
        count, faults = trial.judge_edges(arguments, options.seed) if takes_edges else (0, [])
    if failures := re.findall(r".*slower eager backend|compiling it with PyTorch.*", said.getvalue()):
        if re.search("DataDependentOutputException|DynamicOutputShapeException", failures[0]):
            return "not captured", "a size depends on the data", count
        return "crash", failures[0], count
    if faults := [fault] if fault else faults:
        return max((verdict for verdict, _ in faults), key=VERDICTS.index), "; ".join(why for _, why in faults), count
    if fallbacks:
        return "falls back", " ".join(fallbacks), count
    return "compiled" if has_step else "view" if trial.graphs else "not captured", "", count


def chosen_samples(op: Any, options: argparse.Namespace) -> list[tuple[int, Any]]:
    """With their numbers. One with enough elements for all edge values comes first."""
    torch.manual_seed(options.seed)
    samples = list(enumerate(op.sample_inputs("cpu", torch.float32, requires_grad=op.supports_autograd)))
    random.Random(options.seed).shuffle(samples)
    sizes = [x.numel() if isinstance(x := sample.input, torch.Tensor) else 0 for _, sample in samples]
    if samples:
        samples.insert(0, samples.pop(max(range(len(sizes)), key=lambda i: min(sizes[i], 20))))
    return samples[: options.samples]


def run_op(route: Route, op: Any, options: argparse.Namespace) -> dict[str, Any]:
    verdicts, edge_count = [], 0
    for number, sample in chosen_samples(op, options):
        verdict, detail, count = route(op, sample, options)
        verdicts.append((VERDICTS.index(verdict), f"sample {number}: {detail}" if detail else ""))
        edge_count += count
        if len(verdicts) == options.fallback_samples and all(VERDICTS[rank] != "compiled" for rank, _ in verdicts):
            break
    rank, detail = max(verdicts, default=(0, "it has no samples"))
    return {"verdict": VERDICTS[rank], "detail": detail, "samples": len(verdicts), "edge_cases": edge_count}


def read_results(path: Path) -> dict[str, dict[str, Any]]:
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return {result["op"]: result for result in map(json.loads, lines)}


def summarise(results: dict[str, dict[str, Any]]) -> int:
    counts = collections.Counter(result["verdict"] for result in results.values())
    for name, result in results.items():
        if result["verdict"] in FAULTS:
            print(f"{name}: {result['verdict']}: {result['detail']:.400}")
    samples, edge_count = (sum(result[key] for result in results.values()) for key in ("samples", "edge_cases"))
    print(f"{len(results)} ops, {samples} samples, {edge_count} edge cases: ", end="")
    print(", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS))
    return int(any(counts[verdict] for verdict in FAULTS))


def parse_options(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("results", type=Path, help="a file of JSON lines")
    parser.add_argument("ops", nargs="*", help="run these again, and no others")
    parser.add_argument("--samples", type=int, default=1000, help="at most so many of each op")
    parser.add_argument("--fallback-samples", type=int, help="leave an op if none of so many was compiled")
    parser.add_argument("--seed", type=int, default=0, help="of the samples and their choice")
    parser.add_argument("--dynamic", action="store_true", help="make all sizes symbolic")
    parser.add_argument("--eager", action="store_true", help="use lehr's op-by-op backend, which compiles no C")
    parser.add_argument(
        "--compile-every", type=int, default=1, metavar="N", help="likewise, but for the elementwise ops and each Nth"
    )
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no op after so long")
    return parser.parse_intermixed_args()


def main(route: Route, description: str | None) -> int:
    options = parse_options(description)
    deadline = time.monotonic() + options.seconds
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    # Dynamo cannot trace this wrapper, and each sample is seeded anyway.
    opinfo.wrapper_set_seed = lambda function, *args, **kwargs: function(*args, **kwargs)
    done = read_results(options.results)
    with options.results.open("a", encoding="utf-8") as file:
        for number, op in enumerate(opinfo.op_db):
            is_wanted = op.full_name in options.ops if options.ops else op.full_name not in done
            if not is_wanted or torch.float32 not in op.supported_dtypes("cpu"):
                continue
            if time.monotonic() > deadline:
                return summarise(read_results(options.results)) or 3
            is_compiled = is_elementwise(op) or number % options.compile_every == 0
            of_op = argparse.Namespace(**vars(options) | {"eager": options.eager or not is_compiled})
            shared_context.use_compiler(not of_op.eager)
            # This line stands if the process dies.
            died = {
                "op": op.full_name,
                "verdict": "crash",
                "detail": "the process ended",
                "samples": 0,
                "edge_cases": 0,
            }
            print(json.dumps(died), file=file, flush=True)
            with contextlib.redirect_stderr(io.StringIO()):
                print(json.dumps({"op": op.full_name, **run_op(route, op, of_op)}), file=file, flush=True)
    return summarise(read_results(options.results))


if __name__ == "__main__":
    sys.exit(main(run_sample, __doc__))
