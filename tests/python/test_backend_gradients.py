"""The backward pass needs what eager mode's needs, and gives None where that does."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from compiling import Compiled, assert_close, fresh_start, leaf  # noqa: F401
from torch import nn

pytestmark = pytest.mark.usefixtures("missing_ops")


class Gate(torch.autograd.Function):
    @staticmethod
    def forward(ctx, w, x):
        ctx.save_for_backward(x > 0)
        return w.sin()

    @staticmethod
    def backward(ctx, dy):
        return dy * ctx.saved_tensors[0], None


# Eager mode saves `x` for none of these.
NOT_SAVED = {
    "clone": lambda w, x: x.clone() * w,
    "bias": lambda w, x: F.gelu(F.linear(w, w, x[0])),
    "residual": lambda w, x: F.layer_norm(w + x, (3,)),
    "table": lambda w, x: F.embedding(torch.tensor([2, 0, 2]), x) * w,
    "mask": lambda w, x: w.masked_fill(x > 0, 0),
    "logits": lambda w, x: F.cross_entropy(w * (x * 2), torch.arange(3)),
    "only in backward": Gate.apply,
    "beside a fallback": lambda w, x: torch.lgamma(w.exp()) * (x[:, :1] + 1),
}


@pytest.mark.parametrize("case", NOT_SAVED)
def test_an_input_that_eager_mode_does_not_save_may_change_before_backward(case):
    compiled, w, values = Compiled(NOT_SAVED[case]), leaf(3, 3), torch.randn(3, 5)

    def gradient(function):
        x = values.clone()[:, :3]
        y = function(w, x)
        x.neg_()
        return torch.autograd.grad(y.square().sum(), w)

    assert_close(gradient(compiled), gradient(compiled.reference))
    assert compiled.graphs[0].step


def test_a_fallbacks_result_may_change_before_backward():
    def function(w, x):
        y = torch.lgamma(x)
        return y, (y + 1) * w

    w, x = leaf(4), torch.rand(4)
    y, z = Compiled(function)(w, x)
    y.zero_()
    assert_close(torch.autograd.grad(z.sum(), w)[0], torch.lgamma(x) + 1)


def test_neither_a_saved_weight_nor_a_whole_table_is_copied():
    def function(table, weight, tokens):
        return F.linear(F.embedding(tokens, table), weight).sum()

    (graph,) = Compiled(function).check(leaf(512, 64), leaf(64, 64), torch.tensor([3, 9])).graphs
    assert graph.step.new_memory(()).nbytes < 64 * 64


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.heads = nn.Linear(4, 6), nn.ModuleList(nn.Linear(6, 3) for _ in range(2))

    def forward(self, x):
        features = self.body(x).relu()
        # The root has an infinite slope at 0, and the last is a view, which AOTAutograd makes anew from its base.
        return self.heads[0](features), features.sqrt(), *self.heads[1](features).split(2, 1)


def gradients(model, function, x, used):
    model.zero_grad()
    outputs = function(x)
    sum(outputs[i].sum() for i in used).backward()
    return {name: p.grad for name, p in model.named_parameters()}


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_output_that_is_not_used_gives_no_gradient(dynamic):
    compiled = Compiled(Heads(), dynamic=dynamic)
    for used in (*itertools.combinations(range(4), 1), (0, 2), (0, 1, 2, 3)):
        x = torch.randn(4 + dynamic * len(used), 4)
        expected = gradients(compiled.reference, compiled.reference, x, used)
        assert_close(gradients(compiled.original, compiled, x, used), expected)
    assert not compiled.fallback_ops


def test_an_infinity_on_an_unused_path_stays_there():
    w = torch.zeros(2, requires_grad=True)
    used, _ = Compiled(lambda w: (w * 3, w.log()))(w)
    assert torch.autograd.grad(used.sum(), w)[0].tolist() == [3, 3]


def test_no_gradient_passes_a_graph_break_or_reaches_a_hook():
    def function(a, b):
        hidden = b.sin()
        torch._dynamo.graph_break()
        return a * 2, hidden * 2

    a, b = leaf(2), leaf(2)
    for x in (a, b):
        x.register_hook(lambda gradient: gradient + 1)
    Compiled(function)(a, b)[0].sum().backward()
    assert a.grad.tolist() == [3, 3] and b.grad is None


def test_a_gradient_that_a_function_makes_up_needs_no_tangent():
    class AddsLoss(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, loss):
            return x.clone()

        @staticmethod
        def backward(ctx, dy):
            return dy, torch.ones(())

    x, router = leaf(2), leaf(2)
    Compiled(lambda x, router: (AddsLoss.apply(x, router.sum()), router.exp()))(x, router)[0].sum().backward()
    assert router.grad.tolist() == [1, 1]


def test_a_gradient_of_a_gradient_is_refused():
    x = leaf(3)
    (gradient,) = torch.autograd.grad(Compiled(lambda x: (x + 1).sin().sum())(x), x, create_graph=True)
    with pytest.raises(RuntimeError, match="double backward"):
        (gradient.sum() + x.sum()).backward()


def test_a_function_with_several_results_gets_zeros_for_one_that_is_not_used():
    class Doubles(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a, b):
            return a * 2, b * 2

        @staticmethod
        def backward(ctx, da, db):
            return da * 2, db * 2

    a, b = leaf(2), leaf(2)
    Compiled(lambda a, b: Doubles.apply(a, b))(a, b)[0].sum().backward()
    assert b.grad.tolist() == [0, 0]


def test_backward_reads_what_was_written_through_data():
    def function(x, w):
        hidden = x * 2
        y = F.linear(hidden, w)
        hidden.data.clamp_(-0.1, 0.1)
        return y

    Compiled(function).check(leaf(2, 3), leaf(4, 3))
