"""The ops that ATen calls only on a GPU. Tracing needs no kernel, so they are called here on the CPU's tensors.

Their backward ops come from autograd's own formulas. Each is compared with the composite that it is a part of.
"""

import copy

import pytest
import torch
import torch.nn.functional as F
from compiling import Compiled, assert_close, fresh_start, leaf, results_and_gradients  # noqa: F401
from torch import fx, nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.fake_tensor_prop import FakeTensorProp
from twins import Twins, batch

from lehr._context import Unsupported
from lehr._graph import record
from lehr._stages import stage
from lehr._translate import example_of, translate

aten = torch.ops.aten
newer = pytest.mark.skipif(torch.__version__ < "2.8", reason="PyTorch 2.7 lacks the op, or cannot trace it")


def check(on_gpu, on_cpu, *inputs):
    compiled = Compiled(on_gpu, fullgraph=True)
    assert_close(results_and_gradients(compiled, inputs, []), results_and_gradients(on_cpu, inputs, []))
    assert compiled.graphs and not compiled.fallback_ops


def translated(function, *inputs):
    """With each op as it is called, where the backend would first take some apart."""
    return run(make_fx(function, tracing_mode="fake")(*inputs), *inputs)


def run(module, *inputs):
    with record() as graph:
        arguments = [graph.argument(example_of(x)) for x in module.graph.find_nodes(op="placeholder")]
        for value, node in zip(translate(graph, module, arguments), module.graph.output_node().args[0]):
            graph.result(value, example_of(node))
        return graph.keep()((), inputs)


ATTENTIONS = {
    "flash": lambda q, k, v, _, *flags, **scale: aten._scaled_dot_product_flash_attention(q, k, v, *flags, **scale),
    "efficient": lambda q, k, v, bias, *flags, **scale: aten._scaled_dot_product_efficient_attention(
        q, k, v, bias, True, *flags, **scale
    ),
    "cudnn": lambda q, k, v, bias, *flags, **scale: aten._scaled_dot_product_cudnn_attention(
        q, k, v, bias, True, *flags, **scale
    ),
}


@pytest.mark.parametrize(
    ("kernel", "key_heads", "keys", "has_bias", "is_causal", "scale"),
    [
        ("flash", 1, 7, False, False, 0.3),
        ("flash", 2, 5, False, True, None),
        ("efficient", 2, 7, False, True, 0.3),
        ("efficient", 2, 16, True, False, None),
        ("cudnn", 1, 5, False, True, None),
        ("cudnn", 2, 7, True, False, 0.3),
    ],
)
def test_attention(kernel, key_heads, keys, has_bias, is_causal, scale):
    bias = torch.randn(3, 2, 5, keys, requires_grad=kernel == "efficient") if has_bias else None
    check(
        lambda *operands: ATTENTIONS[kernel](*operands, 0.0, is_causal, scale=scale)[0],
        lambda *operands: F.scaled_dot_product_attention(*operands, 0.0, is_causal, scale=scale, enable_gqa=True),
        *(leaf(3, 2, 5, 8), leaf(3, key_heads, keys, 8), leaf(3, key_heads, keys, 8), bias),
    )


@pytest.mark.parametrize("kernel", ATTENTIONS)
def test_attention_drops_the_same_weights_in_both_directions(kernel):
    """With the identity for values, the result is the weights, and the values' gradient their transpose."""
    q, k, v = leaf(1, 1, 8, 8), leaf(1, 1, 8, 8), torch.eye(8).view(1, 1, 8, 8).clone().requires_grad_()
    weights = Compiled(lambda q, k, v: ATTENTIONS[kernel](q, k, v, None, 0.5)[0])(q, k, v)
    assert 8 < (weights == 0).sum() < 56
    assert_close(weights, (weights != 0) * 2 * F.scaled_dot_product_attention(q, k, v))
    assert_close(torch.autograd.grad(weights, v, v.detach())[0], weights.mT)


@pytest.mark.parametrize(
    ("keys", "use", "reason"), [(5, lambda y: y[1] + 1, "one of its results"), (7, lambda y: y[0], "the last key")]
)
def test_attention_that_only_pytorch_has(keys, use, reason):
    inputs = torch.randn(1, 1, 5, 8), torch.randn(1, 1, keys, 8)
    module = make_fx(lambda q, k: [use(ATTENTIONS["flash"](q, k, k, None, 0.0, True))], tracing_mode="fake")(*inputs)
    with example_of(next(iter(module.graph.nodes))).fake_mode:
        fallback = stage(module.graph).fallbacks[0]
    assert fallback.op == "aten._scaled_dot_product_flash_attention" and reason in fallback.reason


