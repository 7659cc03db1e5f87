"""ResNet-18 on CIFAR-10 with Composer, four of its algorithms, and lehr as the compiler.

composer -n 2 composer_resnet.py
composer -n 2 composer_resnet.py --synthetic 512 --batch-size 32     # downloads nothing
composer -n 2 composer_resnet.py --device cuda --precision bf16
"""

import argparse

import torch
from composer import Callback, Logger, State, Trainer
from composer.algorithms import BlurPool, ChannelsLast, CutMix, LabelSmoothing
from composer.models import ComposerClassifier
from composer.optim import DecoupledSGDW
from composer.utils import dist, reproducibility
from torch.utils.data import DataLoader
from torchvision import datasets, models, transforms

import lehr.composer

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--backend", default="step", help="step for the whole step, none, or a backend of torch.compile")
parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
parser.add_argument("--precision", choices=["f32", "bf16"], default="f32", help="Composer has bf16 only on a GPU")
parser.add_argument("--data", default="data", help="where CIFAR-10 is kept")
parser.add_argument("--synthetic", type=int, metavar="N", help="train on N random images instead")
parser.add_argument("--batch-size", type=int, default=128, help="of each rank")
parser.add_argument("--lr", type=float, default=0.05)
parser.add_argument("--duration", default="2ep")
args = parser.parse_args()
device = "gpu" if args.device == "cuda" else "cpu"

# BlurPool reads a tensor as an integer. Without this line torch.compile breaks the graph at each place that it does.
torch._dynamo.config.capture_scalar_outputs = True


class PrintLoss(Callback):
    def batch_end(self, state: State, logger: Logger) -> None:
        print(f"step {state.timestamp.batch.value} loss {state.loss.item():.6f}")


dist.initialize_dist(device)
reproducibility.seed_all(0)

transform = transforms.Compose([transforms.ToTensor(), transforms.Normalize((0.49, 0.48, 0.45), (0.25, 0.24, 0.26))])
if args.synthetic:
    dataset = datasets.FakeData(args.synthetic, (3, 32, 32), num_classes=10, transform=transform)
else:
    with dist.run_local_rank_zero_first():
        dataset = datasets.CIFAR10(args.data, download=True, transform=transform)
sampler = dist.get_sampler(dataset, drop_last=True, shuffle=True)

model = ComposerClassifier(models.resnet18(num_classes=10), num_classes=10)
trainer = (lehr.composer.Trainer if args.backend == "step" else Trainer)(
    model=model,
    train_dataloader=DataLoader(dataset, args.batch_size, sampler=sampler, drop_last=True),
    optimizers=DecoupledSGDW(model.parameters(), lr=args.lr, momentum=0.9),
    max_duration=args.duration,
    algorithms=[BlurPool(), LabelSmoothing(0.1), CutMix(1.0), ChannelsLast()],
    callbacks=[PrintLoss()],
    device=device,
    precision="amp_bf16" if args.precision == "bf16" else "fp32",
    seed=0,
    progress_bar=False,
    compile_config=None if args.backend in ("step", "none") else {"backend": args.backend},
)
trainer.fit()
print(lehr.stats())
