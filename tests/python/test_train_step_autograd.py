"""TrainStep differentiates what autograd does, and follows the tensors wherever they move."""

import copy
import dataclasses
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from twins import Twins, adamw, assert_close, batch, entropy, mlp

import lehr

whole = pytest.mark.usefixtures("no_fallback")


@whole
def test_a_python_number_is_a_constant():
    def loss_fn(model, x, y, scale):
        logits = model(x)
        fit, size = F.cross_entropy(logits, y), logits.abs().mean()
        return (
            fit + size * (fit.item() / size.item()) * fit.item() * scale.item() + (logits * logits.amax().item()).mean()
        )

    for scale in (torch.tensor(0.5), torch.tensor([[0.5]])):
        Twins(mlp(), loss_fn=loss_fn).train(*batch(), scale)


@whole
def test_an_op_has_its_own_gradient_and_not_that_of_its_decomposition():
    others = torch.tensor([0.5, 3.0, 0.0, 1.0])
    functions = [
        *(lambda x, p=p: torch.linalg.vector_norm(x, p) for p in (1, 1.5, 2, 3)),
        lambda x: torch.xlogy(x, others + 1) + torch.special.xlog1py(x, others),
        lambda x: torch.fmax(x, others) + 2 * torch.fmin(others, x),
        lambda x: torch.std(x) + torch.stack(torch.var_mean(x)).sum(),
        lambda x: (x + 1e-7).cosh().log() * 1e7,
        torch.round,  # its gradient is zero, and not None, so the weight decays
        torch.zeros_like,
    ]

    def loss_fn(model):
        return sum([function(model[i] - 1).sum() for i, function in enumerate(functions)])

    Twins(nn.ParameterList(torch.ones(4) for _ in functions), loss_fn=loss_fn).train()


@whole
def test_a_teacher_outside_the_optimizer_may_run_under_no_grad():
    teacher = mlp()

    def loss_fn(model, x, y):
        with torch.no_grad():
            target = teacher(x).softmax(1)
        return F.cross_entropy(model(x), target)

    Twins(mlp(), loss_fn=loss_fn).train(*batch())


class Keeping(nn.Linear):
    """Keeps views of its weight and of an activation, and reads them a step later."""

    def __init__(self, writes):
        super().__init__(5, 3)
        self.writes = writes
        self.alias = self.row = self.output = self.column = None

    def forward(self, x):
        if self.alias is None:
            self.alias, self.row = self.weight.detach(), self.weight.data[1, 1:]
        y = super().forward(x) + x @ self.alias.t() + self.row.sum()
        if self.writes and self.output is not None:
            self.output.mul_(2)
            y = y * self.column.mean()
        self.output = y.detach()
        self.column = self.output[:, 2]
        return y.tanh()


@pytest.mark.parametrize("writes", [False, True])
def test_views_that_a_model_keeps_stay_views(writes, capfd):
    twins = Twins(Keeping(writes))
    for rows in (4, 4, 6):
        twins.train(*batch(rows))
    assert twins.model.alias.data_ptr() == twins.model.weight.data_ptr()
    assert writes or capfd.readouterr().err == ""


class Recurrent(nn.Linear):
    def __init__(self):
        super().__init__(5, 3)
        self.state = torch.zeros(4, 3)

    def forward(self, x):
        self.state = (super().forward(x) + self.state).tanh()
        return self.state


def test_a_kept_tensor_has_a_history_until_it_is_detached(capfd):
    twins = Twins(Recurrent())
    for _ in range(2):
        twins.train(*batch())
        for model in twins.models:
            model.state.detach_()
    twins.train(*batch())
    assert capfd.readouterr().err == ""
    with pytest.raises(RuntimeError, match="a second time"):
        twins.reference_backward(*batch())
    with pytest.raises(RuntimeError, match="an earlier step computed"):
        twins.step(*batch())
    twins.check()


