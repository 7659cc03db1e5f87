"""TrainStep in one process, against the loop that it stands for. No test here may fall back."""

import collections
import copy
import io
import math
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from twins import Twins, adamw, assert_close, batch, counting_whole_steps, entropy, mlp, sgd

import lehr

pytestmark = pytest.mark.usefixtures("no_fallback")


def graphs():
    return lehr.stats()["graphs"]


OPTIMIZERS = {
    "plain sgd": lambda m: torch.optim.SGD(m.parameters(), lr=0.1),
    "nesterov": lambda m: torch.optim.SGD(m.parameters(), lr=0.1, momentum=0.8, nesterov=True, weight_decay=0.1),
    "dampening": lambda m: torch.optim.SGD(m.parameters(), lr=0.1, momentum=0.8, dampening=0.3),
    "adam": lambda m: torch.optim.Adam(m.parameters(), lr=0.01, betas=(0.0, 0.0), eps=1e-3, weight_decay=0.1),
    "fused adamw": lambda m: torch.optim.AdamW(m.parameters(), lr=torch.tensor(0.01), weight_decay=0.5, fused=True),
    "groups": lambda m: torch.optim.AdamW(
        [
            {"params": m[2].parameters(), "lr": 0.03, "betas": (0.5, 0.9)},
            {"params": m[0].parameters(), "weight_decay": 0},
        ]
    ),
    "momentum in one group": lambda m: torch.optim.SGD(
        [{"params": m[0].parameters()}, {"params": m[2].parameters(), "momentum": 0.9}], lr=0.1
    ),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizers(name):
    twins, before = Twins(mlp(), OPTIMIZERS[name]), graphs()
    for _ in range(3):
        twins.train(*batch())
    assert graphs() == before + 1
    assert all(p.grad is None for p in twins.model.parameters())


def test_a_scheduler_costs_no_compile_and_no_warning():
    twins, before = Twins(mlp(), adamw), graphs()
    schedulers = [torch.optim.lr_scheduler.OneCycleLR(o, 0.05, total_steps=51) for o in twins.optimizers]
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        for _ in range(50):
            twins.train(*batch())
            for scheduler in schedulers:
                scheduler.step()
    assert graphs() == before + 1


def test_settings_and_groups_may_change():
    twins = Twins(mlp(), lambda m: torch.optim.SGD(m[2].parameters(), lr=0.1))
    for model in twins.models:
        model[0].requires_grad_(False)
    twins.train(*batch())
    for optimizer in twins.optimizers:
        optimizer.param_groups[0].update(weight_decay=0.3, momentum=0.5)
    twins.train(*batch())
    for model, optimizer in zip(twins.models, twins.optimizers):
        optimizer.add_param_group({"params": model[0].requires_grad_(True).parameters(), "momentum": 0.9})
    twins.train(*batch())
    for model in twins.models:
        model[2].requires_grad_(False)
    twins.train(*batch())


@pytest.mark.parametrize("make_optimizer", [adamw, OPTIMIZERS["dampening"]])
def test_state_dicts_load_and_eager_steps_mix_in(make_optimizer):
    twins = Twins(mlp(), make_optimizer)
    twins.train(*batch())
    saved = io.BytesIO()
    torch.save((twins.model.state_dict(), twins.optimizer.state_dict()), saved)
    twins.train(*batch())
    for model, optimizer in zip(twins.models, twins.optimizers):
        weights, state = torch.load(io.BytesIO(saved.getvalue()))
        model.load_state_dict(weights)
        optimizer.load_state_dict(state)
    twins.train(*batch())
    x, y = batch()
    for model, optimizer in zip(twins.models, twins.optimizers):
        optimizer.zero_grad()
        entropy(model, x, y).backward()
        optimizer.step()
    twins.train(*batch())
    for model, optimizer in zip(twins.models, twins.optimizers):
        optimizer.state.clear()
        model[0].weight.data = model[0].weight.data * 2
        model[2].weight.data = model[2].weight.data.t().contiguous().t()
    twins.train(*batch())


def convnet():
    return nn.Sequential(
        nn.Conv2d(3, 4, 3, bias=False),
        nn.BatchNorm2d(4),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(2),
        nn.Conv2d(4, 3, 2),
        nn.Flatten(),
    )


def test_channels_last_stays_in_place_through_train_and_eval():
    twins = Twins(convnet().to(memory_format=torch.channels_last), adamw)
    places = [(p.data_ptr(), p.stride()) for p in twins.model.parameters()]
    for training in (True, True, False, True):
        for model in twins.models:
            model.train(training)
        twins.train(torch.randn(4, 3, 6, 6).contiguous(memory_format=torch.channels_last), torch.randint(3, (4,)))
    twins.train(torch.randn(4, 3, 6, 12)[..., ::2], torch.randint(3, (4,)))
    assert [(p.data_ptr(), p.stride()) for p in twins.model.parameters()] == places
    assert all(twins.optimizer.state[p]["exp_avg"].stride() == p.stride() for p in twins.model.parameters())
    assert twins.model[1].num_batches_tracked == 4


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(11, 4, padding_idx=0), nn.Linear(4, 11, bias=False)
        self.head.weight = self.embedding.weight
        self.unused = nn.Linear(2, 2)

    def forward(self, ids):
        return self.head(self.embedding(ids))


@pytest.mark.parametrize("make_optimizer", [sgd, adamw])
def test_tied_and_unused_parameters(make_optimizer):
    twins = Twins(Tied(), make_optimizer)
    for _ in range(3):
        twins.train(torch.tensor([1, 1, 3, 0]), torch.tensor([2, 0, 5, 5]))


def test_batches_of_any_form_and_outputs_for_metrics():
    def loss_fn(model, pair, extras, *, scale):
        logits = model(pair[0] + extras["shift"])
        return {"loss": scale * F.cross_entropy(logits, pair[1]), "hits": logits.argmax(1) == pair[1], "tag": "a"}

    twins = Twins(mlp(), loss_fn=loss_fn)
    for scale in (0.5, 0.25, 2.0, 3.0):
        arguments = (batch(), {"shift": torch.randn(5)})
        expected = loss_fn(twins.reference, *arguments, scale=scale)
        twins.reference_optimizer.zero_grad()
        expected["loss"].backward()
        twins.reference_optimizer.step()
        result = twins.step(*arguments, scale=scale)
        assert result.pop("tag") == expected.pop("tag")
        assert_close(result, expected)
        assert not result["loss"].requires_grad
        twins.check()


def test_a_number_that_changes_at_every_step_does_not_compile_at_every_step():
    twins, before = Twins(mlp(), loss_fn=lambda model, x, y, beta: beta * entropy(model, x, y)), graphs()
    for index in range(12):
        twins.train(*batch(), beta=0.1 + index / 10)
    assert graphs() <= before + 2


def weighed(model, x, y):
    logits = model(x)
    return lehr.Score(F.cross_entropy(logits, y, reduction="sum"), (y != -100).sum()), logits


def test_microbatches_count_by_their_weights():
    twins = Twins(mlp(), loss_fn=weighed, accumulate=3, dynamic=True)
    for sizes in ([10, 100, 2], [6, 2, 4], [9, 4]):
        parts = [batch(rows) for rows in sizes]
        parts[1][1][:2] = -100
        twins.reference_optimizer.zero_grad()
        entropy(twins.reference, *map(torch.cat, zip(*parts))).backward()
        for x, y in parts:
            twins.check()
            loss, logits = twins.step(x, y)
            assert_close(logits, twins.reference(x))
            torch.testing.assert_close(loss, entropy(twins.reference, x, y), equal_nan=True)
        twins.step.flush()
        twins.reference_optimizer.step()
        twins.check()


@pytest.mark.parametrize("limit", [0.05, math.inf])
def test_clipping(limit):
    twins = Twins(mlp(), clip_grad_norm=limit, clip_grad_value=0.01)
    assert twins.step.grad_norm is None
    for _ in range(2):
        x, y = batch()
        twins.reference_backward(x, y)
        norm = nn.utils.clip_grad_norm_(twins.reference.parameters(), limit)
        nn.utils.clip_grad_value_(twins.reference.parameters(), 0.01)
        twins.reference_optimizer.step()
        twins.step(x, y)
        assert twins.step.grad_norm == pytest.approx(norm.item(), rel=1e-5)
        twins.check()


def no_grad_region(model, x, y):
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        target = model(x * 2).softmax(1)
    return F.cross_entropy(model(x), target)


def straight_through(model, x, y):
    h = model(x)
    return F.cross_entropy(h + (h.clamp(-0.1, 0.1) - h).detach()[:, :], y) + h.data.square().mean()


def writes_to_views(model, x, y):
    h = model(x) * 2
    h[:, 0] += x[:, 0] * h[:, 1].clone()
    total = torch.zeros(4, 5)
    early = total.detach()
    total[:, 1:4] = h
    return F.cross_entropy(total, y) + early.sum()


def writes_to_the_batch(model, x, y):
    return entropy(model, x.mul_(2), y)


def reduces_by_hand(model, x, y):
    return F.cross_entropy(model(x), y, reduction="none", label_smoothing=0.2).square().mean().view(1)


@pytest.mark.parametrize(
    "loss_fn", [no_grad_region, straight_through, writes_to_views, writes_to_the_batch, reduces_by_hand]
)
def test_gradients_stop_and_flow_where_autograd_has_them(loss_fn):
    twins = Twins(mlp(), loss_fn=loss_fn)
    for _ in range(2):
        twins.train(*batch())


WITHOUT_A_SAY = {
    "overwritten": lambda p, y: p.clone().copy_(y),
    "overwritten by a slice": lambda p, y: p.slice_scatter(y),
    "times a beta of 0": lambda p, y: torch.addmm(p, y, y.new_ones(3, 3), beta=0),
    "gathered by no index": lambda p, y: y + p.gather(0, torch.zeros(0, 3, dtype=torch.long)).sum(),
    "only a pattern": lambda p, y: y + torch.ones_like(p),
    "only in a norm's statistics": lambda p, y: y * torch.native_layer_norm(p, [3], p[0], None, 0.1)[1],
}


@pytest.mark.parametrize("name", WITHOUT_A_SAY)
def test_a_weight_without_a_say_decays_just_if_autograd_gives_it_zeros(name):
    model = nn.Linear(5, 3)
    model.other = nn.Parameter(torch.randn(4, 3))
    twins = Twins(model, loss_fn=lambda model, x, y: F.cross_entropy(WITHOUT_A_SAY[name](model.other, model(x)), y))
    with counting_whole_steps(1):
        twins.train(*batch())


def test_gradients_at_kinks_and_far_out():
    points = torch.tensor([-200, -20, -3, -1, -0.5, 0, 0.5, 1, 3, 6, 20, 200])
    names = "relu relu6 elu selu celu softplus logsigmoid silu gelu mish hardtanh softshrink softsign"
    functions = [*(getattr(F, name) for name in names.split()), torch.abs, torch.sinc, lambda x: x.clamp(-1, 1)]
    functions += [lambda x: x.clamp(max=torch.ones(()))]
    functions += [lambda x: F.hardswish(x + 0.25)]  # at its kinks lehr has the gradient of PyTorch 2.14, and not of 2.7
    functions += [lambda x: F.smooth_l1_loss(x, x.detach().flip(0)), lambda x: x.logsumexp(0), lambda x: (x * 0).norm()]

    def loss_fn(model):
        return sum([function(model[i]).sum() for i, function in enumerate(functions)])

    Twins(nn.ParameterList(points.clone() for _ in functions), loss_fn=loss_fn).train()


def test_a_write_to_the_batch_reaches_the_caller():
    x, y = batch()
    expected = x * 2
    Twins(mlp(), loss_fn=writes_to_the_batch).step(x, y)
    assert_close(x, expected)


def test_attention_and_norms():
    model = nn.Sequential(nn.TransformerEncoderLayer(8, 2, 12, dropout=0, batch_first=True), nn.RMSNorm(8))
    twins = Twins(model, loss_fn=lambda model, x, y: F.mse_loss(model(x), y))
    before = graphs()
    for length in (5, 2, 9):
        x, y = torch.randn(3, length, 8), torch.randn(3, length, 8)
        torch._dynamo.mark_dynamic(x, 1)
        torch._dynamo.mark_dynamic(y, 1)
        twins.train(x, y)
    assert graphs() == before + 1


def test_batch_sizes_and_lengths_share_one_program_unasked():
    def loss_fn(model, tokenized):
        return F.cross_entropy(model(tokenized["ids"]).flatten(0, 1), tokenized["labels"].flatten())

    # A tokenizer gives a UserDict, which the Dynamo of Composer's PyTorch cannot index.
    mapping = collections.UserDict if torch.__version__ >= "2.8" else dict
    twins, before = Twins(Tied(), loss_fn=loss_fn), graphs()
    for shape in ((3, 3), (3, 8), (2, 5), (17, 2)):
        tokenized = mapping(ids=torch.randint(11, shape), labels=torch.randint(11, shape))
        twins.train(tokenized)
        assert not any(map(vars, tokenized.values()))
    assert graphs() == before + 1


def test_a_loss_that_needs_fixed_sizes_is_captured_with_them():
    def loss_fn(model, x, y):
        return F.adaptive_avg_pool1d(model(x), len(x)).square().mean()

    twins, before = Twins(mlp(), loss_fn=loss_fn), graphs()
    for _ in range(2):
        twins.train(*batch())
    assert graphs() == before + 1


def test_dropout_follows_the_seed_and_the_gradient_has_the_same_mask():
    def loss_fn(model):
        kept = F.dropout(model.weight, 0.5)
        return kept.sum(), kept

    def masks(seed):
        torch.manual_seed(seed)
        for _ in range(2):
            nn.init.ones_(model.weight)
            _, kept = step()
            assert_close(1 - model.weight.detach(), kept)
            yield kept

    model = nn.Linear(64, 64, bias=False)
    step = lehr.TrainStep(model, torch.optim.SGD(model.parameters(), lr=1), loss_fn)
    first, second = masks(1)
    assert 0.45 < (first == 0).float().mean() < 0.55
    assert not torch.equal(first, second)
    assert_close(list(masks(1)), [first, second])
    assert not torch.equal(next(masks(2)), first)


def test_a_refused_step_changes_nothing():
    twins = Twins(nn.Sequential(nn.BatchNorm1d(5), mlp()), adamw)
    twins.train(*batch())
    x, y = batch()
    with pytest.raises(Exception, match="-1"):
        twins.step(x, torch.tensor([0, -1, 2, 0]))
    with pytest.raises(Exception, match="not finite"):
        twins.step(x * math.nan, y)
    twins.check()
    twins.train(x, y)


def test_a_users_error_is_eagers():
    twins = Twins(mlp())
    with pytest.raises(RuntimeError, match="mat1 and mat2 shapes cannot be multiplied"):
        twins.step(torch.randn(4, 6), torch.randint(3, (4,)))
    before = graphs()
    twins.train(*batch())
    assert graphs() == before + 1
    with pytest.raises(RuntimeError, match="does not require grad"):
        Twins(mlp(), loss_fn=lambda model, x, y: entropy(model, x, y).detach()).step(*batch())


def test_autograd_notices_that_the_weights_changed():
    twins = Twins(mlp())
    stale = entropy(twins.model, *batch())
    twins.step(*batch())
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()


@pytest.mark.parametrize(
    "result", [lambda out: out, lambda out: None, lambda out: {"cost": out.sum()}, lambda out: 1.0]
)
def test_a_result_without_a_scalar_loss_is_named(result):
    with pytest.raises((TypeError, ValueError), match="loss_fn"):
        Twins(mlp(), loss_fn=lambda model, x, y: result(model(x))).step(*batch())


@pytest.mark.parametrize("option", [{"accumulate": 0}, {"clip_grad_norm": 0}, {"clip_grad_value": math.nan}])
def test_a_bad_option_is_named(option):
    model = mlp()
    with pytest.raises(ValueError, match=next(iter(option))):
        lehr.TrainStep(model, sgd(model), entropy, **option)


@pytest.mark.parametrize("criterion", [F.mse_loss, nn.CrossEntropyLoss()])
def test_a_criterion_in_place_of_the_loss_function_is_named(criterion):
    with pytest.raises(TypeError, match=r"(mse_loss|CrossEntropyLoss), but .*lambda model"):
        Twins(mlp(), loss_fn=criterion)


def test_the_model_can_still_be_copied_and_has_its_keys():
    twins = Twins(mlp())
    twins.train(*batch())
    assert_close(copy.deepcopy(twins.model).state_dict(), twins.reference.state_dict())


def at_an_odd_address(x):
    """As a tensor that is mapped from a safetensors file may be."""
    moved = torch.frombuffer(bytearray(x.nbytes + 1), dtype=x.dtype, offset=1).view(x.shape)
    assert moved.data_ptr() % x.itemsize
    return moved.copy_(x)


def test_weights_and_batches_at_odd_addresses():
    model = mlp()
    model[0].bias.requires_grad_(False)
    twins, (x, y) = Twins(model), batch()
    for p in model.parameters():
        p.data = at_an_odd_address(p.data)
    before = lehr.stats()["whole_steps"]
    for _ in range(2):
        twins.train(at_an_odd_address(x), at_an_odd_address(y))
    assert lehr.stats()["whole_steps"] == before + 2
    assert not any(p.data_ptr() % p.itemsize for p in model.parameters())
