"""Where DistributedDataParallel cuts a model's graph, and the same model as one TrainStep.

torchrun --standalone --nproc-per-node 2 explain_ddp.py
"""

import argparse
import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

import lehr

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
parser.add_argument("--precision", choices=["f32", "bf16"], default="f32")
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


if args.device == "cuda":
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl" if args.device == "cuda" else "gloo")
x, y = torch.randn(320, device=args.device), torch.randn(320, device=args.device)

ddp = DistributedDataParallel(Mlp(args.hidden).to(args.device), bucket_cap_mb=1)
model = Mlp(args.hidden).to(args.device)
step = lehr.TrainStep(model, torch.optim.SGD(model.parameters(), lr=1e-3), loss_fn, bucket_cap_mb=1)
with torch.autocast(args.device, torch.bfloat16, enabled=args.precision == "bf16"):
    pieces, whole = lehr.explain(ddp, x), lehr.explain(step, x, y)

if dist.get_rank() == 0:
    print(f"Under DistributedDataParallel\n\n{pieces}\n\nAs a TrainStep\n\n{whole}")
dist.destroy_process_group()
