"""A function under torch.compile beside the same function in eager mode."""

import copy
import functools

import pytest
import torch
from torch.utils._pytree import tree_leaves

from lehr._backend import compile_graph


@pytest.fixture(autouse=True)
def fresh_start(monkeypatch):
    """With nothing captured and no warning said yet."""
    torch._dynamo.reset()
    torch.manual_seed(0)
    monkeypatch.setattr("lehr._context._causes_told", set())


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5, equal_nan=True)


def results_and_gradients(function, inputs, parameters):
    results = [y for y in tree_leaves(function(*inputs)) if isinstance(y, torch.Tensor)]
    leaves = [x for x in (*inputs, *parameters) if isinstance(x, torch.Tensor) and x.requires_grad]
    outputs = [y for y in results if y.requires_grad]
    generator = torch.Generator().manual_seed(1)
    tangents = [torch.randn(y.shape, dtype=y.dtype, generator=generator) for y in outputs]
    return results, torch.autograd.grad(outputs, leaves, tangents, materialize_grads=True) if outputs else ()


class Compiled:
    def __init__(self, function, **settings):
        self.graphs = []
        self.reference, self.original = copy.deepcopy(function), function
        self.backend = functools.partial(compile_graph, observe=self.graphs.append)
        self.function = torch.compile(function, backend=self.backend, **settings)

    @property
    def fallback_ops(self):
        return {fallback.op for graph in self.graphs for fallback in graph.fallbacks}

    def __call__(self, *inputs):
        return self.function(*inputs)

    def check(self, *inputs, fallback_ops=()):
        """That a call gives eager's results, strides, gradients and buffers, with just these ops left to PyTorch."""
        is_module = isinstance(self.original, torch.nn.Module)
        ours, theirs = (list(f.parameters()) if is_module else [] for f in (self.original, self.reference))
        expected = results_and_gradients(self.reference, inputs, theirs)
        found = results_and_gradients(self.function, inputs, ours)
        assert_close(found, expected)
        assert [long_strides(y) for y in found[0]] == [long_strides(y) for y in expected[0]]
        if is_module:
            assert_close(self.original.state_dict(), self.reference.state_dict())
        assert self.graphs
        assert self.fallback_ops == set(fallback_ops)
        return self


def long_strides(x):
    return [stride for size, stride in zip(x.shape, x.stride()) if size > 1]


def check(function, *inputs, fallback_ops=(), **settings):
    return Compiled(function, **settings).check(*inputs, fallback_ops=fallback_ops)


def leaf(*shape, **options):
    return torch.randn(shape, requires_grad=True, **options)
