"""TrainStep on two ranks. Each rank also trains a copy on all of the data by itself, and must agree with it.

pytest launches this file under torchrun, where it runs the cases.
"""

import math
import os
import signal

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from launching import TORCHRUN, launch, once
from torch import nn
from twins import Twins, adamw, assert_close, batch, entropy, mlp, sgd

import lehr

CASES = []


def case(function):
    CASES.append(function)
    return function


def learn(twins, parts):
    twins.reference_backward(*map(torch.cat, zip(*parts)))
    twins.reference_optimizer.step()


def rmsprop(model):
    return torch.optim.RMSprop(model.parameters(), eps=1e-3)


def weighed(model, x, y):
    return lehr.Score(F.cross_entropy(model(x), y, reduction="sum"), len(y))


@case
def ranks_start_from_rank_0_and_keep_its_buffers(rank):
    torch.manual_seed(rank)
    model = nn.Sequential(nn.BatchNorm1d(5), mlp())
    step = lehr.TrainStep(model, adamw(model), entropy)
    x, y = batch()
    step(x, y)
    states = [None, None]
    dist.all_gather_object(states, model.state_dict())
    torch.testing.assert_close(*states, rtol=0, atol=0)
    if rank == 0:
        assert_close(model[0].running_mean, 0.1 * x.mean(0))


@case
def unequal_counts_and_a_rank_that_runs_out(rank):
    for make_optimizer in (adamw, rmsprop):
        twins = Twins(mlp(), make_optimizer, weighed, bucket_cap_mb=1e-4, clip_grad_norm=100)
        twins.loss_fn = entropy
        for sizes in ([10, 100], [10, 100], [10], []):
            parts = [batch(rows) for rows in sizes]
            if rank < len(parts):
                assert_close(twins.step(*parts[rank]), entropy(twins.reference, *parts[rank]))
            else:
                twins.step.flush()
            if parts:
                learn(twins, parts)
            twins.check()


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.heads = nn.ModuleDict({name: nn.Linear(5, 3) for name in "abcd"})

    def forward(self, x, name):
        return self.heads[name](x)


@case
def branches_and_unused_parameters(rank):
    def loss_fn(model, x, y, name):
        return F.cross_entropy(model(x, name), y)

    for make_optimizer in (sgd, adamw, rmsprop):
        twins = Twins(Heads(), make_optimizer, loss_fn, accumulate=2)
        for names in ("abcb", "abbb"):
            parts = [(*batch(), name) for name in names]
            twins.reference_optimizer.zero_grad()
            (sum(loss_fn(twins.reference, *part) for part in parts) / 4).backward()
            twins.reference_optimizer.step()
            for part in parts[2 * rank : 2 * rank + 2]:
                twins.step(*part)
            assert_close(twins.model.state_dict(), twins.reference.state_dict())


@case
def hooks_on_one_rank_alone(rank):
    twins, calls = Twins(mlp(), adamw), []
    for register in (twins.model[0].weight.register_hook, twins.optimizer.register_step_post_hook):
        if rank == 0:
            register(lambda *_: calls.append(1))
        parts = [batch(), batch()]
        twins.step(*parts[rank])
        learn(twins, parts)
        twins.check()
    assert len(calls) == (3 if rank == 0 else 0)


@case
def a_model_that_is_still_wrapped(rank):
    twins = Twins(mlp())
    step = lehr.TrainStep(nn.parallel.DistributedDataParallel(twins.model), twins.optimizer, entropy)
    for _ in range(2):
        parts = [batch(), batch()]
        step(*parts[rank])
        learn(twins, parts)
        twins.check()


@case
def one_ranks_bad_loss_stops_both(rank):
    for make_optimizer in (sgd, rmsprop):
        twins = Twins(mlp(), make_optimizer)
        parts = [batch(), batch()]
        x, y = parts[rank]
        with pytest.raises(Exception, match=r"not finite|rank"):
            twins.step(x * math.nan if rank == 1 else x, y)
        twins.step(x, y)
        learn(twins, parts)
        twins.check()


@case
def an_interrupt_waits_for_the_end_of_the_step(rank):
    twins, original = Twins(mlp()), dist.all_to_all_single

    def interrupted(*args, **kwargs):
        os.kill(os.getpid(), signal.SIGINT)
        return original(*args, **kwargs)

    parts = [batch(), batch()]
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(dist, "all_to_all_single", interrupted)
        twins.step(*parts[rank])
    learn(twins, parts)
    twins.check()


@case
def an_error_of_the_transport_is_raised(rank):
    def broken(*args, **kwargs):
        raise ConnectionError("the wire is cut")

    twins = Twins(mlp())
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ConnectionError, match="the wire is cut"):
        patch.setattr(dist, "all_to_all_single", broken)
        twins.step(*batch())
    assert_close(twins.model.state_dict(), twins.reference.state_dict())


@case
def rank_0_explains_alone(rank):
    twins = Twins(mlp(), bucket_cap_mb=1e-4)
    parts = [batch(), batch()]
    if rank == 0:
        report = lehr.explain(twins.step, *parts[0])
        assert len(report.buckets) > 1
        assert {name for bucket in report.buckets for name in bucket.parameters} == set(twins.model.state_dict())
    twins.step(*parts[rank])
    learn(twins, parts)
    twins.check()


@once
def test_two_ranks():
    out, err = launch(__file__, launcher=TORCHRUN)
    assert out.split() == [function.__name__ for function in CASES]
    for line in err.splitlines():
        assert "lehr" not in line or any(word in line for word in ("RMSprop", "hook", "DistributedDataParallel"))


if __name__ == "__main__":
    dist.init_process_group("gloo")
    for function in CASES:
        torch.manual_seed(0)
        function(dist.get_rank())
        if dist.get_rank() == 0:
            print(function.__name__)
    dist.destroy_process_group()
