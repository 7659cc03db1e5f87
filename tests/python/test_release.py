"""The README's Python, and that the package agrees with the C library's version."""

import copy
import importlib.metadata
import re
from pathlib import Path

import torch
import torch.nn.functional as F

from lehr import _library

ROOT = Path(__file__).parents[2]


def test_the_package_has_the_version_of_its_library():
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
