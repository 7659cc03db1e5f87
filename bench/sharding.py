#!/usr/bin/env python3
"""Train a Llama with AdamW on several ranks of this machine: plain, with shard_parameters, and under FSDP2 on gloo.

    python sharding.py build/lehr [-n 4] [--steps 3]

The model has 297M parameters by default, and each rank takes one sequence of 512 tokens. That needs some 14 GB of
memory, and 5 GB in TMPDIR for the checkpoint that ends each run of lehr.

All are watched from outside in the same way: a step ends when its loss reaches a log, and memory is the peak resident
size of the largest process. The first step compiles, and is not timed. It exits with 1 if the sharded run misses a
goal.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

SECONDS_BETWEEN_LOOKS = 0.1
HEAD_SIZE = 64
LOSS_TOLERANCE = 1e-5  # relative
MOST_MEMORY, MOST_TIME, LEAST_SPEED_UP = 0.5, 1.25, 1.3


def config_of(args: argparse.Namespace) -> dict[str, int]:
    return {
        "vocab_size": args.vocabulary,
        "hidden_size": args.width,
        "intermediate_size": args.width * 11 // 4,
        "num_hidden_layers": args.layers,
        "num_attention_heads": args.width // HEAD_SIZE,
    }


def train_with_fsdp2(args: argparse.Namespace, folder: Path) -> None:
    """One rank, as PyTorch's tutorial has it: built on the meta device, with fully_shard on each layer."""
    import torch
    from bench import tune_allocator
    from torch import nn
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    from workloads import LlamaLayer

    tune_allocator()
    torch.distributed.init_process_group("gloo")
    rank, config = torch.distributed.get_rank(), config_of(args)
    with torch.device("meta"):
        heads, inner = config["num_attention_heads"], config["intermediate_size"]
        layers = [LlamaLayer(args.width, heads, inner) for _ in range(args.layers)]
        head = nn.Linear(args.width, args.vocabulary, bias=False)
        model = nn.Sequential(nn.Embedding(args.vocabulary, args.width), *layers, nn.RMSNorm(args.width, 1e-5), head)
    mesh = init_device_mesh("cpu", (args.ranks,))
    for module in (model[0], *layers, model):
        fully_shard(module, mesh=mesh)
    model.to_empty(device="cpu")
    with torch.no_grad():
        for parameter in model.parameters():
            piece = parameter.to_local()
            piece.normal_(0, 0.02) if parameter.ndim > 1 else piece.fill_(1)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    x, y = (torch.from_numpy(np.load(folder / "data" / f"{name}.npy")) for name in "xy")
    (folder / "out").mkdir(exist_ok=True)
    for row in range(rank, len(x), args.ranks):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x[row : row + 1])[0], y[row])
        loss.backward()
        optimizer.step()
        if rank == 0:
            with (folder / "out" / "metrics.jsonl").open("a") as log:
                print(json.dumps({"loss/train": loss.item()}), file=log)
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


@dataclass
class Watch:
    """What has been seen of one job."""

    losses: list[float] = field(default_factory=list)
    clock: list[float] = field(default_factory=list)  # at the end of each step
    processor: list[float] = field(default_factory=list)  # likewise, of all its processes
    training_bytes: int = 0
    peak_bytes: int = 0

    def look(self, root: int, log: Path) -> None:
        usages = [usage_of(process) for process in family_of(root)]
        self.peak_bytes = max([self.peak_bytes, *(peak for _, peak in usages)])
        lines = log.read_text().split("\n")[:-1] if log.exists() else []
        for line in lines[len(self.losses) :]:
            self.losses.append(json.loads(line)["loss/train"])
            self.clock.append(time.perf_counter())
            self.processor.append(sum(seconds for seconds, _ in usages))
            self.training_bytes = self.peak_bytes


def read_proc(path: Path) -> str:
    """A process may end at any moment."""
    try:
        return path.read_text()
    except OSError:
        return ""


def family_of(process: int) -> list[int]:
    try:
        tasks = list(Path(f"/proc/{process}/task").iterdir())
    except OSError:
        return []
    children = (int(child) for task in tasks for child in read_proc(task / "children").split())
    return [process, *(member for child in children for member in family_of(child))]


def usage_of(process: int) -> tuple[float, int]:
    """Its processor seconds, and its peak resident bytes."""
    ticks = read_proc(Path(f"/proc/{process}/stat")).rpartition(")")[2].split()[11:13]
    peak = read_proc(Path(f"/proc/{process}/status")).partition("VmHWM:")[2].split()[:1]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"), 1024 * sum(map(int, peak))


