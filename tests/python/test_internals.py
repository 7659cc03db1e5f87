"""A release of PyTorch that moves or changes a private part costs one line, and the script still trains."""

import ast
import re
from pathlib import Path

import torch
from compiling import Compiled, fresh_start, leaf  # noqa: F401
from launching import launch, once

import lehr

PACKAGE = Path(lehr.__file__).parent
WITHOUT_PRIVATE_PARTS = """
import copy, importlib, torch, torch._dynamo
from unittest import mock

with mock.patch.object(importlib, "import_module", side_effect=ImportError):
    import lehr

model, x = torch.nn.Linear(3, 2), torch.randn(4, 3)
twin, loss_fn = copy.deepcopy(model), lambda model, x: model(x).square().mean()
torch.testing.assert_close(torch.compile(model, backend="lehr")(x), twin(x))
step = lehr.TrainStep(model, torch.optim.SGD(model.parameters(), lr=0.1), loss_fn)
torch.testing.assert_close(step(x), loss := loss_fn(twin, x))
loss.backward()
torch.testing.assert_close(model.weight, twin.weight - 0.1 * twin.weight.grad)
print(lehr.explain(model, x).breaks[0].reason)
"""


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from (f"{node.module}.{x.name}" if hasattr(node, "module") else x.name for x in node.names)


def test_no_module_imports_a_private_part_itself():
    names = {name for path in PACKAGE.rglob("*.py") for name in imported_names(path)}
    assert "torch.fx" in names
    assert not [name for name in names if re.match(r"torch\b.*\.(_|experimental)", name)]


@once
def test_missing_parts(tmp_path):
    (tmp_path / "train.py").write_text(WITHOUT_PRIVATE_PARTS)
    out, err = launch(tmp_path / "train.py")
    lines = err.splitlines()
    assert len(lines) == 2  # for the backend, and for TrainStep
    for line in (*lines, out):
        assert f"in PyTorch, since PyTorch {torch.__version__} lacks torch._" in line


def test_a_changed_signature(monkeypatch, capfd):
    monkeypatch.setattr("lehr._backend.aot_autograd", lambda compilers: None)
    for _ in range(2):
        Compiled(lambda x: x.sin()).check(leaf(3), fallback_ops=["a whole graph"])
    (line,) = capfd.readouterr().err.splitlines()
    assert "a whole graph runs in PyTorch, since compiling it with PyTorch" in line and "TypeError" in line
