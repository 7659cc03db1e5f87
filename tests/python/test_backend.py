"""torch.compile's backend: what it compiles, and how the two passes meet."""

import ctypes
import gc
import re
import threading
import weakref

import pytest
import torch
import torch.nn.functional as F
from compiling import Compiled, assert_close, check, fresh_start, leaf  # noqa: F401
from torch import nn
from torch.utils.checkpoint import checkpoint

import lehr
from lehr import _memory
from lehr._library import lib


class Convolutions(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.head = nn.Conv2d(3, 8, 3, 2, 1, bias=False), nn.BatchNorm2d(8), nn.Linear(8, 5)

    def forward(self, x, y):
        x = F.max_pool2d(self.norm(self.conv(x)).relu_(), 3, 2, 1)
        return F.cross_entropy(self.head(F.adaptive_avg_pool2d(x, 1).flatten(1)), y, label_smoothing=0.1)


class Attends(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.norm, self.attention = nn.RMSNorm(8), nn.MultiheadAttention(8, 2, dropout, batch_first=True)

    def forward(self, x):
        x = self.norm(x)
        return self.attention(x, x, x)[0]


def test_a_step_is_two_programs():
    before = lehr.stats()["graphs"]
    compiled = Compiled(Convolutions())
    for _ in range(2):
        compiled.check(torch.randn(4, 3, 9, 9).contiguous(memory_format=torch.channels_last), torch.randint(5, (4,)))
    assert lehr.stats()["graphs"] == before + 2


def test_evaluation_is_one_program():
    before = lehr.stats()["graphs"]
    with torch.no_grad():
        check(Convolutions().eval(), torch.randn(4, 3, 7, 7), torch.randint(5, (4,)))
    assert lehr.stats()["graphs"] == before + 1


def test_inference_mode():
    with torch.inference_mode():
        check(Attends(), torch.randn(2, 5, 8))


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fused_layers_of_evaluation(norm_first):
    attention = nn.MultiheadAttention(8, 2, batch_first=True).eval()
    layer = nn.TransformerEncoderLayer(8, 2, 12, activation="gelu", batch_first=True, norm_first=norm_first).eval()
    for parameter in (*attention.parameters(), *layer.parameters()):
        nn.init.normal_(parameter, std=0.5)

    def function(x, padding, future):
        masks = {"src_mask": future} if norm_first else {"src_key_padding_mask": padding}
        return attention(x, x, x, padding), attention(x, x, x, attn_mask=future, need_weights=False), layer(x, **masks)

    with torch.no_grad():
        check(function, torch.randn(2, 3, 8), torch.tensor([[0, 0, 0], [0, 1, 0]]) > 0, torch.ones(3, 3).triu(1) > 0)


def test_attention_scores_are_not_kept_for_backward():
    length = 256
    (graph,) = check(Attends(), leaf(1, length, 8)).graphs
    assert lib.lehr_step_memory_bytes(graph.step.pointer, (ctypes.c_int64 * 1)()) < length * length * 4 / 2


def test_attention_weights_that_are_used_are_given():
    attention = nn.MultiheadAttention(8, 2)
    check(lambda x: attention(x, x, x), leaf(5, 2, 8))


def test_attention_with_weights_gives_nan_where_all_keys_are_padding():
    attention, padding = nn.MultiheadAttention(8, 2), torch.tensor([[True, True], [False, True]])
    check(lambda x: attention(x, x, x, padding)[0], leaf(2, 2, 8))


@pytest.mark.parametrize("dynamic", [True, None])
def test_lengths_stay_symbolic(dynamic):
    compiled = Compiled(Attends(), dynamic=dynamic)
    for length in (5, 7, 2, 8, 33):
        compiled.check(leaf(3, length, 8))
    assert len(compiled.graphs) == (1 if dynamic else 2)


def test_marked_images_stay_symbolic():
    compiled = Compiled(Convolutions())
    for batch, height in ((3, 9), (5, 14), (4, 17)):  # PyTorch 2.7 guards on the parity that it pools
        x, y = torch.randn(batch, 3, height, 10), torch.randint(5, (batch,))
        torch._dynamo.maybe_mark_dynamic(x, (0, 2))
        torch._dynamo.maybe_mark_dynamic(y, 0)
        compiled.check(x, y)
    assert len(compiled.graphs) == 1


def test_translation_guards_only_the_sign_of_an_integer():
    def function(x, n):
        y = F.pad(F.interpolate(x[:, :, 1:-1], scale_factor=2), (1, 1)).roll(1, -1).softmax(-1)
        return F.smooth_l1_loss(y, y.flip(0)) * n + torch.arange(x.shape[2]).float().cumsum(0)[1::2].var()

    def guards_with(backend):
        def counting(module, inputs):
            environments.append(torch._guards.TracingContext.get().fake_mode.shape_env)
            return backend(module, inputs)

        environments = []
        torch._dynamo.reset()
        torch.compile(function, backend=counting, dynamic=True)(leaf(3, 4, 9), 7)
        return {str(guard.expr) for guard in environments[0].guards}

    compiled = Compiled(function, dynamic=True)
    (added,) = guards_with(compiled.backend) - guards_with(torch._dynamo.lookup_backend("aot_eager"))
    assert re.fullmatch(r"s\d+ >= 0", added)
    assert not compiled.fallback_ops
    compiled.check(leaf(3, 4, 9), 7).check(leaf(5, 2, 12), 3)


def test_an_integer_that_turns_negative():
    compiled = Compiled(lambda x, n: x * n + (n - 1))
    for n in range(3, -4, -1):
        compiled.check(leaf(3, 4), n, fallback_ops=["aten.mul", "aten.add"] if n < 0 else [])


def test_a_mask_sized_from_an_input_compiles_once():
    compiled = Compiled(lambda x: torch.ones(x.shape[1], x.shape[1]).tril(), dynamic=True)
    for length in (3, 4, 5):
        compiled.check(torch.randn(2, length))
    assert len(compiled.graphs) == 1


def test_backward_can_be_repeated_and_interleaved():
    compiled = Compiled(lambda x, w: (x @ w).tanh().sum(1).square())
    w, inputs = leaf(3, 4), (torch.randn(2, 3), torch.randn(2, 3))
    losses = [compiled(x, w).sum() for x in inputs]
    for loss, x in [*zip(losses, inputs)] * 2:
        expected = torch.autograd.grad(compiled.reference(x, w).sum(), w)
        assert_close(torch.autograd.grad(loss, w, retain_graph=True), expected)


def test_a_large_result_keeps_its_memory_for_as_long_as_any_view_lives():
    compiled = Compiled(lambda x: x + 1)
    x = torch.zeros(1 << 16)
    first = compiled(x)
    address, view = first.data_ptr(), first[5:].numpy()
    del first
    second = compiled(x + 1)
    assert second.data_ptr() != address
    assert (view == 1).all()
    del view
    assert compiled(x).data_ptr() == address


@pytest.mark.parametrize("when", ["a full garbage collection", "it has lain unused"])
def test_the_memory_of_results_goes_back_to_the_system(when, monkeypatch):
    gc.collect()
    y = Compiled(lambda x: x.expand(1 << 21) + 1)(torch.zeros(1))
    block = weakref.ref(max(_memory._pool._blocks, key=len))
    del y
    assert block() is not None
    if when == "a full garbage collection":
        gc.collect()
    else:
        monkeypatch.setattr(_memory, "_IDLE_SECONDS", 0.01)
        is_gone = threading.Event()
        weakref.finalize(block(), is_gone.set)
        assert is_gone.wait(60)
    assert block() is None


def test_custom_gradients_and_hooks_are_honoured():
    class Reversed(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, dy):
            return -3 * dy

    check(lambda x, w: Reversed.apply(F.linear(x, w)).sin(), leaf(2, 3), leaf(4, 3))


def test_checkpointing_inside_and_around(capfd):
    def block(x, w):
        return F.linear(x, w).sigmoid() * 2

    inner = check(lambda x, w: checkpoint(block, x, w, use_reentrant=False).exp(), leaf(2, 3), leaf(4, 3))
    assert capfd.readouterr().err == ""
    x, w = leaf(2, 3), leaf(4, 3)
    around = checkpoint(inner, x, w, use_reentrant=False)
    assert_close(torch.autograd.grad(around.sum(), w), torch.autograd.grad(block(x, w).exp().sum(), w))


def test_a_complex_loss():
    check(lambda x, y: (y - torch.view_as_complex(x * 2).permute(1, 0)).abs().mean(), leaf(3, 4, 2), torch.randn(4, 3))


def test_a_complex_result():
    check(lambda x: torch.view_as_complex(x.tanh()).transpose(0, 1), leaf(3, 4, 2))


def test_a_fully_masked_attention_row_gives_zeros():
    mask = torch.ones(6, 10, dtype=torch.bool).tril()
    mask[5] = False
    inputs = leaf(1, 2, 6, 8), leaf(1, 2, 10, 8), leaf(1, 2, 10, 8), mask
    assert not check(F.scaled_dot_product_attention, *inputs)(*inputs)[:, :, 5].any()


def test_dropout_follows_the_seed_and_draws_anew():
    compiled = Compiled(lambda x: F.dropout(x, 0.5))
    x = torch.ones(4096, requires_grad=True)
    runs = []
    for _ in range(2):
        torch.manual_seed(7)
        runs.append([compiled(x), compiled(x)])
    assert torch.equal(runs[0][0], runs[1][0]) and torch.equal(runs[0][1], runs[1][1])
    assert not torch.equal(*runs[0])
    for y in runs[0]:
        assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)
        assert set(y.tolist()) == {0, 2} and 0.9 < y.mean() < 1.1
    assert not compiled.fallback_ops


def test_attention_drops_the_same_weights_in_both_passes():
    compiled = Compiled(lambda q, v: F.scaled_dot_product_attention(q, q, v, dropout_p=0.5))
    v = torch.eye(6).reshape(1, 1, 6, 6).requires_grad_()
    weights = compiled(torch.randn(1, 1, 6, 4), v)
    assert (weights == 0).any()
    assert_close(torch.autograd.grad(weights, v, torch.eye(6).expand_as(v))[0], weights.mT)
    assert not compiled.fallback_ops


def test_random_numbers_have_their_distributions():
    compiled = Compiled(lambda x: (torch.rand_like(x), torch.randn_like(x), torch.empty_like(x).bernoulli_(0.2)))
    moments = torch.tensor([[y.mean(), y.std()] for y in compiled(torch.empty(20000))])
    torch.testing.assert_close(moments, torch.tensor([[0.5, 12**-0.5], [0, 1], [0.2, 0.4]]), rtol=0, atol=0.03)
    assert not compiled.fallback_ops
