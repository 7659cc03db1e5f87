"""A user's assertion on the data is checked in every step, and compiles.

Dynamo must meet plain assert statements here: PYTEST_DONT_REWRITE
"""

import pytest
import torch
from compiling import Compiled, fresh_start  # noqa: F401
from twins import Twins, counting_whole_steps, entropy, mlp

import lehr

pytestmark = pytest.mark.usefixtures("uncompiled")
newer = pytest.mark.skipif(torch.__version__ < "2.8", reason="Dynamo breaks the graph there")


def of_a_float(x):
    assert x.max().item() <= 50


def of_a_floats_truth(x):
    assert (x.max() - 100).item()


def of_a_bool(x):
    assert (x < 50).all().item()


def of_an_integer(x):
    assert x.long().sum().item() < 6 * x.shape[0]


def of_an_equal_constant(x):
    assert x.long().max().item() == 1


def of_a_rounded_float(x):
    assert int(x.max()) == 1


def of_an_equal_size(x):
    torch._check(x[:, 0].long().sum().item() == x.shape[0])


def of_all_elements(x):
    torch._check_tensor_all(x < 50)


def of_a_selection(x):
    assert x[x[:, 0] < 50].shape[0] == x.shape[0]


CHECKS = [
    of_a_float,
    of_a_floats_truth,
    of_a_bool,
    of_an_integer,
    of_an_equal_constant,
    of_a_rounded_float,
    of_an_equal_size,
    pytest.param(of_all_elements, marks=newer),
    pytest.param(of_a_selection, marks=newer),
]


def batch(value, rows=4):
    return torch.full((rows, 5), float(value)), torch.arange(rows) % 3


@pytest.fixture
def capturing_numbers():
    with torch._dynamo.config.patch(capture_scalar_outputs=True, capture_dynamic_output_shape_ops=True):
        yield


@pytest.mark.parametrize("check", CHECKS)
def test_in_a_whole_step(check, no_fallback):
    def loss_fn(model, x, y):
        check(x)
        return entropy(model, x, y)

    twins = Twins(mlp(), loss_fn=loss_fn)
    with counting_whole_steps(2):
        twins.train(*batch(1))
        twins.train(*batch(1, rows=3))
    with pytest.raises(lehr.Error, match="an assertion failed"):
        twins.step(*batch(100))
    twins.check()


@pytest.mark.parametrize("check", CHECKS)
def test_through_the_backend(check, capturing_numbers):
    def function(x):
        check(x)
        return x.sin()

    compiled = Compiled(function, fullgraph=True, dynamic=True)
    compiled(batch(1)[0].requires_grad_())
    with pytest.raises(RuntimeError, match="an assertion failed"):
        compiled(batch(100)[0].requires_grad_())


def test_a_size_that_lehr_cannot_count_is_checked_by_pytorch(capturing_numbers, one_line):
    def function(x):
        assert torch.where(x[:, 0] < 50)[0].numel() == 4
        return x.sin()

    compiled = Compiled(function, fullgraph=True)
    compiled(batch(1)[0])
    one_line("a whole graph runs in PyTorch", "an assertion on a number that depends on the data")
    with pytest.raises(RuntimeError, match="assertion failed"):
        compiled(batch(100)[0])