def watch(command: list[str], folder: Path, threads: int) -> Watch:
    seen, log = Watch(), folder / "out" / "metrics.jsonl"
    environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
    with (folder / "output").open("w") as output:
        job = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
        while job.poll() is None:
            seen.look(job.pid, log)
            time.sleep(SECONDS_BETWEEN_LOOKS)
    if job.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{(folder / 'output').read_text()}")
    seen.look(job.pid, log)
    shutil.rmtree(folder / "out")
    return seen


def per_step(marks: list[float]) -> float:
    return statistics.median(np.diff(marks))


def write_task(args: argparse.Namespace, folder: Path) -> Path:
    tokens = np.random.default_rng(0).integers(args.vocabulary, size=(args.steps * args.ranks, args.tokens + 1))
    (folder / "data").mkdir()
    np.save(folder / "data" / "x.npy", tokens[:, :-1])
    np.save(folder / "data" / "y.npy", tokens[:, 1:])
    recipe = {
        "model": {"name": "llama", **config_of(args)},
        "data": {"name": "arrays", "path": str(folder / "data"), "eval_fraction": 0, "shuffle": False},
        "optimizer": {"name": "adamw", "lr": 1e-4},
        "batch_size": args.ranks,
        "max_duration": "1ep",
        "out": str(folder / "out"),
    }
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    return folder / "recipe.yaml"


def print_figures(label: str, run: Watch) -> None:
    saving = "" if label == "FSDP2" else f"{run.peak_bytes / 1e6:.0f}"
    times = f"{per_step(run.clock):8.2f}  {per_step(run.processor):13.2f}"
    print(f"{label:8}  {times}  {run.training_bytes / 1e6:13.0f}  {saving:>16}", flush=True)


def meets_goals(run: Watch, plain: Watch, peer: Watch) -> bool:
    error = max(abs(a - b) / a for a, b in zip(plain.losses, run.losses, strict=True))
    memory, seconds = run.peak_bytes / plain.peak_bytes, per_step(run.clock)
    slow_down, speed_up = seconds / per_step(plain.clock), per_step(peer.clock) / seconds
    goals = [
        (f"the plain losses within {error:.1e}", f"{LOSS_TOLERANCE:.0e}", error <= LOSS_TOLERANCE),
        (f"{memory:.3f} of the plain memory", f"at most {MOST_MEMORY}", memory <= MOST_MEMORY),
        (f"{slow_down:.2f} of the plain time", f"at most {MOST_TIME}", slow_down <= MOST_TIME),
        (f"{speed_up:.2f} times as fast as FSDP2", f"at least {LEAST_SPEED_UP}", speed_up >= LEAST_SPEED_UP),
    ]
    for finding, goal, is_met in goals:
        print(f"sharded: {finding}; the goal is {goal}{'' if is_met else ': MISSED'}")
    return all(is_met for _, _, is_met in goals)


def compare(args: argparse.Namespace, folder: Path) -> bool:
    def run(label: str, *command: str) -> Watch:
        seen = watch(list(command), folder, max(1, len(os.sched_getaffinity(0)) // args.ranks))
        print_figures(label, seen)
        return seen

    train = [args.lehr, "train", str(write_task(args, folder)), "-n", str(args.ranks)]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={args.ranks}"]
    print("          step (s)  processor (s)  training (MB)  with saving (MB)")
    plain = run("plain", *train)
    sharded = run("sharded", *train, "shard_parameters=true")
    peer = run("FSDP2", *torchrun, "--", __file__, *sys.argv[1:], "--peer-folder", str(folder))
    return meets_goals(sharded, plain, peer)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("lehr")
    parser.add_argument("-n", "--ranks", type=int, default=4)
    parser.add_argument("--steps", type=int, default=3, help="with the first; at least 2")
    parser.add_argument("--layers", type=int, default=18)
    parser.add_argument("--width", type=int, default=1024, help=f"a multiple of {HEAD_SIZE}")
    parser.add_argument("--vocabulary", type=int, default=32000)
    parser.add_argument("--tokens", type=int, default=512, help="for each rank")
    parser.add_argument("--peer-folder", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.steps < 2:
        parser.error(f"--steps is {args.steps}; use 2 or more, as the first is not timed")
    if args.peer_folder:
        train_with_fsdp2(args, args.peer_folder)
        return 0
    with tempfile.TemporaryDirectory() as folder:
        return not compare(args, Path(folder))


if __name__ == "__main__":
    sys.exit(main())
