"""Programs that PyTorch's own tracing gets wrong give eager's results all the same."""

import pytest
import torch
import torch.nn.functional as F
from compiling import Compiled, assert_close, check, fresh_start, leaf  # noqa: F401
from torch import nn

WHOLE = ["a whole graph"]


def hidden(name):
    return [f"lehr_eager.{name}", f"lehr_eager.{name}_backward"]


def assign(view):
    view[1] = 1e-9


WRITES = {
    "unfold": lambda y: y.unfold(0, 2, 3).mul_(2),
    "overlapping windows": lambda y: assign(y.unfold(0, 3, 1)[2]),
    "inplace=True": lambda y: F.relu(y.unfold(0, 1, 2).squeeze(1), True),
    "out": lambda y: torch.mul(torch.ones(3, 2), 2, out=y.unfold(0, 2, 3)),
    "expand": lambda y: assign(y.expand(2, 9)[0]),
}


@pytest.mark.parametrize("case", WRITES)
def test_a_write_through_an_irregular_view(case):
    def function(x):
        y = x + 1
        WRITES[case](y)
        return y

    compiled, x = Compiled(function), torch.arange(-4.0, 5)
    assert torch.equal(compiled(x), function(x))


def test_reading_such_a_view_of_what_was_written_stays_compiled():
    check(lambda x: (x * 2).relu_().expand(2, 9).unfold(1, 2, 3).contiguous().add_(1), leaf(9))


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic"])
def test_fractional_scale_factors(mode):
    x = leaf(1, 2, 7, 4)
    check(lambda x: [F.interpolate(x, scale_factor=s, mode=mode) for s in (0.7, (1.0, 1.5))], x)
    check(lambda x: F.interpolate(x.sin(), scale_factor=(1.1, 2.2), mode=mode), x, fallback_ops=hidden("interpolate"))


def test_a_kernel_that_treats_what_is_not_finite_in_its_own_way():
    x, classes = torch.tensor([[0, 0, torch.inf], [torch.nan, 1, 2]], requires_grad=True), torch.tensor([0, 1])
    check(lambda x: F.multi_margin_loss(x * 2, classes), x, fallback_ops=hidden("multi_margin_loss"))
    check(lambda x: x[0].prod() * 2, x, fallback_ops=hidden("prod"))


def test_a_fractional_scale_factor_follows_a_dynamic_size():
    compiled = Compiled(lambda x: F.interpolate(x, scale_factor=1.125, mode="linear"), dynamic=True)
    for length in (17, 7):
        x = torch.randn(2, 3, length)
        assert_close(compiled(x), compiled.reference(x))
        assert ("lehr_eager.interpolate" in compiled.fallback_ops) == (length == 7)


def test_dropout_in_evaluation_gives_its_operand():
    def function(x):
        y = x * 2
        F.dropout(y, 0.5, training=False).add_(1)
        return y

    check(function, leaf(3))


def test_an_assignment_to_data(capfd):
    class Bounded(nn.Linear):
        def forward(self, x):
            self.weight.data = self.weight.data.clamp(-0.2, 0.2) * 0.9
            return super().forward(x)

    compiled = Compiled(nn.Sequential(Bounded(4, 6), nn.Tanh()))
    for _ in range(2):
        compiled.check(leaf(3, 4), fallback_ops=WHOLE)
    (line,) = capfd.readouterr().err.splitlines()
    assert "cannot trace an assignment to a tensor's .data (test_backend_tracing.py:" in line
