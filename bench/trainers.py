#!/usr/bin/env python3
"""Time the examples for the three trainers with lehr's whole step and without. Above 1, lehr is ahead.

    python trainers.py --composer PYTHON_WITH_COMPOSER [EXAMPLE ...] [--ranks 1 2] [--peers none inductor]

Each script runs as a user starts it, in f32, with the allocator tuned. A step's time is the median time between the
lines that it prints for its steps, so it includes the trainer's own work and the loading of data. Speed is against the
fastest peer that runs; `none` is the script without torch.compile. `first_losses` is the largest relative difference
from that script's losses over the first three steps, and `all_losses` over all. Each Python needs lehr's wheel.
"""

from __future__ import annotations

import argparse
import ast
import gzip
import itertools
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
NAMES = ["composer_mnist", "composer_resnet", "lightning_spatialnet", "transformers_gpt2"]
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
KEEP_FREED_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(1 << 40), "MALLOC_MMAP_MAX_": "0"}  # as bench.py does
WARM_STEPS = 2


class Run(NamedTuple):
    step_ms: float
    losses: list[float]
    whole_steps: int


def write_data(folder: Path) -> None:
    """Fashion-MNIST stands in for MNIST, and the manual for a book."""
    raw = folder / "data" / "MNIST" / "raw"
    raw.mkdir(parents=True)
    for source in FASHION_MNIST.glob("*.gz"):
        idx = gzip.decompress(source.read_bytes())
        if source.name.startswith("t10k"):  # evaluation is not timed, so one batch is enough
            end = 16 + 128 * 28 * 28 if "images" in source.name else 8 + 128
            idx = idx[:4] + (128).to_bytes(4, "big") + idx[8:end]
        (raw / source.stem).write_bytes(idx)
    (folder / "book.txt").write_text((ROOT / "docs" / "recipes.md").read_text())


def command_for(name: str, ranks: int, composer: str) -> list[str]:
    script = str(ROOT / "examples" / "pytorch" / f"{name}.py")
    if name == "lightning_spatialnet":
        return [sys.executable, script, f"--devices={ranks}", f"--samples={10 * ranks}"]
    if name == "transformers_gpt2":
        launcher = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
        return [sys.executable, *(launcher if ranks > 1 else []), script, "book.txt", "--dropout=0", "--steps=6"]
    sizes = ["--duration=40ba"] if name == "composer_mnist" else [f"--synthetic={128 * 7 * ranks}", "--duration=1ep"]
    return [composer, *(["-m", "composer.cli.launcher", "-n", str(ranks)] if ranks > 1 else []), script, *sizes]


def measure(command: list[str], ranks: int, folder: str) -> Run | None:
    threads = max(1, len(os.sched_getaffinity(0)) // ranks)
    env = os.environ | KEEP_FREED_MEMORY | {"OMP_NUM_THREADS": str(threads), "PYTHONUNBUFFERED": "1"}
    moments, losses, whole_steps = [], [], 0
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env, cwd=folder) as process:
        for line in process.stdout or ():
            if step := re.match(r"step \d+ loss (\S+)", line):
                moments.append(time.perf_counter())
                losses.append(float(step[1]))
            elif line.startswith("{'graphs'"):
                whole_steps = ast.literal_eval(line)["whole_steps"]
    if process.returncode:
        print(f"{' '.join(command)} ended with status {process.returncode}", file=sys.stderr)
        return None
    steps = [after - before for before, after in itertools.pairwise(moments[WARM_STEPS - 1 :])]
    return Run(1000 * statistics.median(steps), losses, whole_steps)


def race(name: str, ranks: int, args: argparse.Namespace, folder: str) -> float:
    command = command_for(name, ranks, args.composer)
    tried = {backend: measure([*command, f"--backend={backend}"], ranks, folder) for backend in (*args.peers, "step")}
    runs = {backend: run for backend, run in tried.items() if run}
    if "step" not in runs or len(runs) == 1:
        sys.exit(f"{name} has no figure, since it failed with lehr or with every peer")
    ours = runs["step"]
    speed = min(runs[peer].step_ms for peer in args.peers if peer in runs) / ours.step_ms
    row: dict[str, object] = {"example": name, "ranks": ranks, "speed": round(speed, 2)}
    row |= {"steps": len(ours.losses), "whole_steps": ours.whole_steps}
    row |= {f"{backend}_ms": round(run.step_ms, 1) if run else "failed" for backend, run in tried.items()}
    if "none" in runs:
        differences = [abs(found / expected - 1) for found, expected in zip(ours.losses, runs["none"].losses)]
        row |= {"first_losses": f"{max(differences[:3]):.0e}", "all_losses": f"{max(differences):.0e}"}
    print(json.dumps(row), flush=True)
    return speed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("examples", nargs="*", default=NAMES)
    parser.add_argument("--composer", type=os.path.abspath, default=sys.executable, metavar="PYTHON")
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--peers", nargs="+", default=["none", "inductor"])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_data(Path(folder))
        speeds = [race(name, ranks, args, folder) for ranks in args.ranks for name in args.examples]
    print(json.dumps({"example": "geomean", "speed": round(statistics.geometric_mean(speeds), 2)}))


if __name__ == "__main__":
    main()
