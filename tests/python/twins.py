"""A TrainStep beside the loop that it stands for, each on a copy of one model."""

import contextlib
import copy

import torch
import torch.nn.functional as F
from torch import nn

import lehr


def mlp():
    return nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 3))


def batch(rows=4):
    return torch.randn(rows, 5), torch.randint(3, (rows,))


def entropy(model, x, y):
    return F.cross_entropy(model(x), y)


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=0.01)


def adamw(model):
    return torch.optim.AdamW(model.parameters(), lr=0.01, eps=1e-4)


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5)


@contextlib.contextmanager
def counting_whole_steps(expected):
    before = lehr.stats()["whole_steps"]
    yield
    assert lehr.stats()["whole_steps"] - before == expected


def state_of(optimizer):
    """A momentum of zeros is as good as none."""
    state = optimizer.state_dict()["state"]
    return {key: entry for key, entry in state.items() if "step" in entry or any(x.any() for x in entry.values())}


class Twins:
    def __init__(self, model, make_optimizer=sgd, loss_fn=entropy, **options):
        self.model, self.reference, self.loss_fn = model, copy.deepcopy(model), loss_fn
        self.optimizer, self.reference_optimizer = make_optimizer(model), make_optimizer(self.reference)
        self.step = lehr.TrainStep(model, self.optimizer, loss_fn, **options)
        self.models = (self.model, self.reference)
        self.optimizers = (self.optimizer, self.reference_optimizer)

    def reference_backward(self, *args, **kwargs):
        self.reference_optimizer.zero_grad()
        loss = self.loss_fn(self.reference, *args, **kwargs)
        loss.backward()
        return loss.detach()

    def train(self, *args, **kwargs):
        """One step of each, after which they must agree."""
        expected = self.reference_backward(*copy.deepcopy(args), **copy.deepcopy(kwargs))
        self.reference_optimizer.step()
        assert_close(self.step(*args, **kwargs), expected)
        self.check()

    def train_in_halves(self, *batch):
        """Likewise, for `accumulate=2`."""
        self.reference_backward(*batch)
        self.reference_optimizer.step()
        for half in zip(*(part.chunk(2) for part in batch)):
            self.step(*half)
        self.check()

    def check(self):
        assert_close(self.model.state_dict(), self.reference.state_dict())
        assert_close(*map(state_of, self.optimizers))
