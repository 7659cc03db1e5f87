"""What real training code does, beside the plain loop."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from twins import Twins, adamw, assert_close, batch, counting_whole_steps, entropy, mlp

import lehr

CAPTURES_GRAD = hasattr(torch._dynamo.config, "trace_autograd_ops")  # PyTorch 2.7 does not


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        return x.view_as(x)

    @staticmethod
    def backward(ctx, dy):
        return (-ctx.factor * dy).clamp(-0.05, 0.05), None


class Quantize(torch.autograd.Function):
    """Its gradient for the scale has the shape of x, and autograd sums it."""

    @staticmethod
    def forward(ctx, x, scale):
        ctx.save_for_backward(x, scale)
        return (x * scale * 8).round() / 8

    @staticmethod
    def backward(ctx, dy):
        x, scale = ctx.saved_tensors
        dx = dy.clone()
        dx[x.abs() > 0.5] = 0
        return dx * scale, dy * x


def test_autograd_functions_are_part_of_a_whole_step(no_fallback):
    def loss_fn(model, x, y):
        logits = Quantize.apply(model(x), model[2].bias)
        return F.cross_entropy(Reverse.apply(logits, 2) + logits.sin(), y)

    twins = Twins(mlp(), loss_fn=loss_fn)
    with counting_whole_steps(2):
        for rows in (4, 6):
            twins.train(*batch(rows))


def penalty(model, x, **options):
    x = x.detach().requires_grad_()
    scores = model(x)
    (gradient,) = torch.autograd.grad(scores, x, torch.ones_like(scores), **options)
    return (gradient.flatten(1).norm(dim=1) - 1).square().mean()


def penalised(model, x):
    return model(x).mean() + penalty(model, x, create_graph=True)


CRITICS = {
    "mlp": (lambda: nn.Sequential(nn.Linear(5, 6), nn.LayerNorm(6), nn.SiLU(), nn.Linear(6, 5), mlp()), (5,)),
    "convolutions": (
        lambda: nn.Sequential(
            *(nn.Conv2d(2, 4, 3, 2, 1), nn.InstanceNorm2d(4, affine=True), nn.LeakyReLU(0.2)),
            *(nn.Conv2d(4, 4, 3, 1, 1), nn.GroupNorm(2, 4), nn.GELU(), nn.AvgPool2d(2), nn.Flatten(), nn.Linear(16, 1)),
        ),
        (2, 8, 8),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CRITICS)
def test_a_gradient_penalty_is_whole(name, capfd):
    torch.manual_seed(0)
    make, shape = CRITICS[name]
    twins = Twins(make(), lambda model: torch.optim.SGD(model.parameters(), lr=0.01), penalised)
    with counting_whole_steps(2 * CAPTURES_GRAD):
        for _ in range(2):
            twins.train(torch.randn(4, *shape))
    assert capfd.readouterr().err == "" or not CAPTURES_GRAD


def test_a_gradient_with_no_graph_is_a_constant():
    twins = Twins(mlp(), loss_fn=lambda model, x, y: entropy(model, x, y) * penalty(model, x))
    with counting_whole_steps(CAPTURES_GRAD):
        twins.train(*batch())


def test_a_penalty_sees_the_dropout_mask_of_its_forward_pass():
    def loss_fn(model, x):
        x = x.detach().requires_grad_()
        y = F.dropout(x * model[0], 0.5)
        return torch.autograd.grad(y.sum(), x, create_graph=True)[0].sum(), y

    model = nn.ParameterList([torch.ones(64)])
    with counting_whole_steps(CAPTURES_GRAD):
        _, y = lehr.TrainStep(model, torch.optim.SGD(model.parameters(), lr=1), loss_fn)(torch.ones(64))
    assert 0 < y.count_nonzero() < 64
    assert_close(1 - model[0].detach(), y)


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, dy):
        return 3 * dy * ctx.saved_tensors[0] ** 2


def penalty_on_the_batch(model, x):
    x.requires_grad_()
    return torch.autograd.grad(model(x).sum(), x, create_graph=True)[0].square().sum()


def backward_within(model, x):
    model(x).sum().backward()
    return model(x).square().mean()


@pytest.mark.parametrize(
    ("loss_fn", "make_optimizer"),
    [
        (penalised, lambda model: torch.optim.Rprop(model.parameters())),
        (lambda model, x: penalised(model, x if x.sum() > 0 else -x), adamw),
        (lambda model, x: penalised(lambda x: Cube.apply(model(x)), x), adamw),
        (penalty_on_the_batch, adamw),
        (backward_within, adamw),
    ],
    ids=["another optimizer", "a graph break", "a Function", "on the batch", "backward"],
)
def test_a_gradient_penalty_is_right_on_the_lower_levels(loss_fn, make_optimizer, one_line, uncompiled):
    twins = Twins(mlp(), make_optimizer, loss_fn)
    with counting_whole_steps(0):
        for _ in range(2):
            twins.train(torch.randn(4, 5))
    one_line("in PyTorch")


def test_a_frozen_teacher(no_fallback):
    def loss_fn(model, x):
        with torch.no_grad():
            target = model["teacher"](x).softmax(1)
        return F.kl_div(model["student"](x).log_softmax(1), target, reduction="batchmean")

    teacher = nn.Sequential(nn.BatchNorm1d(5), nn.Dropout(), mlp()).eval().requires_grad_(False)
    twins = Twins(nn.ModuleDict({"teacher": teacher, "student": mlp()}), adamw, loss_fn)
    with counting_whole_steps(2):
        for _ in range(2):
            twins.train(torch.randn(4, 5))


def critic_loss(gan, noise, real):
    return F.softplus(gan["critic"](gan["generator"](noise).detach())).mean() + F.softplus(-gan["critic"](real)).mean()


def generator_loss(gan, noise, real):
    return F.softplus(-gan["critic"](gan["generator"](noise))).mean()


def test_two_optimizers_that_alternate(no_fallback):
    gan = nn.ModuleDict({"generator": nn.Sequential(nn.Linear(2, 5), nn.BatchNorm1d(5)), "critic": mlp()})
    twin, losses = copy.deepcopy(gan), {"critic": critic_loss, "generator": generator_loss}
    steps = {name: lehr.TrainStep(gan, adamw(gan[name]), loss_fn) for name, loss_fn in losses.items()}
    optimizers = {name: adamw(twin[name]) for name in losses}
    with counting_whole_steps(6):
        for name in [*losses] * 3:
            noise, real = torch.randn(4, 2), torch.randn(4, 5)
            optimizers[name].zero_grad()
            (expected := losses[name](twin, noise, real)).backward()
            optimizers[name].step()
            assert_close(steps[name](noise, real), expected.detach())
    assert_close(gan.state_dict(), twin.state_dict())


def test_pefts_lora(no_fallback):
    peft = pytest.importorskip("peft")
    twins = Twins(peft.get_peft_model(mlp(), peft.LoraConfig(r=2, target_modules=["0"], modules_to_save=["2"])), adamw)
    with counting_whole_steps(3):
        for _ in range(3):
            twins.train(*batch())
