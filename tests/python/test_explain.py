"""lehr.explain. test_examples.py has it on several ranks."""

import copy
import json
import subprocess
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from launching import COMMAND
from torch import nn
from twins import Twins, assert_close, batch, entropy, mlp

import lehr

pytestmark = pytest.mark.usefixtures("missing_ops")


class Counting(nn.Module):
    """Changes all that a forward pass can."""

    def __init__(self):
        super().__init__()
        self.norm, self.layers, self.calls = nn.BatchNorm1d(5), mlp(), 0
        self.register_buffer("latest", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        self.latest = x.mean()
        return self.layers(nn.functional.dropout(self.norm(x.mul_(2))))


@pytest.mark.parametrize("kind", ["module", "compiled module", "function", "step"])
def test_nothing_changes(kind):
    model, (x, y) = Counting(), batch()
    optimizer = torch.optim.Adam(model.parameters())
    target, *inputs = {
        "module": (model, x),
        "compiled module": (torch.compile(model, backend="eager"), x),
        "function": (lambda x: entropy(model, x, y), x),
        "step": (lehr.TrainStep(model, optimizer, entropy), x, y),
    }[kind]
    before = copy.deepcopy((model.state_dict(), x, torch.get_rng_state()))
    report = lehr.explain(target, *inputs)
    torch.testing.assert_close((model.state_dict(), x, torch.get_rng_state()), before, rtol=0, atol=0)
    assert (model.calls, optimizer.state, model.norm.weight.grad) == (0, {}, None)
    assert (report.graphs, report.breaks, report.fallbacks, report.buckets) == (1, [], [], [])
    assert any(origin.backward for kernel in report.kernels for origin in kernel.origins)
    assert any("test_explain.py:" in kernel.where for kernel in report.kernels)


def test_a_step_has_the_keys_of_the_command_and_trains_on_as_before():
    twins, (x, y) = Twins(mlp()), batch()
    for tensor in (x, y):
        torch._dynamo.mark_dynamic(tensor, 0)
    report = lehr.explain(twins.step, x, y=y)
    recipe = Path(__file__).parents[2] / "recipes" / "mnist.yaml"
    theirs = json.loads(subprocess.run([COMMAND, "explain", recipe, "--json"], check=True, capture_output=True).stdout)
    ours = json.loads(json.dumps(report))
    assert ours.keys() == theirs.keys() | {"fallbacks"}
    for key in ("kernels", "symbols"):
        assert ours[key][0].keys() == theirs[key][0].keys()
    assert len({tuple(origin) for each in (ours, theirs) for k in each["kernels"] for origin in k["origins"]}) == 1

    assert [(symbol.value, symbol["max"]) for symbol in report.symbols] == [(4, None)]
    assert report.flops == sum(kernel.flops for kernel in report.kernels) > 2 * 4 * (5 * 7 * 2 + 7 * 3 * 3)
    assert report.peak_bytes > 2 * sum(p.nbytes for p in twins.model.parameters())
    assert "updates" in str(report)
    twins.train(x, y)


def broken(x):
    x = x.sin()
    if x.sum() > 0:
        x = -x
    return torch.lgamma(x.exp()).cos()


def test_breaks_and_fallbacks_have_reasons_and_places():
    first = broken.__code__.co_firstlineno
    for _ in range(2):
        report = lehr.explain(lambda x: broken(x), torch.ones(3))
        assert report.graphs == 2
        assert [b.where for b in report.breaks] == [f"test_explain.py:{first + 2}"]
        assert [(f.op, f.where) for f in report.fallbacks] == [("aten.lgamma", f"test_explain.py:{first + 4}")]
        assert all(text in str(report) for text in (report.breaks[0].reason, "aten.lgamma", "Program 2 of 2"))


def test_a_break_within_a_loop_is_reported():
    def loop(x):
        for _ in range(2):
            x = x * 2 if x.sum() > 0 else x
        return x

    assert lehr.explain(loop, torch.ones(3)).breaks


def test_a_read_number_names_the_setting():
    def scaled(x):
        return x.sin() * int(x.sum())

    (found,) = lehr.explain(scaled, torch.ones(3)).breaks
    assert "capture_scalar_outputs" in found.reason
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        assert not lehr.explain(scaled, torch.ones(3)).breaks


def test_a_step_that_pytorch_would_run_says_why():
    twins = Twins(mlp(), lambda model: torch.optim.Adamax(model.parameters()))
    report = lehr.explain(twins.step, *batch())
    assert (report.graphs, report.kernels) == (0, [])
    assert "Adamax" in report.breaks[0].reason
    assert "Dynamo" in str(lehr.explain(Twins(mlp(), loss_fn=lambda m, x: broken(m(x)).sum()).step, batch()[0]))


class Wide(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.c = nn.Linear(512, 600), nn.Linear(600, 600), nn.Linear(600, 512)

    def forward(self, x):
        return self.c(self.b(self.a(x)))


def test_ddp_has_a_reason_for_each_cut_and_trains_on(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        ddp, x = nn.parallel.DistributedDataParallel(Wide(), bucket_cap_mb=1), torch.randn(512)
        report = lehr.explain(ddp, x)
        assert (report.graphs, len(report.breaks)) == (3, 2)
        assert all("bucket" in b.reason and b.where.startswith("test_explain.py:") for b in report.breaks)
        assert [b.parameters for b in report.buckets] == [[f"{name}.weight", f"{name}.bias"] for name in "cba"]
        assert sum(b.bytes for b in report.buckets) == sum(p.nbytes for p in ddp.parameters())
        ddp(x).sum().backward()
        assert_close(ddp.module.c.bias.grad, torch.ones(512))
    finally:
        dist.destroy_process_group()
