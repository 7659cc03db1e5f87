#!/usr/bin/env python3
"""Time a training step of a recurrent model, a mixture of experts and a 3D U-Net: TrainStep beside eager PyTorch."""

import argparse
import copy
import statistics
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import lehr

Workload = tuple[nn.Module, Callable[..., Tensor], tuple[Tensor, ...]]


class Recurrent(nn.Module):
    def __init__(self, kind: type[nn.RNNBase]) -> None:
        super().__init__()
        self.embedding, self.head = nn.Embedding(1000, 256), nn.Linear(256, 1000)
        self.layers = kind(input_size=256, hidden_size=256, num_layers=2, batch_first=True)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.layers(self.embedding(tokens))[0]).flatten(0, 1)


class UNet(nn.Module):
    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.down, self.middle, self.last = (
            self.block(1, width),
            self.block(width, 2 * width),
            self.block(2 * width, width),
        )
        self.up, self.head = nn.ConvTranspose3d(2 * width, width, 2, 2), nn.Conv3d(width, 3, 1)

    @staticmethod
    def block(inputs: int, outputs: int) -> nn.Module:
        pairs = (
            (nn.Conv3d(count, outputs, 3, padding=1), nn.BatchNorm3d(outputs), nn.ReLU()) for count in (inputs, outputs)
        )
        return nn.Sequential(*(layer for layers in pairs for layer in layers))

    def forward(self, x: Tensor) -> Tensor:
        x = self.down(x)
        return self.head(self.last(torch.cat([x, self.up(self.middle(F.max_pool3d(x, 2)))], 1)))


def entropy(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    return F.cross_entropy(model(x), y)


def recurrent(kind: type[nn.RNNBase]) -> Workload:
    return Recurrent(kind), entropy, (torch.randint(1000, (32, 64)), torch.randint(1000, (32 * 64,)))


def experts() -> Workload:
    import transformers

    sizes = {"vocab_size": 1000, "hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 1}
    config = transformers.MixtralConfig(**sizes, num_attention_heads=4, num_key_value_heads=4, use_cache=False)
    return (
        transformers.MixtralForCausalLM(config),
        lambda model, x: model(x, labels=x).loss,
        (torch.randint(1000, (8, 128)),),
    )


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "lstm": lambda: recurrent(nn.LSTM),
    "gru": lambda: recurrent(nn.GRU),
    "experts": experts,
    "unet3d": lambda: (UNet(), entropy, (torch.randn(2, 1, 32, 32, 32), torch.randint(3, (2, 32, 32, 32)))),
}


def steps_of(name: str) -> dict[str, Callable[[], Tensor]]:
    model, loss_fn, batch = WORKLOADS[name]()
    twin = copy.deepcopy(model)
    optimizer = torch.optim.AdamW(twin.parameters())
    step = lehr.TrainStep(model, torch.optim.AdamW(model.parameters()), loss_fn)

    def eager() -> Tensor:
        optimizer.zero_grad()
        loss = loss_fn(twin, *batch)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return {"eager": eager, "lehr": lambda: step(*batch)}


def race(name: str, steps: dict[str, Callable[[], Tensor]], rounds: int) -> None:
    """The two take turns, so that both meet the same load."""
    seconds: dict[str, list[float]] = {route: [] for route in steps}
    for _ in range(rounds):
        losses = []
        for route, step in steps.items():
            start = time.perf_counter()
            losses.append(step())
            seconds[route].append(time.perf_counter() - start)
        torch.testing.assert_close(*losses, rtol=1e-2, atol=0)
    eager, ours = (1000 * statistics.median(times) for times in seconds.values())
    print(f"{name}: eager {eager:.0f} ms, lehr {ours:.0f} ms, {eager / ours:.2f} times as fast", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=WORKLOADS, action="append")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    torch.manual_seed(0)
    for name in options.only or WORKLOADS:
        steps = steps_of(name)
        for step in steps.values():
            step()
        race(name, steps, options.rounds)


if __name__ == "__main__":
    main()
