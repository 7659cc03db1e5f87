"""The Python examples of the manual. Each is run as a script that has what its page takes for granted."""

import os
import re
import subprocess
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from launching import COMMAND
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from twins import entropy, sgd

import lehr

ROOT = Path(__file__).parents[2]
PAGES = ["docs/pytorch.md", "docs/trainers.md"]  # test_release.py has the README


def blocks(page, language):
    """By their places."""
    text = (ROOT / page).read_text()
    found = re.finditer(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    return {f"{page}:{len(text[: block.start()].splitlines()) + 1}": block[1] for block in found}


EXAMPLES = {place: code for page in PAGES for place, code in blocks(page, "python").items()}


def run(place):
    """An example that trains must do so with lehr."""
    code, model = EXAMPLES[place], nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 10))
    x, y = torch.randn(4, 5), torch.randint(10, (4,))
    if "tokens" in code:
        model.insert(0, nn.Embedding(10, 5))
    names = {"torch": torch, "F": F, "lehr": lehr, "model": model, "optimizer": sgd(model), "loss_fn": entropy}
    names |= {"x": x, "y": y, "loader": DataLoader(TensorDataset(x, y), 2)}
    names |= {"tokens": y.view(2, 2), "labels": torch.tensor([[1, 2], [3, -100]])}
    bias, graphs = model[-1].bias.clone(), lehr.stats()["graphs"]
    with torch._dynamo.config.patch(capture_scalar_outputs=False):
        exec(compile(code, place, "exec"), names)
    if re.search(r"\b(step|fit)\(", code):
        assert not torch.equal(model[-1].bias, bias)
        assert lehr.stats()["graphs"] > graphs


@pytest.mark.parametrize("place", EXAMPLES)
def test_example(place, tmp_path, monkeypatch, capfd):
    packages = set(re.findall(r"^(?:from|import) (\w+)", EXAMPLES[place], re.MULTILINE))
    if not all(map(find_spec, packages)):
        pytest.skip("its packages are in the other environment")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(lehr._context, "_causes_told", set())
    torch._dynamo.reset()
    with mock.patch.dict(os.environ):  # which the trainers write to
        run(place)
    assert "lehr: warning" not in capfd.readouterr().err


def test_the_recipe_for_composers_users(tmp_path):
    (recipe,) = blocks("docs/trainers.md", "yaml").values()
    (tmp_path / "starter.yaml").write_text(recipe)
    short = ["batch_size=4", "max_duration=10ba", "limit_eval_batches=1"]
    subprocess.run([COMMAND, "train", "starter.yaml", *short], cwd=tmp_path, check=True)
    assert (tmp_path / "runs" / "starter" / "model.safetensors").exists()
