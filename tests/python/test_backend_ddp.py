"""The backend under DistributedDataParallel with its default settings, which cut a graph at its buckets."""

import pytest
import torch
import torch.distributed as dist
from compiling import Compiled, assert_close, fresh_start  # noqa: F401
from torch import nn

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
