"""What TrainStep cannot capture is never ignored: it runs a level down, after one line."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from twins import Twins, assert_close, batch, entropy, mlp

import lehr

pytestmark = pytest.mark.usefixtures("missing_ops")


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        best = x.argmax(1)
        ctx.mark_non_differentiable(best)
        return x.clone(), best

    @staticmethod
    def backward(ctx, grad, _):
        return -grad


def two_results(model, x, y):
    logits, _ = Reverse.apply(model(x))
    return F.cross_entropy(logits, y)


def hook_on_activation(model, x, y):
    logits = model(x)
    logits.register_hook(lambda grad: grad * 3)
    return F.cross_entropy(logits, y)


def branch_on_data(model, x, y):
    return entropy(model, x if x.sum() > 0 else -x, y)


def write_behind_autograd(model, x, y):
    logits = model(x)
    with torch.no_grad():
        logits.mul_(3)
    return F.cross_entropy(logits, y)


def missing_op(model, x, y):
    return torch.erfinv(model(x).tanh()).mean()


def untraceable_gradient(model, x, y):
    return model(x).prod(1).mean()


def detach_in_place(model, x, y):
    return entropy(model, x, y) + model(x).detach_().sum()


BACKEND, PIECES, PYTORCH = "compiles forward and backward apart", "in pieces", "in PyTorch"


@pytest.mark.parametrize(
    ("loss_fn", "level", "word"),
    [
        (two_results, BACKEND, "autograd.Function"),
        (missing_op, BACKEND, "erfinv"),
        (untraceable_gradient, BACKEND, "prod"),
        (hook_on_activation, PYTORCH, "hook"),
        (branch_on_data, PIECES, "test_train_step_fallback.py"),
        (write_behind_autograd, PYTORCH, "in place"),
        (detach_in_place, PYTORCH, "detach_"),
    ],
)
def test_in_the_loss_function(loss_fn, level, word, one_line):
    twins, before = Twins(mlp(), loss_fn=loss_fn), lehr.stats()["graphs"]
    for _ in range(3):
        twins.train(*batch())
    one_line(level, word)
    assert (lehr.stats()["graphs"] > before + 1) == (level != PYTORCH)  # the update is one
    assert word != "erfinv" or "aten.erfinv" in lehr.stats()["fallback_ops"]


def halve_gradients(optimizer, args, kwargs):
    for p in optimizer.param_groups[0]["params"]:
        p.grad.div_(2)


def zero_gradient(p):
    p.grad.zero_()


def on_accumulator(p, method, hook):
    """The node, and so the hook, lasts only while something holds it."""
    node = torch.autograd.graph.get_gradient_edge(p).node
    handle = getattr(node, method)(hook)
    handle.node = node
    return handle


HOOKS = {
    "before AccumulateGrad": lambda m, o: on_accumulator(m[0].weight, "register_prehook", lambda g: (g[0] / 2,)),
    "after AccumulateGrad": lambda m, o: on_accumulator(
        m[0].bias, "register_hook", lambda *_: zero_gradient(m[0].bias)
    ),
    "gradient": lambda m, o: m[0].weight.register_hook(lambda grad: -grad),
    "accumulated": lambda m, o: m[0].weight.register_post_accumulate_grad_hook(zero_gradient),
    "backward": lambda m, o: m[1].register_full_backward_hook(lambda _, into, out: (into[0] * 2,)),
    "before backward": lambda m, o: m[1].register_full_backward_pre_hook(lambda _, out: (out[0] * 2,)),
    "optimizer": lambda m, o: o.register_step_pre_hook(halve_gradients),
}


@pytest.mark.parametrize("name", HOOKS)
def test_a_hook_that_comes_and_goes(name, one_line):
    twins = Twins(mlp())
    twins.train(*batch())
    handles = [HOOKS[name](*pair) for pair in zip(twins.models, twins.optimizers)]
    for _ in range(2):
        twins.train(*batch())
    for handle in handles:
        handle.remove()
    twins.train(*batch())
    one_line("hook")


def test_a_hook_on_all_modules(one_line):
    twins = Twins(mlp())
    twins.train(*batch())
    with nn.modules.module.register_module_forward_hook(lambda module, args, out: out * 2):
        twins.train(*batch())
    one_line("hook")


def test_forward_hooks_and_attributes_are_captured_as_they_change(capfd):
    twins = Twins(nn.Sequential(mlp(), nn.LeakyReLU(0.1)))
    twins.train(*batch())
    for model in twins.models:
        model[0][1].register_forward_hook(lambda module, args, out: out * 2)
    twins.train(*batch())
    for model in twins.models:
        model[1].negative_slope = 0.7
    twins.train(*batch())
    assert capfd.readouterr().err == ""


def test_a_batch_that_needs_a_gradient(one_line):
    twins = Twins(mlp())
    x, y = batch()
    theirs, ours = x.clone().requires_grad_(), x.clone().requires_grad_()
    twins.reference_backward(theirs, y)
    twins.step(ours, y)
    assert_close(ours.grad, theirs.grad)
    one_line("not in the optimizer")


class Halting(torch.optim.SGD):
    def step(self):
        self.param_groups[0]["lr"] /= 2
        super().step()


@pytest.mark.parametrize(
    ("make_optimizer", "word"),
    [
        (lambda m: torch.optim.Adamax(m.parameters()), "Adamax"),
        (lambda m: Halting(m.parameters(), lr=0.5), "Halting"),
    ],
)
def test_other_optimizers_clip_and_accumulate(make_optimizer, word, one_line):
    twins = Twins(mlp(), make_optimizer, accumulate=2, clip_grad_norm=0.1)
    for _ in range(2):
        x, y = batch(8)
        twins.reference_backward(x, y)
        norm = nn.utils.clip_grad_norm_(twins.reference.parameters(), 0.1)
        twins.reference_optimizer.step()
        twins.step(x[:4], y[:4])
        twins.step(x[4:], y[4:])
        assert twins.step.grad_norm == pytest.approx(norm.item(), rel=1e-5)
        twins.check()
    twins.step(x, y)
    with pytest.raises(Exception, match="not finite"):
        twins.step(x * math.nan, y)
    twins.check()
    one_line(word)


def test_microbatches_may_take_different_ways(one_line):
    twins = Twins(mlp(), accumulate=2)
    x, y = batch(8)
    twins.reference_backward(x, y)
    twins.reference_optimizer.step()
    twins.step(x[:4], y[:4])
    twins.model[0].weight.register_hook(lambda grad: grad)
    twins.step(x[4:], y[4:])
    twins.check()
    one_line("hook")


def test_a_function_that_never_stops_changing(one_line, monkeypatch):
    monkeypatch.setattr("lehr._step.capture._MOST_GRAPHS", 9)  # one more than Dynamo's own limit by default
    twins = Twins(mlp(), loss_fn=lambda model, x, y, name: entropy(model, x, y) if name != "" else None)
    for index in range(11):
        twins.train(*batch(), name=f"batch {index}")
    one_line("times")