@pytest.mark.parametrize("is_read_by_backward", [False, True])
def test_a_buffer_that_changes_through_data_after_its_use(is_read_by_backward, capfd):
    def loss_fn(model, x, y):
        logits = model(x)
        nearest = (logits @ model.codes.t()).argmax(1)
        logits = logits @ model.codes.t() if is_read_by_backward else logits - model.codes[nearest]
        model.codes.data.mul_(0.5)
        return F.cross_entropy(logits, y)

    model = mlp()
    model.register_buffer("codes", torch.randn(3, 3))
    Twins(model, loss_fn=loss_fn).train(*batch())
    assert (".data" in capfd.readouterr().err) == is_read_by_backward


@whole
def test_what_is_returned_is_detached():
    @dataclasses.dataclass(frozen=True)
    class Extras:
        logits: torch.Tensor

    class Plain:
        def __init__(self, logits):
            self.logits = logits

    def loss_fn(model, x, y):
        logits = model(x)
        return F.cross_entropy(logits, y), Extras(logits), Plain(logits), [logits[0]]

    loss, extras, plain, (row,) = Twins(mlp(), loss_fn=loss_fn).step(*batch())
    assert not any(x.requires_grad for x in (loss, extras.logits, plain.logits, row))


own_generator = random.Random()
DRAWS = {
    "factor": lambda: float(random.random() > 0.5),
    "number": lambda: random.uniform(0, 1),
    "branch": lambda: 1 if random.random() > 0.5 else 2,
    "choice": lambda: random.choice([1, 2, 3, 4]),
    "own generator": lambda: own_generator.random(),
    "numpy": lambda: float(np.random.rand()),
}


@pytest.mark.parametrize("name", DRAWS)
def test_pythons_random_numbers_are_those_of_the_plain_loop(name):
    def loss_fn(model, x, y):
        return entropy(model, x, y) * DRAWS[name]()

    def losses(step):
        for seed in (random.seed, own_generator.seed, np.random.seed):
            seed(5)
        return [step(*each) for each in batches]

    def plain(x, y):
        loss = twins.reference_backward(x, y)
        twins.reference_optimizer.step()
        return loss

    twins, batches = Twins(mlp(), loss_fn=loss_fn), [batch() for _ in range(5)]
    assert_close(losses(twins.step), losses(plain))
    twins.check()


def test_a_parameter_that_is_listed_twice_is_updated_twice(one_line):
    def twice(model):
        with pytest.warns(UserWarning, match="duplicate"):
            return torch.optim.SGD([*model.parameters(), model[0].weight], lr=0.1, momentum=0.9)

    twins = Twins(mlp(), twice, accumulate=2)
    for _ in range(2):
        twins.train_in_halves(*batch(8))
    one_line("twice")


def test_hooks_on_saved_tensors_are_called(one_line):
    twins = Twins(mlp())
    with torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach().round() if x.dim() else x, lambda x: x):
        twins.train(*batch())
    one_line("saved tensors")


def test_an_unused_parameter_gets_no_momentum():
    twins = Twins(nn.ModuleList([mlp(), mlp()]), loss_fn=lambda model, x, y: entropy(model[0], x, y))
    twins.train(*batch())
    assert twins.optimizer.state_dict()["state"].keys() == twins.reference_optimizer.state_dict()["state"].keys()


def share_state(model, optimizer):
    for state in optimizer.state.values():
        for x in state.values():
            x.share_memory_()


def reload_assigning(model, optimizer):
    model.load_state_dict(copy.deepcopy(model.state_dict()), assign=True)
    state, optimizer.param_groups[0]["params"] = optimizer.state_dict(), list(model.parameters())
    optimizer.load_state_dict(copy.deepcopy(state))


def flatten(model, optimizer):
    nn.utils.vector_to_parameters(nn.utils.parameters_to_vector(model.parameters()), model.parameters())


