#!/usr/bin/env python3
"""Time a training step of a recurrent model, a mixture of experts and a 3D U-Net: TrainStep beside eager PyTorch.

With --falling, time a small transformer whole, and with an op that lehr lacks, a custom op or a graph break.
With --lstms, time LSTMs of other sizes.
"""

import argparse
import copy
import io
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import lehr

Workload = tuple[nn.Module, Callable[..., Tensor], tuple[Tensor, ...]]
Steps = dict[str, Callable[[], Tensor]]
UNREAD = io.StringIO()


class Recurrent(nn.Module):
    def __init__(self, kind: type[nn.RNNBase]) -> None:
        super().__init__()
        self.embedding, self.head = nn.Embedding(1000, 256), nn.Linear(256, 1000)
        self.layers = kind(input_size=256, hidden_size=256, num_layers=2, batch_first=True)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.layers(self.embedding(tokens))[0]).flatten(0, 1)


class Sizes(NamedTuple):
    batch: int
    length: int
    inputs: int
    hidden: int
    layers: int = 1
    directions: int = 1


LSTM_SIZES = [
    Sizes(1, 200, 32, 128),
    Sizes(4, 200, 80, 256, directions=2),
    Sizes(8, 100, 80, 256),
    Sizes(8, 32, 1024, 1024),
    Sizes(16, 64, 512, 512),
    Sizes(20, 35, 650, 650, layers=2),
    Sizes(32, 100, 8, 64, layers=2),
    Sizes(32, 32, 1024, 1024),
    Sizes(48, 50, 128, 256),
    Sizes(64, 28, 28, 128),
    Sizes(128, 32, 128, 256, directions=2),
    Sizes(256, 20, 32, 32),
]


class SequenceClassifier(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.layers = nn.LSTM(
            sizes.inputs, sizes.hidden, sizes.layers, batch_first=True, bidirectional=sizes.directions == 2
        )
        self.head = nn.Linear(sizes.directions * sizes.hidden, 10)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.layers(x)[0][:, -1])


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


class Encoder(nn.Module):
    """`midway` gives a factor for the hidden states after half of the layers."""

    def __init__(self, midway: Callable[[Tensor], Tensor | float], width: int = 128) -> None:
        super().__init__()
        self.embedding, self.head, self.midway = nn.Embedding(1000, width), nn.Linear(width, 1000), midway
        self.first, self.second = (
            nn.TransformerEncoderLayer(width, 4, 4 * width, 0, "gelu", batch_first=True, norm_first=True)
            for _ in range(2)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.first(self.embedding(tokens))
        return self.head(self.second(x * self.midway(x))).flatten(0, 1)


def with_missing_op(x: Tensor) -> Tensor:
    return torch.linalg.matrix_exp(x[0, :4, :4] / 100)[0, 0]


@torch.library.custom_op("bench::cubed", mutates_args=())
def cubed(x: Tensor) -> Tensor:
    return torch.from_numpy(x.detach().numpy() ** 3)


cubed.register_fake(torch.empty_like)
cubed.register_autograd(
    lambda ctx, dy: 3 * ctx.saved_tensors[0].square() * dy,
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


def with_custom_op(x: Tensor) -> Tensor:
    return 1 + cubed(x[..., :1].tanh())


def with_graph_break(x: Tensor) -> float:
    print(f"{x[0, 0, 0].item():.3f}", file=UNREAD)
    return 1.0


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


FALLS: dict[str, Callable[[Tensor], Tensor | float]] = {
    "whole": lambda x: 1.0,
    "missing op": with_missing_op,
    "custom op": with_custom_op,
    "graph break": with_graph_break,
}


def steps_of(model: nn.Module, loss_fn: Callable[..., Tensor], batch: tuple[Tensor, ...]) -> Steps:
    """Each has run twice, since Dynamo compiles again when a number first changes."""
    twin = copy.deepcopy(model)
    optimizer = torch.optim.AdamW(twin.parameters())
    step = lehr.TrainStep(model, torch.optim.AdamW(model.parameters()), loss_fn)

    def eager() -> Tensor:
        optimizer.zero_grad()
        loss = loss_fn(twin, *batch)
        loss.backward()
        optimizer.step()
        return loss.detach()

    for _ in range(2):
        torch.testing.assert_close(step(*batch), eager(), rtol=1e-2, atol=0)
    return {"eager": eager, "lehr": lambda: step(*batch)}


def race(workloads: dict[str, Steps], rounds: int) -> dict[str, float]:
    """Gives each speed-up. All take turns, so that they meet the same load."""
    seconds: dict[str, list[list[float]]] = {name: [[] for _ in steps] for name, steps in workloads.items()}
    for _ in range(rounds):
        for name, steps in workloads.items():
            losses = []
            for step, times in zip(steps.values(), seconds[name]):
                start = time.perf_counter()
                losses.append(step())
                times.append(time.perf_counter() - start)
            torch.testing.assert_close(*losses, rtol=1e-2, atol=0)
    speedups = {}
    for name, of_routes in seconds.items():
        eager, ours = (1000 * statistics.median(times) for times in of_routes)
        speedups[name] = eager / ours
        print(f"{name}: eager {eager:.1f} ms, lehr {ours:.1f} ms, {eager / ours:.2f} times as fast", flush=True)
    return speedups


def race_falls(rounds: int) -> None:
    batch = (torch.randint(1000, (16, 128)), torch.randint(1000, (16 * 128,)))
    speedups = race({name: steps_of(Encoder(midway), entropy, batch) for name, midway in FALLS.items()}, rounds)
    whole = speedups.pop("whole")
    for name, speedup in speedups.items():
        of_time, of_speed = (1 - 1 / speedup) / (1 - 1 / whole), (speedup - 1) / (whole - 1)
        print(f"with a {name} the step keeps {of_time:.0%} of the time saved, and {of_speed:.0%} of the speed gained")


def race_lstms(rounds: int) -> None:
    for sizes in LSTM_SIZES:
        batch = (torch.randn(sizes.batch, sizes.length, sizes.inputs), torch.randint(10, (sizes.batch,)))
        race({str(sizes): steps_of(SequenceClassifier(sizes), entropy, batch)}, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=WORKLOADS, action="append")
    parser.add_argument("--falling", action="store_true")
    parser.add_argument("--lstms", action="store_true")
    parser.add_argument("--rounds", type=int, help="20, or 100 with --falling")
    options = parser.parse_args()
    torch.manual_seed(0)
    if options.falling:
        race_falls(options.rounds or 100)
    elif options.lstms:
        race_lstms(options.rounds or 20)
    else:
        for name in options.only or WORKLOADS:
            race({name: steps_of(*WORKLOADS[name]())}, options.rounds or 20)


if __name__ == "__main__":
    main()
