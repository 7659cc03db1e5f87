"""A quick share of scripts/opinfo_step.py: gradients at edge values, by lehr's rules and by PyTorch's formulas."""

import argparse
import importlib
from pathlib import Path

import pytest

from lehr._step import gradients

pytest.importorskip("expecttest", reason="PyTorch's OpInfo needs it")

COMPILED = ["xlogy", "fmax", "nn.functional.silu"]
OP_BY_OP = ["linalg.vector_norm", "std_mean", "round", "softmax", "nn.functional.max_pool2d", "masked_fill"]


@pytest.fixture
def run(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    script, route = importlib.import_module("opinfo"), importlib.import_module("opinfo_step").run_sample
    ops = {op.full_name: op for op in script.opinfo.op_db}

    def run_op(name, eager):
        options = argparse.Namespace(seed=0, samples=1, fallback_samples=None, dynamic=False, eager=eager)
        return script.run_op(route, ops[name], options)

    return run_op


@pytest.mark.parametrize("name", COMPILED + OP_BY_OP)
def test_edge_values(name, run):
    result = run(name, eager=name in OP_BY_OP)
    assert result["verdict"] == "compiled", result["detail"]
    assert result["edge_cases"] >= 10


@pytest.mark.parametrize("name", ["xlogy", "hypot"])
def test_the_derivative_of_a_rule_is_found_to_differ(name, run, monkeypatch):
    monkeypatch.setattr(gradients, "TESTED_OPS", gradients.TESTED_OPS | {f"aten.{name}"})
    assert run(name, eager=True)["verdict"].startswith("wrong")
