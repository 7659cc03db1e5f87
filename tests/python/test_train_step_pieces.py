"""A graph break, or any optimizer, leaves TrainStep's forward and backward compiled."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from twins import Twins, assert_close, batch, counting_whole_steps, entropy, mlp

import lehr


@pytest.fixture
def eager_ops():
    """Gives the names of the ops that PyTorch runs in a call."""

    def run(function, *args):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            function(*args)
        return {event.name for event in profile.events()}

    return run


def printing(model, x, y):
    hidden = model[1](model[0](x))
    print(f"mean {hidden.mean().item():.3f}")
    return F.cross_entropy(model[2](hidden), y)


@pytest.mark.slow
def test_a_print_happens_once_a_step_and_the_rest_is_compiled(capfd, monkeypatch, eager_ops):
    monkeypatch.setattr("lehr._context._causes_told", set())
    twins = Twins(mlp(), loss_fn=printing)
    with counting_whole_steps(0):
        for _ in range(2):
            twins.train(*batch())
    out, err = capfd.readouterr()
    theirs, ours = out.splitlines()[::2], out.splitlines()[1::2]
    assert theirs == ours and len(ours) == 2
    (line,) = err.splitlines()
    assert "compiles forward and backward in pieces, since" in line and "test_train_step_pieces.py" in line
    twins.step(*batch())
    with torch.compiler.set_stance("fail_on_recompile"):
        assert not {"aten::addmm", "aten::mm", "aten::tanh"} & eager_ops(twins.step, *batch())


def test_a_users_error_is_eagers_and_costs_no_level(no_fallback, uncompiled):
    twins, (x, y) = Twins(mlp()), batch()
    with pytest.raises(RuntimeError, match="cannot be multiplied") as raised:
        twins.step(x[:, :4], y)
    assert type(raised.value) is RuntimeError
    with counting_whole_steps(1):
        twins.train(x, y)


def with_penalty(hidden, loss):
    return loss + torch.autograd.grad(loss, hidden, create_graph=True)[0].square().sum()


def with_hook(hidden, loss):
    hidden.register_hook(lambda gradient: 3 * gradient)
    return loss


@pytest.mark.parametrize("extra", [with_penalty, with_hook])
def test_a_use_of_autograd_that_comes_late_and_unannounced(extra, one_line, uncompiled):
    """It is in a list, where reading the code does not find it."""

    def loss_fn(model, x, y):
        model.calls += 1
        hidden = model[0](x.mul_(2))
        loss = F.cross_entropy(model[1](hidden), y)
        torch._dynamo.graph_break()
        return extras[0](hidden, loss) if model.calls == 2 else loss

    model, extras = nn.Sequential(nn.BatchNorm1d(5), mlp()), [extra]
    model.calls = 0
    twins = Twins(model, loss_fn=loss_fn)
    twins.train(*batch())
    one_line("in pieces")
    for _ in range(2):
        twins.train(*batch())
    one_line("in PyTorch", "uses autograd itself")
    assert model.calls == 3


class Signs(torch.optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 0.01})

    @torch.no_grad()
    def step(self):
        for p in self.param_groups[0]["params"]:
            p -= 0.01 * p.grad.sign()


def test_a_users_own_optimizer(one_line, eager_ops):
    twins = Twins(mlp(), lambda model: Signs(model.parameters()))
    with counting_whole_steps(0):
        twins.train(*batch())
    one_line("update runs in PyTorch", "Signs")
    assert not {"aten::addmm", "aten::mm"} & eager_ops(twins.step, *batch())


def test_sparse_adam():
    twins = Twins(nn.Embedding(6, 3, sparse=True), lambda model: torch.optim.SparseAdam(model.parameters()))
    for _ in range(2):
        twins.train(torch.randint(6, (4,)), torch.randint(3, (4,)))


def lbfgs(model):
    return torch.optim.LBFGS(model.parameters(), max_iter=3, line_search_fn="strong_wolfe")


@pytest.mark.parametrize("accumulate", [1, 2])
def test_lbfgs_gets_a_closure(accumulate, one_line, eager_ops):
    twins = Twins(mlp().double(), lbfgs, accumulate=accumulate)
    x, y = torch.randn(8, 5, dtype=torch.float64), torch.randint(3, (8,))
    for _ in range(2):
        expected = twins.reference_optimizer.step(lambda: twins.reference_backward(x, y))
        losses = [twins.step(*part) for part in zip(x.chunk(accumulate), y.chunk(accumulate))]
        assert_close(sum(losses) / accumulate, expected)
        assert_close(twins.model.state_dict(), twins.reference.state_dict())
    one_line("update runs in PyTorch", "LBFGS")
    assert not {"aten::addmm", "aten::mm"} & eager_ops(twins.step, x[: 8 // accumulate], y[: 8 // accumulate])


def test_a_bad_loss_in_a_closure_takes_back_the_update(uncompiled):
    def loss_fn(model, x, y):
        return entropy(model, x, y) * torch.where(model[2].bias[0] == start, 1, math.nan)

    twins = Twins(mlp(), lambda model: torch.optim.LBFGS(model.parameters()), loss_fn)
    start, before = twins.model[2].bias[0].detach().clone(), copy.deepcopy(twins.model.state_dict())
    with pytest.raises(lehr.Error, match="the loss is not finite"):
        twins.step(*batch())
    torch.testing.assert_close(twins.model.state_dict(), before, rtol=0, atol=0)
    assert not twins.optimizer.state
