#!/usr/bin/env python3
"""Time one reference workload as a lehr.TrainStep, by the method of bench.py, and print the same JSON line.

python step.py llama [--precision bf16] [--device cuda]
torchrun --standalone --nproc-per-node 2 step.py llama
"""

from __future__ import annotations

import argparse
import json
import os
import resource
import statistics
import tempfile
import time

from bench import ROUND, tune_allocator


def measure(name: str, rounds: int, device: str, autocast: bool) -> dict[str, object]:
    import torch
    from workloads import WORKLOADS

    import lehr

    work, ranks = WORKLOADS[name], int(os.environ.get("WORLD_SIZE", "1"))
    if device == "cuda":
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")))
        torch.set_float32_matmul_precision("high")  # TF32, as in lehr bench
    torch.manual_seed(0)
    model = work.model().to(device, memory_format=torch.channels_last)
    if ranks > 1:
        torch.distributed.init_process_group("nccl" if device == "cuda" else "gloo")
    step = lehr.TrainStep(model, work.optimizer(model), lambda model, x, y: work.forward(model, x, y, autocast))
    batches = [[part.to(device) for part in work.batch(index)] for index in range(ROUND)]

    def run_round() -> float:
        start = time.perf_counter()
        for batch in batches:
            step(*batch)  # which waits for the GPU
        return time.perf_counter() - start

    first = run_round()
    steady = statistics.median(run_round() for _ in range(rounds))
    return {
        "workload": name,
        "backend": "TrainStep",
        "device": device,
        "precision": "bf16" if autocast else "f32",
        "ranks": ranks,
        "threads": torch.get_num_threads(),
        "step_ms": round(1000 * steady / ROUND, 2),
        "compile_s": round(first - steady, 2),
        "graphs": lehr.stats()["graphs"],
        "peak_rss_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
        "torch": torch.__version__,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workload")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--precision", choices=["f32", "bf16"], default="f32")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    tune_allocator()
    with tempfile.TemporaryDirectory() as cold_cache:
        os.environ["LEHR_CACHE_DIR"] = cold_cache
        result = measure(args.workload, args.rounds, args.device, args.precision == "bf16")
    if os.environ.get("RANK", "0") == "0":
        print(json.dumps(result))


if __name__ == "__main__":
    main()