def test_cudnns_batch_norm():
    x, dy, weight, bias = torch.randn(4, 3, 2, 2), torch.randn(4, 3, 2, 2), torch.randn(3), torch.randn(3)
    running = torch.randn(3), torch.rand(3) + 1

    def both_ways(x, dy, weight, bias, *running):
        y, mean, inverse, scratch = aten.cudnn_batch_norm(x, weight, bias, None, None, True, 0.1, 1e-3)
        gradients = aten.cudnn_batch_norm_backward(x, dy, weight, None, None, mean, inverse, 1e-3, scratch)
        return [y, mean, inverse, *gradients, aten.cudnn_batch_norm(x, weight, bias, *running, False, 0.1, 1e-3)[0]]

    forward = aten.native_batch_norm(x, weight, bias, None, None, True, 0.1, 1e-3)
    backward = aten.native_batch_norm_backward(dy, x, weight, None, None, *forward[1:], True, 1e-3, [True] * 3)
    expected = [*forward, *backward, F.batch_norm(x, *running, weight, bias, eps=1e-3)]
    assert_close(translated(both_ways, x, dy, weight, bias, *running), expected)
    with pytest.raises(Unsupported, match="running statistics"):
        translated(lambda x, w, *running: aten.cudnn_batch_norm(x, w, w, *running, True, 0.1, 1e-3), x, bias, *running)


class CudnnBatchNorm(nn.BatchNorm1d):
    def forward(self, x):
        self.num_batches_tracked += 1
        state = (self.weight, self.bias, self.running_mean, self.running_var)
        return aten.cudnn_batch_norm(x, *state, True, self.momentum, self.eps)[0]


def test_cudnns_batch_norm_moves_the_running_statistics(no_fallback):
    twins = Twins(CudnnBatchNorm(5))
    twins.reference.__class__ = nn.BatchNorm1d
    compiled = Compiled(copy.deepcopy(twins.model))
    compiled.reference = copy.deepcopy(twins.reference)
    for _ in range(2):
        twins.train(*batch())
        compiled.check(leaf(4, 5))


def test_native_dropout():
    x = leaf(200)
    compiled = Compiled(lambda x: aten.native_dropout(x, 0.25, True))
    y, mask = compiled(x)
    assert 120 < mask.sum() < 180 and not compiled.fallback_ops
    assert_close((y, torch.autograd.grad(y.sum(), x)[0]), (x * mask / 0.75, mask / 0.75))


@newer
def test_fused_rms_norm():
    def both_ways(x, weight, dy):
        y, inverse = aten._fused_rms_norm.default(x, [5], weight, 1e-3)
        dx, dw = aten._fused_rms_norm_backward.default(dy, x, [5], inverse, weight, [True, True])
        return [y, inverse, dx, dw]

    x, weight, dy = leaf(3, 5), leaf(5), torch.randn(3, 5)
    y = F.rms_norm(x, [5], weight, 1e-3)
    expected = [y, (x.square().mean(1, keepdim=True) + 1e-3).rsqrt(), *torch.autograd.grad(y, (x, weight), dy)]
    module, inputs = fx.symbolic_trace(both_ways), (x.detach(), weight.detach(), dy)  # a CPU's tracing takes it apart
    FakeTensorProp(module).propagate(*inputs)
    assert_close(run(module, *inputs), expected)


@newer
def test_products_with_a_wider_result():
    def products(a, b, term):
        return [
            aten.mm(a, b, torch.float32),
            aten.bmm(a[None], b[None], torch.float32)[0],
            aten.addmm(term, a, b, torch.float32, beta=2) - 2 * term,
        ]

    a, b = torch.randn(4, 8).bfloat16(), torch.randn(8, 6).bfloat16()
    assert_close(translated(products, a, b, torch.randn(4, 6)), [a.float() @ b.float()] * 3)


def test_softmax_from_half_to_float():
    def both_ways(x, dy):
        y = aten._softmax(x, 1, True)
        return [y, aten._softmax_backward_data(dy, y, 1, torch.float16)]

    x, dy = leaf(3, 5, dtype=torch.float16), torch.randn(3, 5)
    y = x.float().softmax(1)
    torch.testing.assert_close(translated(both_ways, x.detach(), dy), [y, *torch.autograd.grad(y, x, dy)])


@pytest.mark.parametrize("results", [slice(2), slice(1), slice(1, 2)])
def test_lstm_cell(results):
    check(
        lambda x, h, c, w, u, *biases: aten._thnn_fused_lstm_cell(x @ w.T, h @ u.T, c, *biases)[results],
        lambda x, h, c, *parameters: torch.lstm_cell(x, (h, c), *parameters)[results],
        *(leaf(3, 2), leaf(3, 4), leaf(3, 4), leaf(16, 2), leaf(16, 4), leaf(16), leaf(16)),
    )


@newer
@pytest.mark.parametrize("biases", [2, 0])
def test_gru_cell(biases):
    check(
        lambda x, h, w, u, *biases: aten._thnn_fused_gru_cell(x @ w.T, h @ u.T, h, *biases)[0],
        torch.gru_cell,
        *(leaf(3, 2), leaf(3, 4), leaf(12, 2), leaf(12, 4), *(leaf(12) for _ in range(biases))),
    )
