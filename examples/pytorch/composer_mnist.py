"""A small network on MNIST with Composer, evaluated after each epoch, with lehr as the compiler.

python composer_mnist.py
composer -n 2 composer_mnist.py
python composer_mnist.py --device cuda --precision bf16
"""

import argparse

import torch.nn.functional as F
from composer import Callback, Logger, State, Trainer
from composer.algorithms import ChannelsLast, CutMix, LabelSmoothing
from composer.models import ComposerClassifier
from composer.optim import DecoupledSGDW
from composer.utils import dist, reproducibility
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

import lehr.composer

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--backend", default="step", help="step for the whole step, none, or a backend of torch.compile")
parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
parser.add_argument("--precision", choices=["f32", "bf16"], default="f32", help="Composer has bf16 only on a GPU")
parser.add_argument("--data", default="data", help="where MNIST is kept")
parser.add_argument("--batch-size", type=int, default=128)
parser.add_argument("--duration", default="2ep")
args = parser.parse_args()
device = "gpu" if args.device == "cuda" else "cpu"


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(1, 16, 3), nn.Conv2d(16, 32, 3)
        self.bn = nn.BatchNorm2d(32)
        self.fc1, self.fc2 = nn.Linear(512, 32), nn.Linear(32, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = F.relu(self.bn(self.conv2(F.relu(self.conv1(x)))))
        return self.fc2(F.relu(self.fc1(F.adaptive_avg_pool2d(x, 4).flatten(1))))


class PrintScores(Callback):
    def batch_end(self, state: State, logger: Logger) -> None:
        print(f"step {state.timestamp.batch.value} loss {state.loss.item():.6f}")

    def eval_end(self, state: State, logger: Logger) -> None:
        scores = {name: metric.compute() for name, metric in state.eval_metrics["eval"].items()}
        print(f"eval accuracy {scores['MulticlassAccuracy']:.4f} loss {scores['CrossEntropy']:.6f}")


def loader(train: bool) -> DataLoader:
    with dist.run_local_rank_zero_first():
        dataset = datasets.MNIST(args.data, train, transforms.ToTensor(), download=True)
    return DataLoader(dataset, args.batch_size, sampler=dist.get_sampler(dataset))


dist.initialize_dist(device)
reproducibility.seed_all(0)
model = ComposerClassifier(Net(), num_classes=10)
trainer = (lehr.composer.Trainer if args.backend == "step" else Trainer)(
    model=model,
    train_dataloader=loader(train=True),
    eval_dataloader=loader(train=False),
    optimizers=DecoupledSGDW(model.parameters(), lr=0.1),
    max_duration=args.duration,
    algorithms=[LabelSmoothing(0.1), CutMix(1.0), ChannelsLast()],
    callbacks=[PrintScores()],
    device=device,
    precision="amp_bf16" if args.precision == "bf16" else "fp32",
    seed=0,
    progress_bar=False,
    compile_config=None if args.backend in ("step", "none") else {"backend": args.backend},
)
trainer.fit()
print(lehr.stats())
