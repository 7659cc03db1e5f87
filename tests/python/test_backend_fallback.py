"""What lehr lacks runs in PyTorch, and a user's error is eager's."""

import pytest
import torch
import torch.nn.functional as F
from compiling import Compiled, assert_close, check, fresh_start, leaf  # noqa: F401

import lehr

pytestmark = pytest.mark.usefixtures("missing_ops")


@torch.library.custom_op("tests::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return (x * 2).t().contiguous().t()  # and so not as its example lies


twice.register_fake(lambda x: x.new_empty(x.shape))
twice.register_autograd(lambda _, dy: twice(dy))


def test_one_op_falls_back_with_one_line(capfd):
    def function(x, w):
        return F.linear(torch.lgamma(F.linear(x, w).exp()).tanh(), w.t()) + torch.lgamma(x)

    compiled = Compiled(function)
    for rows in (2, 3):
        compiled.check(leaf(rows, 3), leaf(4, 3), fallback_ops=["aten.lgamma", "aten.digamma"])
    assert {"aten.lgamma", "aten.digamma"} <= set(lehr.stats()["fallback_ops"])
    first, second = capfd.readouterr().err.splitlines()
    assert first.startswith("lehr: warning: aten.lgamma (test_backend_fallback.py:")
    assert first.endswith(") runs in PyTorch, since lehr lacks it; the rest stays compiled")
    assert "aten.digamma" in second
    assert len(compiled.graphs[0].step.reads) == 3  # PyTorch has the operand of digamma already


def test_an_op_with_several_results():
    x = leaf(3, 5)
    compiled = Compiled(lambda x: (x.exp().sort().values * torch.arange(5)).sum())
    assert_close(torch.autograd.grad(compiled(x), x), torch.autograd.grad(compiled.reference(x), x))
    assert "aten.sort" in compiled.fallback_ops


def test_an_op_of_the_users_own():
    check(lambda x: twice(x.sin()).cos().sum(0), leaf(3, 4), fallback_ops=["tests.twice"])


def test_a_dtype_costs_one_line(capfd):
    compiled, x = Compiled(lambda x: ((x.sin() * 9).short() * 2).float().exp()), torch.randn(3, 4)
    assert_close(compiled(x), compiled.reference(x))
    (line,) = capfd.readouterr().err.splitlines()
    assert "since lehr lacks torch.int16" in line
    assert "aten.mul" in compiled.fallback_ops and compiled.graphs[0].step


def test_another_device(capfd):
    assert Compiled(lambda x: (x + 1).sum(0))(torch.empty(2, 3, device="meta")).shape == (3,)
    (line,) = capfd.readouterr().err.splitlines()
    assert "since lehr lacks the device meta" in line


def test_a_size_that_depends_on_the_data():
    compiled = Compiled(lambda x: x.exp()[x > 0].sum().sqrt() + x, fullgraph=True)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        for _ in range(2):
            x = leaf(9)
            assert_close(*(torch.autograd.grad(f(x).sum(), x) for f in (compiled, compiled.reference)))
    assert len(compiled.graphs) == 1 and compiled.graphs[0].step


def test_a_number_that_depends_on_the_data():
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        compiled = Compiled(lambda x, n: x.sin() * n.sum().item(), fullgraph=True)
        compiled.check(leaf(3), torch.tensor([1, 2])).check(leaf(3), torch.tensor([4, 3]))


def test_control_flow():
    def function(x, w):
        return torch.cond(x.sum() > 0, lambda x, w: F.linear(x, w), lambda x, w: F.linear(-x, w) * 2, (x.tanh(), w)) + 1

    compiled = Compiled(function)
    for x in (torch.ones(2, 3), -torch.ones(2, 3)):
        compiled.check(x, torch.randn(4, 3), fallback_ops=["cond"])


def test_a_gradient_within_the_graph():
    check(lambda x, w: torch.func.grad(lambda x: F.linear(x, w).sin().sum())(x), torch.randn(2, 3), leaf(4, 3))


ERRORS = {
    "class": (lambda x, y: F.cross_entropy(x, y), torch.tensor([0, -1, 2])),
    "token": (lambda x, y: F.embedding(y, x), torch.tensor([0, 3])),
    "index": (lambda x, y: x[:, y], torch.tensor([-6])),
    "probability": (lambda x, y: F.binary_cross_entropy(x.abs() + 1, y), torch.ones(3, 5)),
}


@pytest.mark.parametrize("case", ERRORS)
def test_a_users_error_is_raised_as_eager_raises_it(case, capfd):
    function, y = ERRORS[case]
    with pytest.raises((IndexError, RuntimeError)) as eager:
        function(leaf(3, 5), y)
    compiled = Compiled(function)
    with pytest.raises(eager.type) as ours:
        compiled(leaf(3, 5), y)
    assert str(ours.value) == str(eager.value)
    assert ours.value.__context__ is None
    assert compiled.graphs[0].step and not compiled.fallback_ops
    assert not capfd.readouterr().err


def test_an_assertion_is_checked_even_if_nothing_else_is_computed():
    def function(x):
        torch._assert_async(x.sum() > 0, "not positive")
        return x.t()

    compiled = check(function, torch.ones(2, 2))
    with pytest.raises(RuntimeError, match="not positive"):
        compiled(-torch.ones(2, 2))


def test_a_setting_that_has_no_effect_is_named(capfd):
    assert torch.compile(lambda x: x + 1, backend=lehr._backend.backend, mode="max-autotune")(torch.ones(1)) == 2
    (line,) = capfd.readouterr().err.splitlines()
    assert "mode='max-autotune' has no effect" in line


@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_failed_factorisation_raises(requires_grad):
    compiled = torch.compile(lambda x: torch.linalg.cholesky(x * 2), backend="lehr")
    with pytest.raises(torch.linalg.LinAlgError, match="not positive-definite"):
        compiled(-torch.eye(3, requires_grad=requires_grad))


def test_a_layer_norm_whose_squares_overflow_gives_what_eager_mode_does(one_line):
    x = torch.randn(2, 64) * 1e29
    found = torch.compile(lambda x: F.layer_norm(x, (64,)), backend="lehr")(x)
    torch.testing.assert_close(found, F.layer_norm(x, (64,)), equal_nan=True)
    one_line("a norm's variance is not finite")
