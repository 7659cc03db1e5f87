"""At each of TrainStep's levels, an update is applied wholly or not at all."""

import copy
import math
import signal

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from twins import Twins, adamw, batch, mlp

import lehr
from lehr._replay import Step


class Centred(nn.Module):
    """Keeps running means in each of the ways that models do."""

    def __init__(self):
        super().__init__()
        self.register_buffer("rebound", torch.zeros(5))
        self.frozen, self.plain = nn.Parameter(torch.zeros(5), requires_grad=False), torch.zeros(5)

    def forward(self, x):
        self.rebound = self.rebound.lerp(x.mean(0), 0.1)
        self.frozen.lerp_(x.mean(0), 0.1)
        self.plain.lerp_(x.mean(0), 0.1)
        return x - self.rebound - self.frozen - self.plain


def risky(model, x, y, floor):
    """Below the floor, the loss is finite and its gradient is not."""
    logits = model(x)
    return F.cross_entropy(logits, y) + torch.where(logits > floor, (logits - floor).sqrt(), 0).mean()


SAFE, UNSAFE = torch.tensor(-100.0), torch.tensor(0.0)
LEVELS = {
    "whole": lambda model, optimizer: None,
    "backend": lambda model, optimizer: model[2][0].weight.register_hook(lambda gradient: gradient),
    "pytorch": lambda model, optimizer: model[2][1].register_full_backward_hook(lambda *_: None),
    "pytorch's update": lambda model, optimizer: optimizer.register_step_post_hook(lambda *_: None),
}


@pytest.fixture(params=LEVELS)
def make_twins(request):
    def make(**options):
        torch.manual_seed(0)
        twins = Twins(nn.Sequential(Centred(), nn.BatchNorm1d(5), mlp()), adamw, risky, **options)
        LEVELS[request.param](twins.model, twins.optimizer)
        return twins

    return make


def everything(twins):
    return copy.deepcopy((twins.model.state_dict(), twins.model[0].plain, twins.optimizer.state_dict()["state"]))


def assert_unchanged(twins, before):
    torch.testing.assert_close(everything(twins), before, rtol=0, atol=0)
    assert all(p.grad is None for p in twins.model.parameters())


def test_a_bad_step_changes_nothing(make_twins):
    twins, (x, y) = make_twins(), batch()
    twins.train(x, y, SAFE)
    before = everything(twins)
    for error, words, arguments in (
        (lehr.Error, "the gradient is not finite", (x, y, UNSAFE)),
        (lehr.Error, "the loss is not finite", (x * math.nan, y, SAFE)),
        ((lehr.Error, IndexError), "7", (x, torch.full_like(y, 7), SAFE)),
    ):
        with pytest.raises(error, match=words):
            twins.step(*arguments)
        assert_unchanged(twins, before)
    twins.train(x, y, SAFE)


def test_a_bad_microbatch_costs_itself_and_a_bad_update_all_of_its_own(make_twins):
    twins, (x, y) = make_twins(accumulate=3), batch()
    before = everything(twins)
    twins.step(x, y, SAFE)
    midway = everything(twins)
    with pytest.raises(lehr.Error, match="the loss is not finite"):
        twins.step(x * math.nan, y, SAFE)
    torch.testing.assert_close(everything(twins), midway, rtol=0, atol=0)
    twins.step(x, y, SAFE)
    with pytest.raises(lehr.Error, match="the gradient is not finite"):
        twins.step(x, y, UNSAFE)
    assert_unchanged(twins, before)
    twins.reference_backward(x, y, SAFE)
    twins.reference_optimizer.step()
    twins.step(x, y, SAFE)
    twins.step.flush()
    twins.check()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_waits_for_the_end_of_the_update(make_twins, number, monkeypatch):
    def then_signal(function):
        def wrapped(*args, **kwargs):
            result = function(*args, **kwargs)
            if not torch.equal(weight, old):
                signal.raise_signal(number)
            return result

        return wrapped

    twins, (x, y) = make_twins(), batch()
    twins.train(x, y, SAFE)
    weight, old = twins.model[1].weight, twins.model[1].weight.detach().clone()
    twins.reference_backward(x, y, SAFE)
    twins.reference_optimizer.step()
    monkeypatch.setattr(Step, "__call__", then_signal(Step.__call__))
    monkeypatch.setattr(torch.Tensor, "addcdiv_", then_signal(torch.Tensor.addcdiv_))
    usual = signal.signal(number, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            twins.step(x, y, SAFE)
        assert signal.getsignal(number) is signal.default_int_handler
    finally:
        signal.signal(number, usual)
    twins.check()


def test_an_interrupt_in_pytorchs_forward_pass_changes_nothing():
    @torch.compiler.disable
    def interrupt(*_):
        raise KeyboardInterrupt

    twins = Twins(nn.Sequential(Centred(), nn.BatchNorm1d(5), mlp()))
    before = everything(twins)
    with twins.model[2].register_forward_hook(interrupt), pytest.raises(KeyboardInterrupt):
        twins.step(*batch())
    assert_unchanged(twins, before)


@pytest.mark.parametrize(
    "norm", [nn.LayerNorm(5), nn.GroupNorm(1, 5), nn.BatchNorm1d(5)], ids=lambda x: type(x).__name__
)
def test_a_variance_that_overflows_under_a_finite_loss_is_refused(norm, uncompiled):
    twins, (x, y) = Twins(nn.Sequential(norm, mlp())), batch()
    twins.train(x, y)
    with pytest.raises(lehr.Error, match="a norm's variance is not finite"):
        twins.step(x * 1e25, y)
    twins.train(x, y)
