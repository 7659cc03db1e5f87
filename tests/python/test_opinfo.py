"""A quick share of scripts/opinfo.py: ops that have been wrong at edge values, against eager mode."""

import argparse
import importlib
from pathlib import Path

import pytest
from compiling import fresh_start  # noqa: F401

from lehr._rules import pointwise, registry

pytest.importorskip("expecttest", reason="PyTorch's OpInfo needs it")

NAMES = [
    *("sinh", "cosh", "ceil", "long", "nn.functional.gelu"),
    *("round", "logit", "std", "addr", "prod", "nn.functional.relu6", "nn.functional.softshrink"),
    *("nn.functional.smooth_l1_loss", "nn.functional.soft_margin_loss", "nn.functional.multi_margin_loss"),
    *("nn.functional.group_norm", "nn.functional.adaptive_max_pool1d"),
    *("maximum", "polar", "igammac", "fft.hfft", "nn.functional.pad.replicate_negative", "_unsafe_masked_index"),
]


@pytest.fixture
def run(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    script = importlib.import_module("opinfo")
    options = argparse.Namespace(seed=2, samples=1, fallback_samples=None, dynamic=False)
    ops = {op.full_name: op for op in script.opinfo.op_db}
    return lambda name: script.run_op(script.run_sample, ops[name], options)


@pytest.mark.parametrize("name", NAMES)
def test_edge_values(name, run):
    result = run(name)
    assert result["verdict"] in ("compiled", "falls back"), result["detail"]
    assert result["edge_cases"] >= 10


@pytest.mark.parametrize(
    "name, wrong",
    [
        ("cosh", lambda _, x: (x.op("exp") + (-x).op("exp")) * 0.5),
        ("sinh", lambda _, x: x.op("exp") * 0.5 - (-x).op("exp") * 0.5),
        ("floor", lambda _, x: pointwise.floor(x) + 0.0),
    ],
)
def test_a_wrong_rule_is_found(name, wrong, run, monkeypatch):
    monkeypatch.setitem(registry._rules, (f"aten.{name}", False), wrong)
    assert run(name)["verdict"].startswith("wrong")
