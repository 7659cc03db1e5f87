"""Users' own ops, which PyTorch computes in the middle of a whole step's program."""

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from twins import Twins, batch, mlp

import lehr

seen = []


def custom(function, fake=lambda x, *_: torch.empty_like(x), backward=None, **options):
    """The backward pass gets the first operand in `ctx.x`."""

    def setup_context(ctx, inputs, output):
        ctx.x, ctx.result = inputs[0], output

    op = torch.library.custom_op(f"of_steps::{function.__name__}", function, **{"mutates_args": ()} | options)
    op.register_fake(fake)
    if backward:
        op.register_autograd(backward, setup_context=setup_context)
    return op


def sine(x: Tensor, scale: float) -> Tensor:
    seen.append(x)
    return torch.from_numpy(x.detach().numpy()).sin() * scale


def cosine(x: Tensor, factor: Tensor) -> Tensor:
    return x.cos() * factor


def noisy(x: Tensor) -> Tensor:
    seen.append(torch.rand_like(x))
    return x * seen[-1]


def both(x: Tensor) -> tuple[Tensor, Tensor]:
    return x.sin(), x.cos()


def with_hash(x: Tensor) -> tuple[Tensor, Tensor]:
    return x.clone(), torch.tensor(2**60 + 1)


def turned(x: Tensor) -> Tensor:
    return x.T.clone()


def doubled(x: Tensor) -> None:
    x.mul_(2)


def two_like(x):
    return torch.empty_like(x), torch.empty_like(x)


cosine = custom(cosine)
sine = custom(sine, backward=lambda ctx, dy: (cosine(ctx.x, dy * 3), None))
noisy = custom(noisy, backward=lambda ctx, dy: dy * ctx.result / ctx.x)
both = custom(both, two_like, lambda ctx, first, second: (first + second).sign())
with_hash = custom(with_hash, lambda x: (torch.empty_like(x), x.new_empty((), dtype=torch.int64)), lambda _, dy, __: dy)
turned = custom(turned, backward=lambda _, dy: dy)
doubled = custom(doubled, lambda _: None, mutates_args=("x",))
library = torch.library.Library("of_steps", "FRAGMENT")
library.define("bare(Tensor x) -> Tensor")
library.impl("bare", torch.sin, "CompositeExplicitAutograd")


class Sine(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return sine(x, 1.0)

    @staticmethod
    def backward(ctx, dy):
        return cosine(*ctx.saved_tensors, dy)


def hashed(y):
    y, code = with_hash(y)
    return y * (code - 2**60)


def with_doubled_factor(y):
    factor = y.detach().clone()
    doubled(factor)
    return y * factor


def step_with(function):
    return Twins(mlp(), loss_fn=lambda model, x, y: F.cross_entropy(function(model(x)), y))


@pytest.mark.parametrize("function", [lambda y: sine(y, 3.0), Sine.apply, lambda y: both(y)[1]])
def test_the_step_stays_one_program(function, capfd):
    twins = step_with(function)
    assert lehr.explain(twins.step, *batch()).graphs == 1
    for rows in (4, 6, 5):
        twins.train(*batch(rows))
    lines = capfd.readouterr().err.splitlines()
    assert all(line.endswith("since lehr lacks it; the rest stays compiled") for line in lines)


def test_it_may_keep_its_operand_which_lies_as_in_eager_mode():
    twins = step_with(lambda y: sine(y.T, 3.0).T)
    seen.clear()
    for _ in range(2):
        twins.train(*batch())
    theirs, ours = seen[:2]
    torch.testing.assert_close(ours, theirs, check_stride=True)


def test_it_draws_once_within_a_checkpoint():
    model = torch.nn.ParameterList([torch.ones(200, 200)])

    def loss(model):
        return checkpoint(lambda w: noisy(w).square(), model[0], use_reentrant=False).sum()

    seen.clear()
    lehr.TrainStep(model, torch.optim.SGD(model.parameters(), lr=0.5), loss)()
    (noise,) = seen
    torch.testing.assert_close(model[0], 1 - noise.square())


@pytest.mark.filterwarnings("ignore:.*autograd kernel was not registered")
def test_one_with_no_formula_gets_eager_modes_gradient(one_line):
    step_with(lambda y: y + torch.ops.of_steps.bare(y)).train(*batch())
    one_line("in PyTorch", "bare without register_autograd")
    x = torch.ones(3, requires_grad=True)
    torch.compile(lambda x: (x + torch.ops.of_steps.bare(x)).sum(), backend="lehr")(x).backward()
    torch.testing.assert_close(x.grad, 1 + x.cos())


def test_a_fake_kernel_that_is_wrong_is_named():
    twins = step_with(turned)
    with pytest.raises(RuntimeError, match=r"of_steps.turned gave .* \[3, 4\], and its fake kernel .* \[4, 3\]"):
        twins.step(*batch())
    twins.check()


@pytest.mark.parametrize(
    ("function", "name"),
    [(lambda y: sum(both(y)), "both"), (hashed, "with_hash"), (with_doubled_factor, "doubled")],
)
def test_the_backend_takes_those_that_do_not_fit(function, name, one_line):
    step_with(function).train(*batch())
    one_line("apart from the update", name)
