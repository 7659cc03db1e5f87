"""Ops that lehr lacks, which PyTorch computes in the middle of a whole step's program."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from twins import Twins, batch, counting_whole_steps, mlp

import lehr


def gram(y):
    return y.T @ y + torch.eye(y.shape[1])


def with_backward(function):
    """Its result is negative, so `function` would fail on that in place of a positive gradient."""

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(ctx, y):
            return -y.abs() - 1

        @staticmethod
        def backward(ctx, dy):
            return dy * function(dy.flatten()).sum()

    return Function


OF_ROOTS = with_backward(lambda dy: torch.linalg.svdvals(dy.sqrt().diag()))
CHECKED = with_backward(lambda dy: torch.linalg.cholesky(dy.diag()))


def penalty(model, x):
    x = x.detach().requires_grad_()
    (slopes,) = torch.autograd.grad(torch.linalg.matrix_exp(gram(model(x)) / 9).sum(), x, create_graph=True)
    return slopes.square().sum()


TERMS = {
    "one result": lambda y: torch.linalg.matrix_exp(gram(y) / 9).sum(),
    "several results": lambda y: sum(part.abs().sum() for part in torch.linalg.qr(gram(y))),
    "results of two dtypes": lambda y: torch.linalg.slogdet(gram(y))[1] + torch.mode(y.flatten())[0],
    "a check with no result": lambda y: torch.linalg.cholesky(gram(y)).sum(),
    "complex numbers": lambda y: torch.linalg.inv(torch.complex(gram(y), y.T @ y)).abs().sum(),
    "a dynamic size": lambda y: torch.linalg.matrix_exp(gram(y.T) / 9).mean() + y.kthvalue(y.shape[0], 0)[0].sum(),
    "the backward pass of a Function": lambda y: OF_ROOTS.apply(y).sum(),
}


def step_with(term, **options):
    def loss(model, x, y):
        logits = model(x)
        return F.cross_entropy(logits, y) + term(logits) / 10

    return Twins(mlp(), loss_fn=loss, **options)


@pytest.mark.parametrize("name", TERMS)
def test_the_step_stays_one_program(name, capfd):
    twins = step_with(TERMS[name])
    report = lehr.explain(twins.step, *batch())
    assert report.graphs == 1
    assert report.fallbacks
    with counting_whole_steps(0):
        for rows in (4, 6, 5):
            twins.train(*batch(rows))
    lines = capfd.readouterr().err.splitlines()
    assert all(line.endswith("since lehr lacks it; the rest stays compiled") for line in lines)
    assert {fallback.op for fallback in report.fallbacks} <= {*lehr.stats()["fallback_ops"]}


def test_it_is_named_once_with_its_line(one_line):
    twins = step_with(TERMS["one result"])
    for _ in range(2):
        twins.train(*batch())
    one_line("aten.linalg_matrix_exp (test_train_step_callbacks.py:", "the rest stays compiled")


def test_a_gradient_penalty_goes_through_it():
    Twins(mlp(), loss_fn=penalty).train(batch()[0])


def test_autocast_does_not_reach_it():
    model = nn.ParameterList([torch.randn(3, 3) / 3])
    twins = Twins(model, loss_fn=lambda model, x: (torch.linalg.matrix_exp(model[0]) * x).sum())
    twins.reference_backward(torch.ones(3))
    twins.reference_optimizer.step()
    with torch.autocast("cpu"):
        twins.step(torch.ones(3))
    twins.check()


def test_its_error_is_pytorchs_own_and_changes_nothing():
    model = nn.ParameterList([torch.eye(3)])
    twins = Twins(model, loss_fn=lambda model, x: model[0].sum() + torch.linalg.cholesky(model[0] * x).isnan().sum())
    twins.train(torch.ones(3))
    with pytest.raises(torch.linalg.LinAlgError, match="not positive-definite"):
        twins.step(-torch.ones(3))
    twins.check()
    twins.train(torch.ones(3))


@pytest.mark.parametrize("function", [OF_ROOTS, CHECKED])
def test_an_error_in_a_backward_pass_changes_nothing(function):
    twins = Twins(mlp(), loss_fn=lambda model, x, scale: (function.apply(model(x)) * scale).sum())
    with pytest.raises(torch.linalg.LinAlgError):
        twins.step(batch()[0], torch.tensor(-1.0))
    twins.check()


def test_an_op_that_draws_is_left_to_the_backend(one_line):
    twins = step_with(lambda y: (y * torch.poisson(torch.zeros_like(y))).sum())
    twins.train(*batch())
    one_line("apart from the update", "poisson")
