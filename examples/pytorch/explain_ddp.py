"""Where DistributedDataParallel cuts a model's graph, and the same model as one TrainStep.

torchrun --standalone --nproc-per-node 2 explain_ddp.py
"""

import argparse

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

import lehr

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--hidden", type=int, default=10240)
args = parser.parse_args()


class Mlp(nn.Module):
    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(320, hidden), nn.Linear(hidden, hidden), nn.Linear(hidden, 320))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)


def loss_fn(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    return F.mse_loss(model(x), y)


dist.init_process_group("gloo")
x, y = torch.randn(320), torch.randn(320)

pieces = lehr.explain(DistributedDataParallel(Mlp(args.hidden), bucket_cap_mb=1), x)

model = Mlp(args.hidden)
step = lehr.TrainStep(model, torch.optim.SGD(model.parameters(), lr=1e-3), loss_fn, bucket_cap_mb=1)
whole = lehr.explain(step, x, y)

if dist.get_rank() == 0:
    print(f"Under DistributedDataParallel\n\n{pieces}\n\nAs a TrainStep\n\n{whole}")
dist.destroy_process_group()
