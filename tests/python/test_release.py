"""The README's Python, and that the package agrees with the C library's layouts and version."""

import copy
import ctypes
import importlib.metadata
import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from lehr import _library, _report
from lehr._step import mirror, ranks

ROOT = Path(__file__).parents[2]

MIRRORS = {
    "ints": _library.Ints,
    "step_call": _library.StepCall,
    "embedding_options": _library.EmbeddingOptions,
    **{f"conv{axes}d_options": options for axes, options in _library.CONV_OPTIONS.items()},
    "pool2d_options": _library.Pool2dOptions,
    "attention_options": _library.AttentionOptions,
    "cross_entropy_options": _library.CrossEntropyOptions,
    "origin": _report._Origin,
    "kernel_report": _report._Kernel,
    "constraint_report": _report._Constraint,
    "symbol_report": _report._Symbol,
    "bucket_report": _report._Bucket,
    "sgd_options": mirror._SgdOptions,
    "exchange_options": mirror._ExchangeOptions,
    "collectives": ranks._Table,
}


@pytest.mark.parametrize("name", MIRRORS)
def test_a_mirrored_struct_has_the_promised_layout(name):
    promises, struct = (ROOT / "tests/release/promises.txt").read_text(), MIRRORS[name]
    assert f"struct lehr_{name}: {ctypes.sizeof(struct)} bytes\n" in promises
    starts = {int(start) for start in re.findall(rf"^field lehr_{name}\..* bytes (\d+) to", promises, re.MULTILINE)}
    assert {getattr(struct, field).offset for field, _ in struct._fields_ if field != "_reserved"} == starts


def test_the_package_has_the_version_of_its_library():
    _library.declare("version", ctypes.c_char_p)
    assert importlib.metadata.version("lehr") == _library.lib.lehr_version().decode()


def test_the_readme_compiles_a_model_and_takes_a_step():
    backend, train_step = re.findall(
        r"^```python\n(.*?)^```", (ROOT / "README.md").read_text(), re.MULTILINE | re.DOTALL
    )
    model, x, y = torch.nn.Linear(4, 3), torch.randn(8, 4), torch.arange(8) % 3
    twin, optimizer = copy.deepcopy(model), torch.optim.SGD(model.parameters(), lr=0.1)
    given = {"torch": torch, "F": F, "model": model, "optimizer": optimizer, "x": x, "y": y}

    exec(backend, names := dict(given))
    torch.testing.assert_close(names["model"](x), twin(x))

    exec(train_step, dict(given))
    F.cross_entropy(twin(x), y).backward()
    torch.testing.assert_close(model.weight, twin.weight - 0.1 * twin.weight.grad)
