"""Views, strides and in-place writes behave as in eager mode."""

import pytest
import torch
import torch.nn.functional as F
from compiling import Compiled, assert_close, check, fresh_start, leaf  # noqa: F401
from torch import nn

from lehr._layout import Placement


def test_overlapping_inputs():
    compiled = Compiled(lambda x, y: x.mul_(2) + y)
    assert compiled(torch.ones(4), torch.ones(4)).tolist() == [3, 3, 3, 3]
    buffer = torch.ones(8)
    assert compiled(buffer[:4], buffer[2:6]).tolist() == [4, 4, 3, 3]
    assert buffer.tolist() == [2, 2, 2, 2, 1, 1, 1, 1]


def test_inputs_that_overlap_in_the_first_call_and_otherwise_later():
    compiled = Compiled(lambda x, y: x.mul_(2) + y)
    for start in (2, 2, 1, 4):
        ours, theirs = torch.ones(8), torch.ones(8)
        assert_close(compiled(ours[:4], ours[start:][:4]), compiled.reference(theirs[:4], theirs[start:][:4]))
        assert_close(ours, theirs)


def test_a_read_before_an_in_place_write():
    def function(x):
        y = x.log()
        x.log_()
        return y

    x = torch.tensor(3.0)
    assert Compiled(function)(x).item() == pytest.approx(1.0986, abs=1e-4)
    assert x.item() == pytest.approx(1.0986, abs=1e-4)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_as_strided_sees_eagers_memory(memory_format):
    def function(x):
        return x.roll(-1, 0).as_strided((5, 10), (4, 1)), (x + 1).as_strided((5, 10), (4, 1))

    x = torch.arange(100.0).reshape(2, 5, 2, 5).contiguous(memory_format=memory_format)
    check(function, x, fallback_ops=[] if x.is_contiguous() else ["aten.roll"])


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 1, 0, 2), (0, 3, 1, 2)])
def test_as_strided_follows_ops_that_ignore_their_operands_layout(order):
    def function(x):
        x = x.permute(order)
        results = x.sum(1), x.mean((0, 2), keepdim=True), F.pad(x[0], (0, 1)), x.contiguous() + 1
        return [y.as_strided((2, 2), (1, 2)) * 2 for y in results]

    check(function, torch.randn(2, 3, 4, 5))


def test_as_strided_counts_its_offset_from_the_storage():
    compiled, numbers = Compiled(lambda x: x.as_strided((2, 2), (1, 2), 2) * 2), torch.arange(9.0)
    for start in (0, 1):
        assert compiled(numbers[start : start + 8]).tolist() == [[4, 8], [6, 10]]


def test_as_strided_may_reach_beyond_its_operand():
    check(lambda x: (x * 2)[:2].as_strided((3,), (2,)) + 1, torch.arange(6.0), fallback_ops=["aten.as_strided"])


def test_batch_norm_updates_its_buffers():
    norm = nn.BatchNorm1d(1)
    Compiled(nn.Sequential(norm)).check(torch.tensor([[1.0], [2], [3], [4]]))
    assert (norm.running_mean.item(), norm.running_var.item()) == pytest.approx((0.25, 1.0667), abs=1e-4)
    assert norm.num_batches_tracked == 1


def test_backward_sees_an_input_as_it_was_before_the_write():
    def function(w, count):
        count.add_(1)
        return w * (count * 2)

    w, count = leaf(3), torch.zeros(3)
    compiled = Compiled(function)
    results = [compiled(w, count) for _ in range(2)]
    assert [torch.autograd.grad(y.sum(), w)[0].tolist() for y in results] == [[2, 2, 2], [4, 4, 4]]


def test_a_write_to_an_input_is_differentiated():
    x = leaf(3)
    y = x * 1
    Compiled(lambda y: y.sin_())(y)
    assert_close(torch.autograd.grad(y.sum(), x)[0], x.cos())


def test_a_write_to_what_backward_needs_is_an_error():
    w, x = leaf(3), torch.ones(3)
    y = Compiled(lambda w, x: w * x)(w, x)
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_a_result_may_be_written_to():
    x = leaf(1 << 16)
    y = Compiled(lambda x: x * 3)(x).mul_(2)
    assert (torch.autograd.grad(y.sum(), x)[0] == 6).all()


def test_results_alias_what_they_do_in_eager_mode():
    def function(x):
        y = x + 1
        return x[1:, ::2], y, y.t()[1], x.clone()

    x = torch.zeros(3, 4)
    of_input, y, of_y, copy = check(function, x)(x)
    of_input.fill_(5)
    of_y.fill_(7)
    assert x[1, 2] == 5 and y[2, 1] == 7 and not copy.any()


VIEWS = {
    "transposed": lambda x: x.permute(2, 0, 1),
    "sliced": lambda x: x[1:, :-1, 1:],
    "stepped": lambda x: x[:, ::2, ::2],
    "repeated": lambda x: x[:, :1].expand(-1, 3, -1),
    "one number": lambda x: x[0, 0, 0].expand(2, 3, 4),
}


@pytest.mark.parametrize("view", VIEWS)
def test_a_strided_input_is_not_copied(view, monkeypatch):
    monkeypatch.delattr(Placement, "hold")
    check(lambda x: (x * 2).sum(1), VIEWS[view](torch.randn(4, 6, 8)))


def test_strides_may_be_symbolic(monkeypatch):
    monkeypatch.delattr(Placement, "hold")
    compiled = Compiled(lambda x: x.cumsum(1), dynamic=True)
    for length in (5, 9):
        compiled.check(torch.randn(3, length)[:, :-1])
    assert len(compiled.graphs) == 1


@pytest.mark.parametrize("view", [lambda x: x.unfold(0, 3, 2), lambda x: x.view(3, 5)[:, ::2], torch._neg_view])
def test_any_other_input_is_read_rightly(view):
    check(lambda x: x.exp().sum(), view(torch.randn(15)))
