"""A loss that reads a module's counter is compiled a few times, and not for each of its values."""

import pytest
import torch
from torch._dynamo.utils import counters
from twins import Twins, batch, counting_whole_steps, entropy, mlp


def scaled(model, x, y):
    return entropy(model, x, y) * model.count / 8


def counting(model, x, y):
    model.count += 1
    return entropy(model, x, y) * 0.9**model.count


def periodic(model, x, y):
    return entropy(model, x, y) * (2 if model.count % 5 == 0 else 1)


def shown(model, x, y):
    model.label = f"step {model.count + 1}"
    return entropy(model, x, y)


def naming(model, x, y):
    return entropy(model, x, y) * {"task 0": 1, "task 1": 2}[f"task {model.count % 2}"]


def count_graphs(loss_fn, counts):
    model = mlp()
    model.count, model.label = 0, ""
    twins, graphs = Twins(model, loss_fn=loss_fn), counters["stats"]["unique_graphs"]
    with counting_whole_steps(len(counts)):
        for count in counts:
            model.count = twins.reference.count = count
            twins.train(*batch())
            assert (model.count, model.label) == (twins.reference.count, twins.reference.label)
    return counters["stats"]["unique_graphs"] - graphs


FORMATS_LATE = pytest.mark.skipif(torch.__version__ < "2.8", reason="Dynamo fixes each number in an f-string")


@pytest.mark.parametrize("loss_fn", [scaled, counting, periodic, pytest.param(shown, marks=FORMATS_LATE), naming])
def test_a_counter(loss_fn, no_fallback):
    assert count_graphs(loss_fn, range(12)) <= 4


@pytest.mark.parametrize("loss_fn", [scaled, shown])
def test_a_counter_that_turns_negative(loss_fn, no_fallback):
    count_graphs(loss_fn, range(3, -4, -1))
