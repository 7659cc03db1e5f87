"""What published models do that would break Dynamo's graph, or a whole step."""

import functools
import logging

import pytest
import torch
from compiling import Compiled, check, fresh_start  # noqa: F401
from torch import nn
from twins import Twins, batch, entropy, mlp

needs_newer_dynamo = pytest.mark.skipif(
    torch.__version__ < "2.14", reason="Dynamo breaks the graph before lehr can act"
)


class Flagging(nn.Module):
    """As Wav2Vec2 begins."""

    def __init__(self):
        super().__init__()
        self.layers = mlp()

    def forward(self, x):
        x = x[:, :]
        x.requires_grad = True
        return self.layers(x * 2)


@needs_newer_dynamo
@pytest.mark.slow
def test_a_flag_that_nothing_sees_breaks_no_graph(no_fallback):
    check(Flagging(), torch.randn(4, 5), fullgraph=True)
    Twins(Flagging(), loss_fn=entropy).train(*batch())


def test_a_flag_stays_if_a_result_needs_it(uncompiled):
    assert Compiled(Flagging().requires_grad_(False))(torch.randn(4, 5)).requires_grad


def test_a_flag_stays_if_its_tensor_is_returned(uncompiled):
    def product(x, weight):
        x = x.clone().requires_grad_()
        return x, (x * weight).sum()

    x, total = Compiled(product)(torch.ones(2), torch.full((2,), 3.0, requires_grad=True))
    total.backward()
    assert x.grad.tolist() == [3, 3]


@pytest.mark.slow
def test_vmap_is_part_of_a_whole_step(no_fallback):
    def loss(model, x, y):
        scores = torch.vmap(lambda row, label: model(row).square() * row.detach().sum() * label)(x, y)
        return scores.mean()

    Twins(mlp(), loss_fn=loss, dynamic=False).train(*batch())


logger = logging.getLogger("a model")


@needs_newer_dynamo
def test_advice_is_given_after_the_graph(uncompiled, monkeypatch):
    said = []
    monkeypatch.setattr(logging.Logger, "warning_once", functools.cache(lambda _, text: said.append(text)), False)

    def advising(x):
        y = x.sin()
        logger.warning_once("set loss_type")
        return y.cos()

    compiled = Compiled(advising, fullgraph=True)
    for _ in range(2):
        compiled(torch.ones(2))
    assert said == ["set loss_type"]
