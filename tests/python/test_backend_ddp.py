"""The backend under DistributedDataParallel, whose default settings cut a graph at its buckets, and under FSDP2."""

import pytest
import torch
import torch.distributed as dist
from compiling import Compiled, assert_close, fresh_start  # noqa: F401
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

WIDTH = 640  # a weight of more than the first bucket's 1 MiB


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(4, WIDTH), nn.BatchNorm1d(WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        rows, length, _ = x.shape
        y = self.first(x[:, 1:].flatten(0, 1)).tanh()
        return self.last(self.norm(y)).reshape(rows, length - 1, -1).mean(2)


@pytest.fixture
def one_rank(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", init_method=f"file://{tmp_path}/store", rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def test_each_piece_is_compiled_once_for_all_lengths(one_rank):
    compiled = Compiled(Tokens())
    model = torch.compile(nn.parallel.DistributedDataParallel(compiled.original), backend=compiled.backend)
    for length in (5, 8, 4, 11):
        x = torch.randn(3, length, 4)
        torch._dynamo.mark_dynamic(x, 1)
        for twin in (model, compiled.reference):
            twin(x).square().sum().backward()
        assert_close(*([p.grad for p in twin.parameters()] for twin in (model, compiled.reference)))
        assert_close(compiled.original.state_dict(), compiled.reference.state_dict())
    assert len(compiled.graphs) == 2
    assert not compiled.fallback_ops


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.norm, self.down = nn.Linear(4, 6), nn.LayerNorm(6), nn.Linear(6, 4)

    def forward(self, x):
        return x + self.down(self.norm(self.up(x).sin()))


def test_a_fully_sharded_model(one_rank):
    """FSDP2 frees each block's parameters after its forward pass, and gathers them again for its backward pass."""
    blocks = [Block(), Block()]
    compiled, mesh = Compiled(nn.Sequential(*blocks)), init_device_mesh("cpu", (1,))
    for block in blocks:
        block.compile(backend=compiled.backend)
    for module in (*blocks, compiled.original):
        fully_shard(module, mesh=mesh)
    for _ in range(2):
        x = torch.randn(3, 4)
        for twin in (compiled.original, compiled.reference):
            twin(x).sin().sum().backward()
        ours = [p.grad.full_tensor() for p in compiled.original.parameters()]
        assert_close(ours, [p.grad for p in compiled.reference.parameters()])
    assert compiled.graphs and not compiled.fallback_ops


def test_sharded_layers_that_compile_nothing_cost_a_line(one_rank, one_line):
    model, mesh = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4)), init_device_mesh("cpu", (1,))
    for module in (model[0], model[2], model):
        fully_shard(module, mesh=mesh)
    torch.compile(model, backend="lehr")(torch.randn(3, 4)).sum().backward()
    one_line("Linear under fully_shard runs in PyTorch")