def offload_and_return(model, optimizer):
    for p in model.parameters():
        kept = p.detach().clone()
        p.untyped_storage().resize_(p.untyped_storage().nbytes() + 4096)
        p.data.copy_(kept)


MOVES = [
    lambda model, optimizer: model.share_memory(),
    share_state,
    lambda model, optimizer: model.double().float(),
    reload_assigning,
    offload_and_return,
    flatten,
]


@whole
@pytest.mark.parametrize("accumulate", [1, 2])
def test_it_follows_the_tensors(accumulate):
    twins = Twins(nn.Sequential(nn.LayerNorm(5), mlp()), adamw, accumulate=accumulate)
    train = twins.train if accumulate == 1 else twins.train_in_halves
    train(*batch(8))
    for move in MOVES:
        for pair in zip(twins.models, twins.optimizers):
            move(*pair)
        train(*batch(8))


@whole
def test_between_microbatches_weights_may_move_or_be_frozen():
    twins, (x, y) = Twins(mlp(), accumulate=2), batch(8)
    twins.step(x[:4], y[:4])
    (entropy(twins.reference, x[:4], y[:4]) / 2).backward()
    for model in twins.models:
        model.share_memory()[0].requires_grad_(False)
    twins.step(x[4:], y[4:])
    (entropy(twins.reference, x[4:], y[4:]) / 2).backward()
    twins.reference_optimizer.step()
    twins.check()


def test_another_dtype_between_microbatches_is_refused():
    twins, (x, y) = Twins(mlp(), accumulate=2), batch(8)
    twins.step(x, y)
    for model in twins.models:
        model.double()
    with pytest.raises(RuntimeError, match="between the microbatches"):
        twins.step(x.double(), y)
    twins.train_in_halves(x.double(), y)


def test_weights_that_come_to_share_memory(one_line):
    twins = Twins(nn.Sequential(nn.Linear(5, 5), nn.Linear(5, 5), mlp()))
    twins.train(*batch())
    for model in twins.models:
        model[1].weight.data = model[0].weight.data
    twins.train(*batch())
    one_line("one memory")


def bound(model):
    model[0].weight.data = model[0].weight.data.clamp(-0.2, 0.2)


def orthogonalise(model):
    model[0].weight.data = torch.linalg.qr(model[0].weight.data).Q  # which is column-major


def tie(model):
    model[1].weight.data = model[0].weight.data.t()


@pytest.mark.parametrize("assign", [bound, orthogonalise, tie])
def test_data_that_is_assigned_in_forward(assign):
    def loss_fn(model, x, y):
        assign(model)
        return entropy(model, x, y)

    twins = Twins(nn.Sequential(nn.Linear(5, 5), nn.Linear(5, 5), mlp()), loss_fn=loss_fn)
    for _ in range(3):
        twins.train(*batch())


@whole
def test_targets_for_each_pixel_share_one_program():
    twins, before = Twins(nn.Conv2d(2, 3, 3, padding=1)), lehr.stats()["graphs"]
    for count in (4, 5):
        twins.train(torch.randn(count, 2, 8, 6), torch.randint(3, (count, 8, 6)))
    assert lehr.stats()["graphs"] == before + 1
    twins.train(torch.randn(4, 2, 7, 9), torch.randint(3, (4, 7, 9)))


@whole
def test_a_loss_that_needs_fixed_sizes_keeps_them_as_they_change():
    twins = Twins(mlp(), loss_fn=lambda model, x, y: F.adaptive_avg_pool1d(model(x), len(x)).square().mean())
    for rows in (4, 6, 2):
        twins.train(*batch(rows))


def test_a_schedule_may_round_below_zero_or_go_there(capfd, one_line):
    twins = Twins(mlp(), adamw)
    for lr in (0.1, -1e-18, -0.01, 0.01):
        assert lr == 0.01 or capfd.readouterr().err == ""
        for optimizer in twins.optimizers:
            optimizer.param_groups[0]["lr"] = lr
        twins.train(*batch())
    one_line("negative")
