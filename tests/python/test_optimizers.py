"""RMSprop, Adagrad, Muon, amsgrad and maximize in TrainStep, against torch.optim."""

import copy
import math

import pytest
import torch
from torch import nn, optim
from twins import Twins, assert_close, batch, entropy, mlp

import lehr

needs_muon = pytest.mark.skipif(not hasattr(optim, "Muon"), reason="this PyTorch has no Muon")


def whole_steps():
    return lehr.stats()["whole_steps"]


def with_unused():
    model = mlp()
    model.register_parameter("unused", nn.Parameter(torch.ones(2, 3)))
    return model


def two_groups(model, **options):
    return [{"params": [model.unused, *model[0].parameters()]}, {"params": model[2].parameters(), **options}]


OPTIMIZERS = {
    "rmsprop": lambda m: optim.RMSprop(
        two_groups(m, momentum=0.5, centered=True, alpha=0.9, weight_decay=0.1, maximize=True), eps=1e-3
    ),
    "adagrad": lambda m: optim.Adagrad(
        two_groups(m, lr_decay=0.3, weight_decay=0.1, maximize=True), lr=0.1, initial_accumulator_value=0.2
    ),
    "amsgrad": lambda m: optim.Adam(
        two_groups(m, amsgrad=False, maximize=True, decoupled_weight_decay=True),
        lr=0.01,
        betas=(0.9, 0.3),
        eps=1e-4,
        weight_decay=0.1,
        amsgrad=True,
    ),
    "sgd": lambda m: optim.SGD(two_groups(m, nesterov=True, maximize=True), lr=0.1, momentum=0.5, weight_decay=0.1),
}


@pytest.mark.usefixtures("no_fallback")
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_schedule_a_refused_step_and_a_swap_of_state(name):
    twins, graphs, steps = Twins(with_unused(), OPTIMIZERS[name]), lehr.stats()["graphs"], whole_steps()
    schedulers = [optim.lr_scheduler.ExponentialLR(optimizer, 0.8) for optimizer in twins.optimizers]
    x, y = batch()
    for _ in range(2):
        with pytest.raises(Exception, match="not finite"):
            twins.step(x * math.nan, y)
        twins.check()
        for _ in range(2):
            twins.train(*batch())
            for scheduler in schedulers:
                scheduler.step()
        ours, theirs = (copy.deepcopy(optimizer.state_dict()) for optimizer in twins.optimizers)
        twins.optimizer.load_state_dict(theirs)
        twins.reference_optimizer.load_state_dict(ours)
    twins.train(*batch())
    assert (lehr.stats()["graphs"], whole_steps()) == (graphs + 1, steps + 5)


@pytest.mark.usefixtures("no_fallback")
def test_a_flag_may_change_between_steps():
    twins = Twins(mlp(), lambda m: optim.AdamW(m.parameters(), lr=0.01, eps=1e-4, amsgrad=True))
    for change in ({}, {"maximize": True, "amsgrad": False}):
        for optimizer in twins.optimizers:
            optimizer.param_groups[0].update(change)
        twins.train(*batch())


def test_what_a_row_does_not_cover_runs_in_pytorch(one_line):
    twins = Twins(mlp(), lambda m: optim.Adagrad(m.parameters()))
    for optimizer in twins.optimizers:
        optimizer.param_groups[0]["lr_decay"] = -0.1
    for _ in range(2):
        twins.train(*batch())
    one_line("lr_decay is negative")


def muon_and_adamw(model, **options):
    matrices = [p for p in model.parameters() if p.ndim == 2]
    groups = [{"params": matrices[:-1], **options}, {"params": matrices[-1:]}]
    others = [p for p in model.parameters() if p.ndim != 2]
    return [optim.Muon(groups, lr=0.02), optim.AdamW(others, lr=0.01, eps=1e-4)]


def train_together(model, make_optimizers, steps=3):
    """Muon's direction is in bf16, where a sum in another order may round the other way. So the weights are compared to
    a few units in its last place, and then made equal again."""
    reference = copy.deepcopy(model)
    ours, theirs = make_optimizers(model), make_optimizers(reference)
    step = lehr.TrainStep(model, ours, entropy)
    for _ in range(steps):
        x, y = batch(16)
        reference.zero_grad()
        entropy(reference, x, y).backward()
        for optimizer in theirs:
            optimizer.step()
        step(x, y)
        torch.testing.assert_close(model.state_dict(), reference.state_dict(), rtol=0, atol=0.02 / 64)
        model.load_state_dict(reference.state_dict())
        for one, other in zip(ours, theirs):
            saved = copy.deepcopy(one.state_dict())
            assert_close(saved["state"], other.state_dict()["state"])
            one.load_state_dict(copy.deepcopy(other.state_dict()))
            other.load_state_dict(saved)


@needs_muon
@pytest.mark.usefixtures("no_fallback")
@pytest.mark.parametrize(
    "options",
    [{}, {"nesterov": False, "ns_steps": 2, "ns_coefficients": (2, -1.5, 0.5), "adjust_lr_fn": "match_rms_adamw"}],
)
def test_muon_beside_adamw(options):
    before = whole_steps()
    train_together(with_unused(), lambda model: muon_and_adamw(model, **options))
    assert whole_steps() == before + 3


@needs_muon
def test_muon_leaves_a_transposed_matrix_to_pytorch(one_line):
    model = mlp()
    model[0].weight.data = model[0].weight.data.t().contiguous().t()
    train_together(model, muon_and_adamw, steps=1)
    one_line("row by row")


def test_a_list_with_an_optimizer_that_lehr_lacks(one_line):
    train_together(mlp(), lambda m: [optim.SGD(m[0].parameters(), lr=0.1), optim.Adamax(m[2].parameters())], steps=2)
    one_line("Adamax")
