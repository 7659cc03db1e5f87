"""A language model on batches of varying length, under torchrun: compiled with DDP, or as one TrainStep.

torchrun --standalone --nproc-per-node 2 varying_lengths.py --model llama --route step --dynamic mark
torchrun --standalone --nproc-per-node 2 varying_lengths.py --device cuda --precision bf16

The tokens are random, so that the example needs no corpus.
"""

import argparse
import os
from collections.abc import Callable

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

import lehr

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--model", choices=["embedhead", "llama"], default="llama")
parser.add_argument("--route", choices=["eager", "backend", "step"], default="step")
parser.add_argument("--dynamic", choices=["mark", "true", "auto"], default="mark", help="auto is dynamic=None")
parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
parser.add_argument("--precision", choices=["f32", "bf16"], default="f32")
parser.add_argument("--vocab", type=int, default=4096)
parser.add_argument("--width", type=int, default=256)
parser.add_argument("--layers", type=int, default=4)
parser.add_argument("--bucket-cap-mb", type=float, default=25)
parser.add_argument("--lengths", type=int, nargs="+", default=[256, 177, 309, 230, 2, 512])


class EmbedHead(nn.Module):
    def __init__(self, vocab: int, width: int) -> None:
        super().__init__()
        self.vocab_embed, self.head = nn.Embedding(vocab, width), nn.Linear(width, vocab)

    def forward(self, input_ids: Tensor, labels: Tensor) -> dict[str, Tensor]:
        logits = self.head(self.vocab_embed(input_ids))
        return {"loss": F.cross_entropy(logits.flatten(0, 1), labels.flatten())}


def make_model(args: argparse.Namespace) -> nn.Module:
    if args.model == "embedhead":
        return EmbedHead(args.vocab, args.width)
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=args.vocab,
        hidden_size=args.width,
        intermediate_size=3 * args.width,
        num_hidden_layers=args.layers,
        num_attention_heads=4,
        num_key_value_heads=2,
        use_cache=False,
    )
    return LlamaForCausalLM(config)


def make_step(model: nn.Module, args: argparse.Namespace) -> Callable[[Tensor], Tensor]:
    def loss_fn(model: nn.Module, tokens: Tensor) -> Tensor:
        with torch.autocast(args.device, torch.bfloat16, enabled=args.precision == "bf16"):
            return model(input_ids=tokens, labels=tokens)["loss"]

    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    dynamic = True if args.dynamic == "true" else None
    if args.route == "step":
        return lehr.TrainStep(model, optimizer, loss_fn, dynamic=dynamic, bucket_cap_mb=args.bucket_cap_mb)

    model = DistributedDataParallel(model, bucket_cap_mb=args.bucket_cap_mb)
    if args.route == "backend":
        model = torch.compile(model, backend="lehr", dynamic=dynamic)

    def step(tokens: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = loss_fn(model, tokens)
        loss.backward()
        optimizer.step()
        return loss

    return step


def train(args: argparse.Namespace) -> None:
    torch.manual_seed(0)
    step = make_step(make_model(args).to(args.device), args)
    data = torch.Generator().manual_seed(dist.get_rank())
    for length in args.lengths:
        tokens = torch.randint(args.vocab, (3, length), generator=data).to(args.device)
        if args.dynamic == "mark":
            torch._dynamo.mark_dynamic(tokens, 1)
        loss = step(tokens)
        if dist.get_rank() == 0:
            print(f"length {length} loss {loss.item():.6f} {lehr.stats()}")


if __name__ == "__main__":
    arguments = parser.parse_args()
    if arguments.device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if arguments.device == "cuda" else "gloo")
    train(arguments)
    dist.destroy_process_group()
