#!/usr/bin/env python3
"""Run PyTorch's own OpInfo samples through torch.compile's lehr backend, in float32, forward and backward.

It appends a line for each op to the results file, and goes on from there when it is started again. It needs the lehr
package and expecttest. Exit status: 0 all is right, 1 a result was wrong or an op crashed, 3 there are ops left to run.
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
from torch.testing._internal import common_methods_invocations as opinfo
from torch.utils._pytree import tree_leaves, tree_map_only

from lehr._backend import compile_graph
from lehr._context import _causes_told, shared_context
from lehr._stages import Staged

# From the best to the worst. An op is counted by the worst of its samples.
VERDICTS = ("not captured", "view", "compiled", "falls back", "wrong", "crash")
TOLERANCE = {"rtol": 2e-4, "atol": 2e-5, "equal_nan": True}


def outcome(function: Callable[..., Any], sample: Any, dtype: torch.dtype = torch.float32) -> list[Any]:
    """The results and the gradients, on copies of the sample that lie as it does."""

    def copy(x: torch.Tensor) -> torch.Tensor:
        if x.layout != torch.strided:
            return x
        storage = torch.empty(0, dtype=x.dtype).set_(x.untyped_storage()).clone()
        storage = storage.to(dtype) if x.dtype == torch.float32 else storage
        return storage.as_strided(x.shape, x.stride(), x.storage_offset()).detach().requires_grad_(x.requires_grad)

    args, kwargs = tree_map_only(torch.Tensor, copy, ((sample.input, *sample.args), sample.kwargs))
    torch.manual_seed(0)
    results = tree_leaves(function(*args, **kwargs))
    inputs = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor) and x.requires_grad]
    outputs = [y for y in results if isinstance(y, torch.Tensor) and y.requires_grad]
    if not inputs or not outputs:
        return results
    generator = torch.Generator().manual_seed(0)
    tangents = [torch.randn(y.shape, generator=generator).to(y.dtype) for y in outputs]
    gradients = torch.autograd.grad(outputs, inputs, tangents, allow_unused=True)
    return results + [torch.zeros_like(x) if gradient is None else gradient for x, gradient in zip(inputs, gradients)]


def difference(found: list[Any], expected: list[Any], compares_values: bool) -> str | None:
    if not compares_values:
        found, expected = tree_map_only(torch.Tensor, torch.zeros_like, (found, expected))
    try:
        torch.testing.assert_close(found, expected, **TOLERANCE)
    except AssertionError as error:
        return " ".join(str(error).split())
    return None


def is_right_in_float64(function: Callable[..., Any], sample: Any, found: list[Any]) -> bool:
    """Where the two differ, it may be PyTorch's float32 that has lost digits."""
    with contextlib.suppress(Exception):
        torch.testing.assert_close(found, outcome(function, sample, torch.float64), check_dtype=False, **TOLERANCE)
        return True
    return False


def judge(op: Any, sample: Any, backend: Any, dynamic: bool, is_random: Callable[[], bool]) -> tuple[str, str] | None:
    """What went wrong, if anything."""

    def function(*args: Any, **kwargs: Any) -> Any:
        return op.op(*args, **kwargs)

    expected = outcome(function, sample)
    torch._dynamo.reset()
    try:
        found = outcome(torch.compile(function, backend=backend, dynamic=dynamic), sample)
    except Exception as error:
        return "crash", " ".join(str(error).split())[:400]
    why = difference(found, expected, not (op.has_nondeterministic_output or is_random()))
    return ("wrong", why) if why and not is_right_in_float64(function, sample, found) else None


