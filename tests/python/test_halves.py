"""bfloat16 and float16, by autocast and as a model's own dtype. lehr has eager's dtypes, and is about as exact."""

import contextlib
import copy

import pytest
import torch
import torch.nn.functional as F
from compiling import Compiled, fresh_start, leaf  # noqa: F401
from torch import nn
from twins import batch, entropy, mlp, sgd

import lehr
from lehr._autocast import cast_as_its_parts
from lehr._internals import tree_leaves

HALVES = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])


def assert_as_exact(ours, eagers, exact, dtype):
    """Each tensor is within twice eager's error of the exact one, or within two roundings."""
    for i, (found, eager, wanted) in enumerate(zip(*map(tree_leaves, (ours, eagers, exact)), strict=True)):
        assert (found.dtype, found.shape) == (eager.dtype, eager.shape), i
        error, eagers_error = ((x.double() - wanted.double()).norm() for x in (found, eager))
        assert error <= max(2 * eagers_error, torch.finfo(dtype).eps * wanted.double().norm()), i


def results_and_gradients(function, inputs, leaves, context=contextlib.nullcontext):
    with context():
        results = tree_leaves(function(*inputs))
    total = sum((y.double() * torch.linspace(-1, 2, y.numel()).view(y.shape)).sum() for y in results if y.requires_grad)
    return results, torch.autograd.grad(total, list(leaves))


