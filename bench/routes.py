#!/usr/bin/env python3
"""Time lehr's three routes beside PyTorch, and print the ratios. Above 1, lehr is ahead.

    python routes.py build/lehr [WORKLOAD ...] [-n 2] [--precision bf16] [--device cuda] [--routes step] [--reuse FILE]

The routes are `command` (lehr bench), `backend` (torch.compile) and `step` (lehr.TrainStep). Each is
timed once, as is each peer, all in one precision. Speed is against the fastest peer, compile time against
Inductor, and `step_to_command` is TrainStep's time over the command's.
The Python that runs this needs lehr's wheel.

The single results go to standard error, as race.py's do. --reuse reads such a log, and does not time
again the peers that it holds, so take it only from the same machine in the same state.
"""

from __future__ import annotations

import argparse
import json
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from race import BENCH, NAMES, options, run

Result = dict[str, Any]
ROUTES = ["command", "backend", "step"]
STEP = str(Path(__file__).with_name("step.py"))


def logged_results(log: Path) -> Iterator[Result]:
    for line in log.read_text().splitlines():
        if line.startswith("{") and "step_ms" in line:
            yield json.loads(line)


def command_for(contestant: str, lehr: str, ranks: int) -> list[str]:
    """Without the workload and its options."""
    if contestant == "command":
        return [lehr, "bench", "-n", str(ranks)]
    launcher = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
    python = [sys.executable, *(launcher if ranks > 1 else [])]
    if contestant == "step":
        return [*python, STEP]
    return [*python, BENCH, "--backend", "lehr" if contestant == "backend" else contestant]


def ratios(theirs: list[Result], ours: dict[str, Result]) -> dict[str, float]:
    row = {}
    cold = next((peer for peer in theirs if peer["backend"] == "inductor"), None)  # later runs find its cache filled
    for route, result in ours.items():
        if theirs:
            row[f"{route}_speed"] = min(peer["step_ms"] for peer in theirs) / result["step_ms"]
        if cold:
            row[f"{route}_compile"] = cold["compile_s"] / max(result["compile_s"], 0.01)
    if "step" in ours and "command" in ours:
        row["step_to_command"] = ours["step"]["step_ms"] / ours["command"]["step_ms"]
    return row


def race(name: str, args: argparse.Namespace) -> dict[str, float]:
    def measure(contestant: str) -> Result:
        result = run(
            [*command_for(contestant, args.lehr, args.ranks), *options(name, args, args.precision)], args.ranks
        )
        print(json.dumps(result), file=sys.stderr)
        return result

    logged = logged_results(args.reuse) if args.reuse else ()
    setting = {"workload": name, "ranks": args.ranks, "precision": args.precision, "device": args.device}
    theirs = [result for result in logged if setting.items() <= result.items() and result["backend"] in args.peers]
    theirs += [measure(peer) for peer in args.peers if all(result["backend"] != peer for result in theirs)]
    return ratios(theirs, {route: measure(route) for route in args.routes})


def print_row(name: str, row: dict[str, float]) -> None:
    print(json.dumps({"workload": name} | {key: round(value, 2) for key, value in row.items()}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("lehr")
    parser.add_argument("workloads", nargs="*", default=NAMES)
    parser.add_argument("-n", "--ranks", type=int, default=1)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--precision", choices=["f32", "bf16"], default="f32")
    parser.add_argument("--peers", nargs="*", default=["eager", "inductor"])
    parser.add_argument("--routes", nargs="+", choices=ROUTES, default=ROUTES)
    parser.add_argument("--reuse", type=Path, metavar="FILE")
    args = parser.parse_args()
    rows = []
    for name in args.workloads:
        rows.append(race(name, args))
        print_row(name, rows[-1])
    print_row("geomean", {key: statistics.geometric_mean(row[key] for row in rows) for key in rows[0]})


if __name__ == "__main__":
    main()
