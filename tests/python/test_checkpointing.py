"""torch.utils.checkpoint gives eager's gradients through both routes, and saves memory."""

import pytest
import torch
import torch.nn.functional as F
from compiling import Compiled, fresh_start  # noqa: F401
from torch import nn
from torch.utils.checkpoint import checkpoint
from twins import Twins, assert_close, batch, counting_whole_steps, mlp

import lehr


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        heads = self.qkv(self.norm(x)).unflatten(2, (3, 2, -1)).permute(2, 0, 3, 1, 4).unbind()
        x = x + self.out(F.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Transformer(nn.Module):
    def __init__(self, layers, width, **options):
        """With no options it has no checkpoints."""
        super().__init__()
        self.embedding, self.head, self.options = nn.Embedding(10, width), nn.Linear(width, 10), options
        self.blocks = nn.ModuleList(Block(width) for _ in range(layers))

    def forward(self, tokens):
        x = self.embedding(tokens)
        for block in self.blocks:
            x = checkpoint(block, x, **self.options) if self.options else block(x)
        return F.cross_entropy(self.head(x).flatten(0, 1), tokens.flatten())


def own_loss(model, tokens):
    return model(tokens)


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_step_is_whole(is_reentrant, no_fallback):
    twins = Twins(Transformer(2, 8, use_reentrant=is_reentrant), loss_fn=own_loss)
    with counting_whole_steps(2):
        for length in (5, 7):
            twins.train(torch.randint(10, (3, length)))


def test_the_backend_gives_eagers_gradients(no_fallback):
    Compiled(Transformer(2, 8, use_reentrant=False)).check(torch.randint(10, (3, 5)))


def planned_activations(model, route):
    tokens = torch.randint(10, (8, 128))
    step = lehr.TrainStep(model, torch.optim.AdamW(model.parameters()), own_loss)
    report = lehr.explain(step if route == "step" else model, tokens)
    assert report.graphs == 1
    return report.peak_bytes - report.tensor_bytes


@pytest.mark.slow
@pytest.mark.parametrize("route", ["step", "backend"])
def test_twelve_checkpointed_blocks_need_under_half_of_the_activations(route):
    plain, saving = (planned_activations(Transformer(12, 32, **x), route) for x in ({}, {"use_reentrant": False}))
    assert 0 < saving <= plain / 2


def masked_twice(weight, x):
    """The result shows the mask of the forward pass, and the weight's gradient that of the backward pass."""
    return checkpoint(lambda h: F.dropout(h @ weight, 0.5).square(), x, use_reentrant=False)


def assert_one_mask(y, gradient):
    assert 0 < y.count_nonzero() < y.numel()
    assert_close(gradient, 2 * y)


def test_dropout_has_one_mask_in_a_step(no_fallback):
    def loss_fn(model, x):
        y = masked_twice(model[0], x)
        return y.sum(), y

    model = nn.ParameterList([torch.ones(16, 16)])
    step = lehr.TrainStep(model, torch.optim.SGD(model.parameters(), lr=1), loss_fn)
    with counting_whole_steps(1):
        _, y = step(torch.eye(16))
    assert_one_mask(y, 1 - model[0].detach())


@pytest.mark.parametrize("falls_back", [False, True])
def test_dropout_has_one_mask_in_the_backend(falls_back, monkeypatch):
    if falls_back:
        monkeypatch.setattr("lehr._backend.aot_autograd", None)
    weight = torch.ones(16, 16, requires_grad=True)
    y = torch.compile(masked_twice, backend="lehr")(weight, torch.eye(16))
    assert_one_mask(y.detach(), torch.autograd.grad(y.sum(), weight)[0])


def test_batch_norm_within_counts_twice_as_in_eager_mode(one_line):
    def loss_fn(model, x, y):
        return F.cross_entropy(checkpoint(model, x, use_reentrant=False), y)

    twins = Twins(nn.Sequential(nn.BatchNorm1d(5), mlp()), loss_fn=loss_fn)
    with counting_whole_steps(0):
        twins.train(*batch())
    one_line("in PyTorch", "eager mode does twice")


@pytest.mark.filterwarnings("ignore:None of the inputs")
def test_a_reentrant_checkpoint_of_the_first_layer_leaves_it_untrained(one_line):
    def loss_fn(model, x, y):
        return F.cross_entropy(model[1:](checkpoint(model[0], x, use_reentrant=True)), y)

    Twins(mlp(), loss_fn=loss_fn).train(*batch())
    one_line("in PyTorch", "reentrant")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(("has_lora", "is_reentrant"), [(False, False), (True, True)])
def test_transformers_own_switch(has_lora, is_reentrant, no_fallback):
    transformers, peft = pytest.importorskip("transformers"), pytest.importorskip("peft")
    sizes = {"vocab_size": 10, "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, num_attention_heads=2, use_cache=False))
    model.gradient_checkpointing_enable({"use_reentrant": is_reentrant})
    if has_lora:
        model = peft.get_peft_model(model, peft.LoraConfig(r=2, init_lora_weights=False))
    twins = Twins(model.train(), loss_fn=lambda model, x: model(input_ids=x, labels=x).loss)
    with counting_whole_steps(2):
        for _ in range(2):
            twins.train(torch.randint(10, (2, 6)))
