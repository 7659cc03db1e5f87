#!/usr/bin/env python3
"""Time models that lehr was not tuned for through torch.compile, beside PyTorch. Above 1, lehr is ahead.

    python untuned.py [MODEL ...] [--peers eager] [--precision bf16]

Each has its published size and random weights, and takes an SGD step with its dropout on. The method is that of
bench.py, and speed is against the fastest peer. With bf16, all run under autocast.
The Python that runs this needs lehr's wheel.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

from bench import tune_allocator
from race import run

NAMES = ["gpt2", "bert", "vit", "resnet50", "mobilenet_v3"]
STEPS = 3


def text_model(name: str) -> tuple[Any, Callable[[Any], Any]]:
    import torch
    import transformers

    if name == "gpt2":
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(use_cache=False))
    else:
        model = transformers.BertForMaskedLM(transformers.BertConfig())
    tokens = torch.randint(model.config.vocab_size, (4, 128))
    return model, lambda model: model(input_ids=tokens, labels=tokens).loss


def image_model(name: str) -> tuple[Any, Callable[[Any], Any]]:
    import torch
    import torchvision
    import transformers

    batch = {"vit": 2, "resnet50": 8, "mobilenet_v3": 32}[name]
    images = torch.randn(batch, 3, 224, 224).contiguous(memory_format=torch.channels_last)
    labels = torch.randint(1000, (batch,))
    if name == "vit":
        model = transformers.ViTForImageClassification(transformers.ViTConfig(num_labels=1000))
        return model, lambda model: model(pixel_values=images, labels=labels).loss
    model = torchvision.models.resnet50() if name == "resnet50" else torchvision.models.mobilenet_v3_large()
    model = model.to(memory_format=torch.channels_last)
    return model, lambda model: torch.nn.functional.cross_entropy(model(images), labels)


def measure(name: str, backend: str, precision: str) -> dict[str, object]:
    import torch

    torch.manual_seed(0)
    model, loss_of = text_model(name) if name in ("gpt2", "bert") else image_model(name)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9, fused=True)
    model = model if backend == "eager" else torch.compile(model, backend=backend)

    def step() -> float:
        start = time.perf_counter()
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            loss = loss_of(model)
        loss.backward()
        optimizer.step()
        return time.perf_counter() - start

    first = step()
    step()  # the optimizer's state is new to the allocator
    steady = statistics.median(step() for _ in range(STEPS))
    return {
        "model": name,
        "backend": backend,
        "precision": precision,
        "step_ms": round(1000 * steady, 1),
        "compile_s": round(first - steady, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=NAMES)
    parser.add_argument("--peers", nargs="+", default=["eager", "inductor"])
    parser.add_argument("--precision", choices=["f32", "bf16"], default="f32")
    parser.add_argument("--only", metavar="BACKEND", help="print this backend's time for the first model, and no ratio")
    args = parser.parse_args()
    if args.only:
        tune_allocator()
        if "LEHR_CACHE_DIR" in os.environ:  # which race.run leaves empty
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["LEHR_CACHE_DIR"]
        print(json.dumps(measure(args.models[0], args.only, args.precision)))
        return
    for name in args.models:
        command = [sys.executable, __file__, name, "--precision", args.precision, "--only"]
        *theirs, ours = (run([*command, backend], 1) for backend in (*args.peers, "lehr"))
        print(*map(json.dumps, (*theirs, ours)), sep="\n", file=sys.stderr)
        speed = min(result["step_ms"] for result in theirs) / ours["step_ms"]
        print(json.dumps({"model": name, "speed": round(speed, 2)}), flush=True)


if __name__ == "__main__":
    main()
