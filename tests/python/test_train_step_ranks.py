"""TrainStep on two ranks. Each rank also trains a copy on all of the data by itself, and must agree with it.

pytest launches this file under torchrun, where it runs the cases.
"""

import contextlib
import itertools
import math
import os
import signal

import pytest
import simulated_gpu
import torch
import torch.distributed as dist
import torch.nn.functional as F
from launching import TORCHRUN, launch, once
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from twins import Twins, adamw, assert_close, batch, entropy, mlp, sgd

import lehr

CASES = []


def case(function):
    CASES.append(function)
    return function


def learn(twins, parts):
    twins.reference_backward(*map(torch.cat, zip(*parts)))
    twins.reference_optimizer.step()


def adamax(model):
    return torch.optim.Adamax(model.parameters(), eps=1e-3)


def centered_rmsprop(model):
    return torch.optim.RMSprop(model.parameters(), eps=1e-3, momentum=0.5, centered=True)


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
    for make_optimizer in (centered_rmsprop, adamax):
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

    for make_optimizer in (sgd, adamw, adamax):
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
    for make_optimizer in (sgd, adamax):
        twins = Twins(mlp(), make_optimizer)
        parts = [batch(), batch()]
        x, y = parts[rank]
        with pytest.raises(Exception, match=r"not finite|rank"):
            twins.step(x * math.nan if rank == 1 else x, y)
        twins.step(x, y)
        learn(twins, parts)
        twins.check()


def hooked(model):
    model[1][1].register_full_backward_hook(lambda *_: None)
    return sgd(model)


@case
def one_ranks_bad_microbatch_stops_the_update_on_both(rank):
    for make_optimizer in (sgd, hooked, adamax):
        twins = Twins(nn.Sequential(nn.BatchNorm1d(5), mlp()), make_optimizer, accumulate=2)
        x, y = batch()
        for position, bad in itertools.product((0, 1), ((x * math.nan, y), (x, y + 7))):
            errors = {}
            for i in range(2):
                try:
                    twins.step(*(bad if (rank, i) == (1, position) else (x, y)))
                except (lehr.Error, IndexError) as error:
                    errors[i] = error
            assert 1 in errors
            assert 0 not in errors or isinstance(errors[0], IndexError)
            twins.check()
        twins.step(x, y)
        twins.step.flush()
        learn(twins, [(x, y)])
        twins.check()


@case
def one_ranks_failed_op_stops_the_update_on_both(rank):
    def loss(model, x, y, sign=1.0):
        return entropy(model, x, y) + 0 * torch.linalg.cholesky(sign * torch.eye(2)).sum()

    twins, (x, y) = Twins(mlp(), loss_fn=loss, accumulate=2), batch()
    for position in range(2):
        for i in range(2):
            is_bad = (rank, i) == (1, position)
            errors = (torch.linalg.LinAlgError if rank else lehr.Error) if is_bad or i else None
            with pytest.raises(errors) if errors else contextlib.nullcontext():
                twins.step(x, y, torch.tensor(-1.0 if is_bad else 1.0))
        twins.check()
    for _ in range(2):
        twins.step(x, y, torch.tensor(1.0))
    learn(twins, [(x, y)])
    twins.check()


@case
def one_ranks_bad_gradient_stops_both(rank):
    def loss_fn(model, x, y, shift):
        return entropy(model, x, y) + (model(x) * 0 + shift).sqrt().mean()

    for make_optimizer in (sgd, adamax):
        twins = Twins(mlp(), make_optimizer, loss_fn)
        with pytest.raises(lehr.Error):
            twins.step(*batch(), torch.tensor(float(rank)))
        twins.check()


@case
def a_fully_sharded_model(rank):
    twins = Twins(mlp(), loss_fn=entropy)
    for module in (twins.model[0], twins.model):
        fully_shard(module, mesh=init_device_mesh("cpu", (2,)))
    step = lehr.TrainStep(twins.model, sgd(twins.model), weighed, accumulate=2, clip_grad_norm=0.1)
    for is_bad in (False, True, False):
        parts = [batch(rows) for rows in (3, 9, 2, 5)]
        with pytest.raises(lehr.Error) if is_bad else contextlib.nullcontext():
            step(parts[rank][0] * (math.nan if is_bad and rank else 1), parts[rank][1])
            step(*parts[2 + rank])
        if not is_bad:
            twins.reference_backward(*map(torch.cat, zip(*parts)))
            norm = nn.utils.clip_grad_norm_(twins.reference.parameters(), 0.1)
            twins.reference_optimizer.step()
            assert step.grad_norm == pytest.approx(norm.item(), rel=1e-4)
        assert_close(
            {name: x.full_tensor() for name, x in twins.model.state_dict().items()}, twins.reference.state_dict()
        )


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


@case
def gpus_with_a_group_that_takes_no_cpu_tensors(rank):
    group = dist.new_group([0, 1])
    with pytest.MonkeyPatch.context() as patch:
        simulated_gpu.install_for_rank(patch.setattr)
        patch.setattr(dist, "get_backend_config", lambda _: "cuda:nccl")
        twins = Twins(mlp(), adamw, bucket_cap_mb=1e-4, process_group=group)
        for is_bad in (False, True, False):
            parts = [batch(), batch()]
            parts[1][1][0] = 3 if is_bad else 0
            with pytest.raises(lehr.Error, match=r"rank 1: .*out of range") if is_bad else contextlib.nullcontext():
                twins.step(*parts[rank])
                learn(twins, parts)
            twins.check()


@once
def test_two_ranks():
    out, err = launch(__file__, launcher=TORCHRUN)
    assert out.split() == [function.__name__ for function in CASES]
    causes = ("Adamax", "hook", "another rank", "DistributedDataParallel", "DTensor", "linalg")
    for line in err.splitlines():
        assert "lehr" not in line or any(word in line for word in causes)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    for function in CASES:
        torch.manual_seed(0)
        function(dist.get_rank())
        if dist.get_rank() == 0:
            print(function.__name__)
    dist.destroy_process_group()
