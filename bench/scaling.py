#!/usr/bin/env python3
"""Show how lehr's costs grow: with threads on the six workloads, and with ten times the batch, length or depth.

    python scaling.py build/lehr [threads] [sizes]

`threads` prints each workload's share of the roofline, its serial share, its speed-up from 1 thread to 2, the share of
its FLOPs in kernels that have a task for each of 64 threads, and how long its first round takes beyond a steady one
when the cache is warm. `sizes` prints by what factor each cost of a small Llama's step grows, beside its FLOPs.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from race import NAMES

LLAMA = str(Path(__file__).parent.parent / "recipes" / "llama.yaml")
MANY_THREADS = 64


def ask(command: list[str], cache: str, threads: int) -> Any:
    env = os.environ | {"LEHR_CACHE_DIR": cache, "OMP_NUM_THREADS": str(threads)}
    return json.loads(subprocess.check_output(command, env=env).splitlines()[-1])


def with_threads(lehr: str, name: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as cache:
        one, two = (ask([lehr, "bench", name], cache, threads) for threads in (1, 2))
        profile = ask([lehr, "bench", name, "--profile", "--json"], cache, 2)
        many = ask([lehr, "bench", name, "--json"], cache, MANY_THREADS)
    spread = sum(kernel["flops"] for kernel in many["kernels"] if kernel["tasks"] >= MANY_THREADS)
    return {
        "roofline": profile["roofline_share"],
        "serial": profile["serial_share"],
        "speed_up": one["step_ms"] / two["step_ms"],
        "spread": spread / many["flops"],
        "warm_start_s": two["compile_s"],
    }


def costs(lehr: str, batch: int, length: int, depth: int) -> dict[str, float]:
    settings = {"batch_size": batch, "data.min_length": length, "data.max_length": length}
    command = [lehr, "explain", LLAMA, "--json", f"model.num_hidden_layers={depth}"]
    command += [f"{key}={value}" for key, value in settings.items()]
    threads = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as cache:
        start = time.perf_counter()
        ask(command, cache, threads)
        seconds = time.perf_counter() - start
        report = ask([*command, "--profile"], cache, threads)
    return {"flops": report["flops"], "step": report["seconds"], "compile": seconds, "memory": report["peak_bytes"]}


def print_row(label: dict[str, str], row: dict[str, float]) -> None:
    print(json.dumps(label | {key: round(value, 3) for key, value in row.items()}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("lehr")
    parser.add_argument("parts", nargs="*", default=["threads", "sizes"])
    args = parser.parse_args()
    for name in NAMES if "threads" in args.parts else []:
        print_row({"workload": name}, with_threads(args.lehr, name))
    if "sizes" in args.parts:
        sizes = {"batch": 4, "length": 128, "depth": 4}
        base = costs(args.lehr, **sizes)
        for key, size in sizes.items():
            grown = costs(args.lehr, **sizes | {key: 10 * size})
            print_row({"ten_times": key}, {cost: grown[cost] / base[cost] for cost in base})


if __name__ == "__main__":
    main()
