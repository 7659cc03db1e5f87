"""Checks the front end on real CUDA tensors, against eager mode on the CPU. It needs only PyTorch and lehr.

python cuda_tensors.py                 on the machine's last GPU
python cuda_tensors.py --simulated     with the simulator's stand-in for CUDA's runtime preloaded
"""

import contextlib
import copy
import sys

import torch
import torch.nn.functional as F
from torch import nn

import lehr
from lehr._backend import backend


class Network(nn.Module):
    """On a GPU, ATen has other ops for most of these layers. It takes its batch from the CPU."""

    def __init__(self):
        super().__init__()
        self.conv, self.batch_norm = nn.Conv2d(2, 8, 3, bias=False), nn.BatchNorm2d(8)
        self.attention, self.norm = nn.MultiheadAttention(8, 1, batch_first=True), nn.RMSNorm(8, 1e-3)
        self.cell, self.head = nn.LSTMCell(8, 8), nn.Linear(8, 3)

    def forward(self, images, labels):
        device = self.head.weight.device
        x = F.silu(self.batch_norm(self.conv(images.to(device)))).flatten(2).mT
        x = self.norm(self.attention(x, x, x)[0].mean(1)) + torch.arange(8.0).to(device) * torch.tensor(0.01)
        return F.cross_entropy(self.head(self.cell(x)[0]), labels.to(device))


def batch():
    return torch.randn(4, 2, 5, 5), torch.randint(3, (4,))


def assert_close(ours, theirs, tolerance=1e-4):
    on_cpu = [x.cpu() for x in ours]
    torch.testing.assert_close(on_cpu, list(theirs), rtol=tolerance, atol=tolerance)


def check_backend(device, precision, tolerance):
    reference, inputs = Network(), batch()
    model = copy.deepcopy(reference).to(device)
    with precision:
        loss = torch.compile(model, backend=backend, fullgraph=True)(*inputs)
    expected = reference(*inputs)
    assert loss.device == device
    ours, theirs = (torch.autograd.grad(y, list(m.parameters())) for y, m in ((loss, model), (expected, reference)))
    assert_close([loss, *ours, *model.buffers()], [expected, *theirs, *reference.buffers()], tolerance)


def check_train_step(device, precision, tolerance):
    reference = Network()
    model = copy.deepcopy(reference).to(device)
    optimizers = [torch.optim.AdamW(owner.parameters(), eps=1e-2, fused=True) for owner in (model, reference)]
    step = lehr.TrainStep(model, optimizers[0], Network.forward, dynamic=False)
    for inputs in (batch() for _ in range(4)):
        with precision:
            loss = step(*inputs)
        optimizers[1].zero_grad()
        (expected := reference(*inputs)).backward()
        optimizers[1].step()
        assert_close([loss, *model.state_dict().values()], [expected, *reference.state_dict().values()], tolerance)
    steps = optimizers[0].state[model.head.weight]["step"]
    assert (steps.device, steps.item()) == (device, 4)


def check_sharing(device):
    """The GPU's generator, a side stream, the allocator's statistics, and its shortage."""
    dropout, x = torch.compile(lambda x: F.dropout(x, 0.5).softmax(0).softmax(1), backend=backend), torch.randn(16, 16)
    x, of_cpu = x.to(device), torch.get_rng_state()
    torch.cuda.manual_seed_all(1)
    first, second = dropout(x), dropout(x)
    assert not torch.equal(first, second) and torch.equal(of_cpu, torch.get_rng_state())

    torch.cuda.manual_seed_all(1)
    held, side = torch.cuda.memory_allocated(device), torch.cuda.Stream(device)
    side.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.stream(side):
        assert torch.equal(dropout(x), first)
    assert torch.cuda.memory_allocated(device) == held

    square = torch.compile(lambda x: (x[:, None] * x).softmax(0).softmax(1).sum(0), backend=backend, dynamic=True)
    with contextlib.suppress(torch.OutOfMemoryError):
        square(torch.ones(1 << 18, device=device))
        raise AssertionError("256 GiB were allocated")
    assert_close([square(torch.ones(8, device=device))], [torch.ones(8)])


if __name__ == "__main__":
    if "--simulated" in sys.argv:
        import kernels_on_cpu

        kernels_on_cpu.install()
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    gpu = torch.device("cuda", torch.cuda.device_count() - 1)
    check_sharing(gpu)
    check_backend(gpu, torch.autocast("cuda", torch.float16), 1e-2)
    check_train_step(gpu, torch.autocast("cuda", torch.bfloat16), 3e-2)
    if "--simulated" not in sys.argv:  # test_gpu.py has these for the simulator
        check_backend(gpu, contextlib.nullcontext(), 1e-4)
        check_train_step(gpu, contextlib.nullcontext(), 1e-4)
    assert torch.cuda.current_device() == 0 and not lehr.stats()["fallback_ops"]
    print("passed with", lehr.stats()["graphs"], "programs on", torch.cuda.get_device_name(gpu))