def run_sample(op: Any, sample: Any, dynamic: bool) -> tuple[str, str]:
    graphs: list[Staged] = []

    def is_random() -> bool:
        return any(graph.step and graph.step.signature.draws_random_numbers for graph in graphs)

    _causes_told.clear()
    try:
        with contextlib.redirect_stderr(io.StringIO()) as said:
            fault = judge(op, sample, functools.partial(compile_graph, observe=graphs.append), dynamic, is_random)
    except Exception:
        return "not captured", "eager mode fails"
    if failed_builds := re.findall(r".*slower eager backend", said.getvalue()):
        return "crash", failed_builds[0]
    if fault:
        is_pytorchs = judge(op, sample, "aot_eager", dynamic, is_random)
        return ("not captured", "PyTorch's own aot_eager backend fails too") if is_pytorchs else fault
    fallbacks = sorted({f"{fallback.op} ({fallback.reason})" for graph in graphs for fallback in graph.fallbacks})
    fallbacks += re.findall(r"a call runs in PyTorch.*", said.getvalue())
    if fallbacks:
        return "falls back", " ".join(fallbacks)
    return "compiled" if any(graph.step for graph in graphs) else "view" if graphs else "not captured", ""


def run_op(op: Any, options: argparse.Namespace) -> dict[str, Any]:
    torch.manual_seed(options.seed)
    samples = list(enumerate(op.sample_inputs("cpu", torch.float32, requires_grad=op.supports_autograd)))
    random.Random(options.seed).shuffle(samples)
    verdicts = []
    for number, sample in samples[: options.samples]:
        verdict, detail = run_sample(op, sample, options.dynamic)
        verdicts.append((VERDICTS.index(verdict), f"sample {number}: {detail}" if detail else ""))
        if len(verdicts) == options.fallback_samples and all(VERDICTS[rank] != "compiled" for rank, _ in verdicts):
            break
    rank, detail = max(verdicts, default=(0, "it has no samples"))
    return {"verdict": VERDICTS[rank], "detail": detail, "samples": len(verdicts)}


def read_results(path: Path) -> dict[str, dict[str, Any]]:
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return {result["op"]: result for result in map(json.loads, lines)}


def summarise(results: dict[str, dict[str, Any]]) -> int:
    counts = collections.Counter(result["verdict"] for result in results.values())
    for name, result in results.items():
        if result["verdict"] in ("wrong", "crash"):
            print(f"{name}: {result['verdict']}: {result['detail']}")
    print(f"{len(results)} ops, {sum(result['samples'] for result in results.values())} samples: ", end="")
    print(", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS))
    return int(counts["wrong"] + counts["crash"] > 0)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="a file of JSON lines")
    parser.add_argument("ops", nargs="*", help="run these again, and no others")
    parser.add_argument("--samples", type=int, default=1000, help="at most so many of each op")
    parser.add_argument("--fallback-samples", type=int, help="leave an op if none of so many was compiled")
    parser.add_argument("--seed", type=int, default=0, help="of the samples and their choice")
    parser.add_argument("--dynamic", action="store_true", help="make all sizes symbolic")
    parser.add_argument("--eager", action="store_true", help="use lehr's op-by-op backend, which compiles no C")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no op after so long")
    return parser.parse_intermixed_args()


def main() -> int:
    options = parse_options()
    deadline = time.monotonic() + options.seconds
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    shared_context.use_compiler(not options.eager)
    # Dynamo cannot trace this wrapper, and each sample is seeded anyway.
    opinfo.wrapper_set_seed = lambda function, *args, **kwargs: function(*args, **kwargs)
    done = read_results(options.results)
    with options.results.open("a", encoding="utf-8") as file:
        for op in opinfo.op_db:
            is_wanted = op.full_name in options.ops if options.ops else op.full_name not in done
            if not is_wanted or torch.float32 not in op.supported_dtypes("cpu"):
                continue
            if time.monotonic() > deadline:
                return summarise(read_results(options.results)) or 3
            # This line stands if the process dies.
            died = {"op": op.full_name, "verdict": "crash", "detail": "the process ended", "samples": 0}
            print(json.dumps(died), file=file, flush=True)
            with contextlib.redirect_stderr(io.StringIO()):
                print(json.dumps({"op": op.full_name, **run_op(op, options)}), file=file, flush=True)
    return summarise(read_results(options.results))


if __name__ == "__main__":
    sys.exit(main())