class Network(nn.Module):
    """It has no kink, where one rounding could change a gradient by a whole term."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 16, 3, bias=False), nn.BatchNorm2d(16)
        self.block = nn.TransformerEncoderLayer(16, 2, 32, 0.0, "gelu", batch_first=True, norm_first=True)
        self.positions, self.last_norm, self.head = nn.Embedding(9, 16), nn.RMSNorm(16), nn.Linear(16, 5)

    def forward(self, images, labels):
        x = F.avg_pool2d(F.silu(self.norm(self.conv(images))), 2).flatten(2).mT
        x = self.block(x + self.positions(torch.arange(9)), torch.full((9, 9), -torch.inf, dtype=x.dtype).triu(1))
        logits = self.head(self.last_norm(torch.einsum("btc,btd->bc", x, x.sigmoid())))
        return F.cross_entropy(logits, labels, label_smoothing=0.1), logits


def setting(mode, dtype):
    """A network, an exact copy of it, a batch for each, and the context to call the first in."""
    own = torch.float32 if mode == "autocast" else dtype
    model, images, labels = Network().to(own), torch.randn(8, 3, 8, 8).to(own), torch.randint(5, (8,))
    context = (lambda: torch.autocast("cpu", dtype)) if mode == "autocast" else contextlib.nullcontext
    return model, copy.deepcopy(model).double(), (images, labels), (images.double(), labels), context


MODES = pytest.mark.parametrize(
    ("mode", "dtype"),
    [("autocast", torch.bfloat16), ("autocast", torch.float16), ("model", torch.bfloat16), ("model", torch.float16)],
)


@MODES
def test_the_backend(no_fallback, mode, dtype):
    model, exact, inputs, exact_inputs, context = setting(mode, dtype)
    compiled = Compiled(model, fullgraph=True)
    found = results_and_gradients(compiled, inputs, model.parameters(), context), list(model.buffers())
    eager = compiled.reference
    expected = results_and_gradients(eager, inputs, eager.parameters(), context), list(eager.buffers())
    wanted = results_and_gradients(exact, exact_inputs, exact.parameters()), list(exact.buffers())
    assert_as_exact(found, expected, wanted, dtype)
    assert not compiled.fallback_ops


def plain_step(model, optimizer, loss_fn, inputs, context=contextlib.nullcontext):
    optimizer.zero_grad()
    with context():
        result = loss_fn(model, *inputs)
    tree_leaves(result)[0].backward()
    optimizer.step()
    return result


def state_of(model, optimizer):
    return list(model.state_dict().values()), [list(optimizer.state[p].values()) for p in model.parameters()]


@MODES
def test_train_step(no_fallback, mode, dtype):
    model, exact, inputs, exact_inputs, context = setting(mode, dtype)
    models = (model, copy.deepcopy(model), exact)
    optimizers = [sgd(model) for model in models]
    step = lehr.TrainStep(model, optimizers[0], Network.forward, dynamic=False)
    with context():
        found = step(*inputs)
    expected = plain_step(models[1], optimizers[1], Network.forward, inputs, context)
    wanted = plain_step(exact, optimizers[2], Network.forward, exact_inputs)
    assert_as_exact(*zip((found, expected, wanted), map(state_of, models, optimizers)), dtype)


def under_autocast(model, x, y):
    with torch.autocast("cpu"):
        return entropy(model, x, y)


def with_graph_break(model, x, y):
    torch._dynamo.graph_break()
    return entropy(model, x, y)


@pytest.mark.parametrize("loss_fn", [under_autocast, entropy, with_graph_break])
def test_several_steps_in_one_autocast_see_the_new_weights(capfd, loss_fn):
    model, inputs = mlp(), batch(16)
    models = (model, copy.deepcopy(model), copy.deepcopy(model))
    optimizers = [torch.optim.SGD(model.parameters(), 1.0) for model in models]
    step = lehr.TrainStep(model, optimizers[0], loss_fn)
    with contextlib.nullcontext() if loss_fn is under_autocast else torch.autocast("cpu"):
        found = [step(*inputs) for _ in range(3)]
    expected = [plain_step(models[1], optimizers[1], under_autocast, inputs) for _ in range(3)]
    wanted = [plain_step(models[2], optimizers[2], entropy, inputs) for _ in range(3)]
    assert_as_exact(found, expected, wanted, torch.bfloat16)
    assert ("lehr: warning" in capfd.readouterr().err) == (loss_fn is with_graph_break)


@pytest.mark.parametrize("options", [{}, {"accumulate": 2, "clip_grad_norm": 0.1}])
def test_adam_keeps_its_moments_in_the_parameters_dtype(no_fallback, options):
    model, (x, y) = mlp().bfloat16(), batch(16)
    models = (model, copy.deepcopy(model), copy.deepcopy(model).double())
    optimizers = [torch.optim.AdamW(model.parameters(), 0.01, eps=1e-3) for model in models]
    for optimizer, other in zip(optimizers[1:], models[1:]) if options else ():
        clip = lambda *_, other=other: nn.utils.clip_grad_norm_(other.parameters(), 0.1) and None  # noqa: E731
        optimizer.register_step_pre_hook(clip)
    step, x = lehr.TrainStep(model, optimizers[0], entropy, **options), x.bfloat16()
    for _ in range(3):
        for part in zip(*(whole.chunk(options.get("accumulate", 1)) for whole in (x, y))):
            step(*part)
        plain_step(models[1], optimizers[1], entropy, (x, y))
        plain_step(models[2], optimizers[2], entropy, (x.double(), y))
    assert_as_exact(*map(state_of, models, optimizers), torch.bfloat16)


def test_a_float16_weight_stops_at_the_end_of_its_range(no_fallback):
    model = nn.Linear(1, 1, bias=False).half()
    step = lehr.TrainStep(model, torch.optim.SGD(model.parameters(), 1e3), lambda model, x: -model(x).sum())
    step(torch.full((1,), 1e3).half())
    assert model.weight.item() == torch.finfo(torch.float16).max


def test_frozen_weights_are_read_in_16_bits_where_they_lie(no_fallback):
    frozen, adapter = nn.Linear(256, 256).bfloat16().requires_grad_(False), nn.Linear(256, 256)
    model, x = nn.Sequential(adapter, frozen), torch.randn(8, 256)
    step = lehr.TrainStep(model, sgd(model), torch.autocast("cpu")(lambda model, x: model(x).float().square().mean()))
    report, address = lehr.explain(step, x), frozen.weight.data_ptr()
    assert step(x) > step(x)
    assert (frozen.weight.dtype, frozen.weight.data_ptr()) == (torch.bfloat16, address)
    assert report.tensor_bytes < 2 * adapter.weight.nbytes + 1.5 * frozen.weight.nbytes


def test_grad_scaler_skips_the_steps_that_overflow(no_fallback):
    model, inputs = mlp(), batch(16)
    scales, models = [], (model, copy.deepcopy(model))
    for forward, owner in zip((torch.compile(model, backend="lehr"), models[1]), models):
        optimizer, scaler = sgd(owner), torch.amp.GradScaler("cpu", 2.0**34, backoff_factor=2.0**-12)
        for _ in range(4):
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = entropy(forward, *inputs)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        scales.append(scaler.get_scale())
    assert scales == [2.0**10] * 2
    torch.testing.assert_close(*(owner.state_dict() for owner in models), rtol=0, atol=1e-3)


def test_a_float32_region_has_float32_gradients(no_fallback):
    def region(x, w):
        with torch.autocast("cpu", enabled=False):
            return torch.mm(x, w)

    if not hasattr(torch._functorch.config, "backward_pass_autocast"):
        pytest.skip("this PyTorch always traces backward under the forward pass's autocast")
    inputs = leaf(8, 8), leaf(8, 8)
    found = results_and_gradients(Compiled(region), inputs, inputs, lambda: torch.autocast("cpu"))
    torch.testing.assert_close(found, results_and_gradients(region, inputs, inputs))


def edges(x, y):
    """Numbers and sums that 16 bits do not hold, and decisions on values that they do."""
    large = x.abs() * 200
    return {
        "scalars": (x * 0.1, x * 1e5 / 1e6, 0.3 - x, x.clamp(-0.3, 0.3), F.leaky_relu(x, 0.01), x.lerp(y, 0.3)),
        "sums": (
            large.mean(),
            large.norm(),
            large.std(),
            F.layer_norm(large * 4, [600]),
            F.mse_loss(x, y),
            x.cumsum(1),
        ),
        "norms": (F.group_norm(large.view(2, 4, -1) * 4, 2), F.rms_norm(x * 1e-2, [600]), F.normalize(large)),
        "activations": (F.softplus(x), F.elu(x), F.mish(x), x.log_softmax(1), F.gelu(x, approximate="tanh"), x**3),
        "movement": (
            x.masked_fill(y > 0, -1e4),
            F.pad(x, (1, 2), value=0.1),
            x[:, ::2],
            torch.stack([x[0, 0], y[0, 0]]),
        ),
        "losses": (F.huber_loss(x, y), F.binary_cross_entropy_with_logits(x, y.sigmoid()), x.logsumexp(1)),
        "indices": (x.index_add(1, torch.tensor([0, 0]), y[:, :2], alpha=0.1), x[:, torch.tensor([3, 3, 1])]),
    }


@HALVES
def test_edges(no_fallback, dtype):
    inputs = leaf(4, 600, dtype=dtype), leaf(4, 600, dtype=dtype)
    exact = [x.detach().double().requires_grad_() for x in inputs]
    compiled = Compiled(edges, fullgraph=True)
    found, expected = (results_and_gradients(function, inputs, inputs) for function in (compiled, edges))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(F, "rms_norm", lambda x, shape: torch.rms_norm(x, shape, None, torch.finfo(torch.float32).eps))
        assert_as_exact(found, expected, results_and_gradients(edges, exact, exact), dtype)
    assert not compiled.fallback_ops


@HALVES
def test_decisions_are_made_on_rounded_values(no_fallback, dtype):
    def decide(x):
        y = x * 37.3
        return y.floor(), (x * 3.3).round(), (x * 7.7).long(), (x * 1.1).argmax(), x * 0.7 > 0.1, x == 0.1

    x = torch.cat([torch.randn(4000), torch.tensor([0.1])]).to(dtype)
    torch.testing.assert_close(Compiled(decide)(x), decide(x), rtol=0, atol=0)
    assert Compiled(torch.rand_like)(x).max() < 1


def test_cross_entropy_is_float32_under_a_gpus_autocast():
    with torch._subclasses.FakeTensorMode():
        logits, labels = torch.empty(2, 3, dtype=torch.float16), torch.empty(2, dtype=torch.int64)
        arguments = {"self": logits, "target": labels, "weight": None}
        cast = cast_as_its_parts(torch.ops.aten.cross_entropy_loss.default, arguments, {"cpu": torch.float16})
    assert (cast["self"].dtype, cast["target"].dtype, cast["weight"]) == (torch.float32, torch.int64, None)
