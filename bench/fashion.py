#!/usr/bin/env python3
"""Train what recipes/fashion.yaml describes in eager PyTorch, and print its time and its test accuracy.

    python fashion.py [FOLDER]

As in lehr, the images are in memory, the test set is evaluated after each epoch, and reading the files is not timed.
"""

from __future__ import annotations

import argparse
import gzip
import json
import math
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from bench import tune_allocator
from torch import Tensor, nn

EPOCHS, BATCH, WIDTH = 4, 128, 32


def read_set(folder: Path, prefix: str) -> tuple[Tensor, Tensor]:
    def elements(name: str, header_bytes: int) -> Tensor:
        content = gzip.decompress((folder / f"{prefix}-{name}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(content[header_bytes:]), dtype=torch.uint8)

    return elements("images-idx3", 16).reshape(-1, 1, 28, 28), elements("labels-idx1", 8).long()


def block(inputs: int, outputs: int, pools: bool) -> nn.Module:
    pool = nn.MaxPool2d(2) if pools else nn.Identity()
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), pool, nn.BatchNorm2d(outputs), nn.ReLU())


def create_model() -> nn.Module:
    wide = 2 * WIDTH
    blocks = [block(1, WIDTH, True), block(WIDTH, wide, True), block(wide, wide, False), block(wide, wide, False)]
    model = nn.Sequential(*blocks, nn.Flatten(), nn.Dropout(0.2), nn.Linear(wide * 7 * 7, 10))
    return model.to(memory_format=torch.channels_last)


@torch.no_grad()
def accuracy(model: nn.Module, images: Tensor, labels: Tensor) -> float:
    model.eval()
    guesses = torch.cat([model(batch / 255).argmax(1) for batch in images.split(BATCH)])
    model.train()
    return (guesses == labels).double().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    folder = parser.parse_args().folder
    tune_allocator()
    torch.manual_seed(0)
    (images, labels), test_set, model = read_set(folder, "train"), read_set(folder, "t10k"), create_model()
    groups = [
        {"params": [p for p in model.parameters() if p.dim() > 1], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.dim() == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, fused=True)
    steps = EPOCHS * math.ceil(len(labels) / BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.004, total_steps=steps, pct_start=0.2)
    start, accuracies = time.perf_counter(), []
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(labels)).split(BATCH):
            optimizer.zero_grad()
            F.cross_entropy(model(images[rows] / 255), labels[rows], label_smoothing=0.1).backward()
            optimizer.step()
            schedule.step()
        accuracies.append(accuracy(model, *test_set))
    print(json.dumps({"seconds": round(time.perf_counter() - start, 1), "accuracies": accuracies}))


if __name__ == "__main__":
    main()
