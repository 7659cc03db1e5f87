"""The backend, TrainStep and explain in the GPU's simulator."""

import copy
import functools
import gc
from pathlib import Path

import pytest
import simulated_gpu
import torch
import torch.nn.functional as F
from compiling import Compiled, fresh_start, leaf  # noqa: F401
from launching import launch
from torch import nn
from twins import Twins, adamw, assert_close, batch, entropy, mlp

import lehr

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="the machine has a driver; run cuda_tensors.py")
the_simulator = functools.cache(simulated_gpu.SimulatedGpu)


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    simulated_gpu.install(the_simulator(), monkeypatch.setattr)
    return the_simulator()


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(2, 8, 3, bias=False), nn.BatchNorm2d(8)
        self.attention, self.head = nn.MultiheadAttention(8, 1, batch_first=True), nn.Linear(8, 3)

    def forward(self, images):
        x = F.relu(self.norm(self.conv(images))).flatten(2).transpose(1, 2)
        return self.head(self.attention(x, x, x)[0].mean(1))


def test_the_backend_gives_eagers_results(no_fallback):
    model, x = Network(), leaf(3, 2, 5, 5)
    Compiled(model).check(x)
    report = lehr.explain(model, x)
    assert report.backend == "cuda"
    assert report.launches > 0 and any(kernel.registers for kernel in report.kernels)


def wave(x):
    return (x.sin() * x.softmax(1)).sum(1)


def test_inputs_may_lie_anywhere_and_ops_may_fall_back(one_line, missing_ops):
    compiled = Compiled(lambda x: wave(x.exp().lgamma()), dynamic=True)
    for x in (leaf(3, 5), leaf(16)[1:].view(3, 5), leaf(3, 9)[:, 1:]):
        compiled.check(x.detach(), fallback_ops=["aten.lgamma"])
    one_line("aten.lgamma")


def test_the_library_refuses_a_misaligned_array(one_line, gpu, monkeypatch):
    monkeypatch.setattr(lehr._context.context_for(gpu), "alignment", 1)
    Compiled(wave).check(torch.randn(16)[1:].view(3, 5))
    one_line("a call runs in PyTorch", "a multiple of 16 bytes")


def test_a_backward_pass_has_the_mask_of_its_own_forward_pass(no_fallback):
    dropout, x = torch.compile(lambda x: F.dropout(x, 0.5), backend="lehr"), leaf(256)
    torch.manual_seed(1)
    first, second = dropout(x), dropout(x)
    assert not torch.equal(first, second)
    assert_close(torch.autograd.grad(first.sum(), x)[0], first / x)
    torch.manual_seed(1)
    assert torch.equal(dropout(x), first)


def test_scalars_on_the_cpu_stay_there(no_fallback, gpu, monkeypatch):
    def decay(x, rate, steps):
        steps += 1
        return x * rate**steps, rate * 2

    monkeypatch.setattr(gpu, "has_scalars", False)
    x, rate, steps = leaf(5), torch.tensor(0.5, requires_grad=True), torch.tensor(1)
    y, doubled = torch.compile(decay, backend="lehr")(x, rate, steps)
    y.sum().backward()
    assert_close((y, doubled, steps), (x / 4, torch.tensor(1.0), torch.tensor(2)))
    assert_close((x.grad, rate.grad), (torch.full_like(x, 0.25), x.sum()))


@pytest.mark.parametrize("fused", [False, True])
def test_train_step(no_fallback, fused):
    twins = Twins(mlp(), lambda model: torch.optim.AdamW(model.parameters(), 0.01, eps=1e-4, fused=fused))
    for rows in (4, 6):
        twins.train(*batch(rows))
    before = copy.deepcopy(twins.optimizer.state_dict())
    with pytest.raises(lehr.Error, match="out of range"):
        twins.step(torch.randn(4, 5), torch.full((4,), 3))
    twins.check()
    twins.train(*batch())
    for optimizer in twins.optimizers:
        optimizer.load_state_dict(copy.deepcopy(before))
    twins.train(*batch())


def test_train_step_accumulates_and_keeps_statistics(no_fallback):
    twins = Twins(mlp(), adamw, accumulate=2)
    for _ in range(2):
        twins.train_in_halves(*batch())
    twins = Twins(Network(), dynamic=False)
    images, labels = torch.randn(3, 2, 5, 5), torch.randint(3, (3,))
    assert lehr.explain(twins.step, images, labels).backend == "cuda"
    for _ in range(2):
        twins.train(images, labels)


def test_train_step_below_the_whole_step(one_line):
    twins = Twins(mlp())
    for model in twins.models:
        model[0].weight.register_hook(lambda gradient: gradient * 2)
    for _ in range(2):
        twins.train(*batch())
    one_line("apart from the update", "hook")


def test_a_call_runs_in_pytorch_once_tf32_is_turned_off(one_line, monkeypatch):
    compiled, x = Compiled(wave), leaf(3, 5).detach()
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    compiled.check(x)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    compiled.check(x)
    one_line("TF32 was turned off")


def test_work_goes_on_the_current_stream_with_no_wait_and_no_memory_kept(no_fallback, gpu, monkeypatch):
    compiled = Compiled(wave).check(leaf(3, 5))
    gc.collect()
    blocks, waits = dict(gpu.blocks), gpu.waits
    for stream in (gpu.new_stream(), gpu.new_stream(), None):
        monkeypatch.setattr(gpu, "stream", stream)
        compiled.check(leaf(3, 5))
    assert (gpu.blocks, gpu.waits) == (blocks, waits)


def test_a_whole_step_waits_once_and_raises_pytorchs_own_shortage(no_fallback, gpu, monkeypatch):
    twins = Twins(mlp())
    twins.train(*batch())
    gc.collect()
    waits = gpu.waits
    twins.train(*batch())
    assert gpu.waits == waits + 1
    with monkeypatch.context() as patch, pytest.raises(torch.OutOfMemoryError):
        patch.setattr(gpu, "free_bytes", 0)
        twins.step(*batch())
    twins.check()
    twins.train(*batch())


def test_a_call_within_a_cuda_graph_runs_in_pytorch(one_line, gpu, monkeypatch):
    monkeypatch.setattr(gpu, "capturing", True)
    Compiled(wave).check(leaf(3, 5).detach())
    one_line("torch.cuda.graph")


def test_a_gpu_that_lehr_cannot_use_costs_one_line(one_line, monkeypatch):
    absent = simulated_gpu.SimulatedGpu()
    absent.index = 99
    simulated_gpu.install(absent, monkeypatch.setattr)
    for function in (wave, torch.nn.Linear(5, 2)):
        Compiled(function).check(leaf(3, 5), fallback_ops=["a whole graph"])
    one_line("runs in PyTorch", "cuda:99")
    twins = Twins(mlp(), loss_fn=entropy)
    for _ in range(2):
        twins.train(*batch())
    one_line("TrainStep runs in PyTorch", "cuda:99")


@pytest.mark.skipif(not (torch.version.cuda or "").startswith("13."), reason="the stand-in is for CUDA 13's runtime")
def test_real_cuda_tensors():
    script, runtime = Path(__file__).with_name("cuda_tensors.py"), simulated_gpu.FOLDER.resolve() / "libruntime.so.13"
    out, err = launch(script, "--simulated", LD_PRELOAD=str(runtime))
    assert out.startswith("passed") and "lehr: warning" not in err
