"""lehr.export, with the real command: the exported model must train as it does in PyTorch."""

import copy
import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import lehr
from lehr._library import lib

load_file = pytest.importorskip("safetensors.torch").load_file
COMMAND = Path(lib.path).with_name("lehr")
ROWS = 10  # in batches of 4, 4 and 2


def lehr_command(*arguments, fails=False):
    done = subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, check=False)
    assert (done.returncode != 0) == fails, done.stderr
    assert "model.c:" not in done.stderr or fails, done.stderr  # the compiler has no warning
    return done.stdout + done.stderr


def train(folder, x, y, fails=False):
    np.savez(folder / "data.npz", x=x.numpy(), y=y.numpy())
    recipe = {
        "model": str(folder / "exported/model.c"),
        "data": {
            "name": "arrays",
            "path": str(folder / "data.npz"),
            "eval_inputs": "x",
            "eval_targets": "y",
            "shuffle": False,
        },
        "optimizer": {"name": "sgd", "lr": 0.01},
        **{"batch_size": 4, "max_duration": "1ep", "backend": "eager"},
        "out": str(folder / "run"),
    }
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    return lehr_command("train", folder / "recipe.yaml", fails=fails)


def check_training(model, example, x, folder, **options):
    """The losses, the evaluation and the final state_dict are PyTorch's."""
    y, before = torch.arange(len(x)) % 3, copy.deepcopy(model.state_dict())
    lehr.export(model, (example,), folder / "exported", **options)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    train(folder, x, y)

    optimizer, losses = torch.optim.SGD(model.train().parameters(), lr=0.01), []
    for inputs, labels in zip(x.split(4), y.split(4)):
        optimizer.zero_grad()
        losses.append(F.cross_entropy(model(inputs), labels))
        losses[-1].backward()
        optimizer.step()
    losses.append(F.cross_entropy(model.eval()(x), y))
    records = [json.loads(line) for line in (folder / "run/metrics.jsonl").read_text().splitlines()]
    logged = [record[key] for key in ("loss/train", "loss/eval") for record in records if key in record]
    torch.testing.assert_close(torch.tensor(logged), torch.stack(losses).detach(), rtol=1e-3, atol=1e-5)
    trained = copy.deepcopy(model)
    trained.load_state_dict(load_file(folder / "run/model.safetensors"))
    torch.testing.assert_close(trained.state_dict(), model.state_dict(), rtol=1e-3, atol=1e-4)
    return (folder / "exported/model.c").read_text()


class Odd(nn.Module):
    """Tied and frozen weights, a constant, a formula of PyTorch's, and names that would end a string or a comment."""

    NAME = 'a "b" */ \\ ??/ %s é\n'

    def __init__(self):
        super().__init__()
        self.convs = nn.Sequential(*(nn.Sequential(nn.Conv2d(2, 2, 3), nn.BatchNorm2d(2), nn.Tanh()) for _ in range(2)))
        self.heads = nn.ModuleDict({self.NAME: nn.Linear(2, 3), "twin": nn.Linear(2, 3)})
        self.heads["twin"].weight = self.heads[self.NAME].weight
        self.heads["twin"].bias.requires_grad_(False)
        self.register_buffer("scale", torch.tensor([0.3, 1.7]), persistent=False)

    def forward(self, x):
        x = self.convs(x).flatten(2).norm(dim=2) * self.scale / x.shape[2]
        return self.heads[self.NAME](x) + self.heads["twin"](x.detach()).sin()


def test_other_sizes_buffers_and_odd_names(tmp_path):
    torch.manual_seed(0)
    source = check_training(Odd().eval(), torch.randn(1, 2, 8, 8), torch.randn(ROWS, 2, 7, 9), tmp_path)
    assert source.count("lehr_conv2d(") == 1  # equal layers share a function
    assert source.isascii()


@pytest.mark.parametrize("name", ["vit", "mobilenet"])
def test_timms_models_follow_pytorch(name, tmp_path):
    timm = pytest.importorskip("timm")
    torch.manual_seed(0)
    if name == "vit":
        model = timm.models.VisionTransformer(16, 8, num_classes=3, embed_dim=8, depth=2, num_heads=2)
    else:
        blocks = timm.models._efficientnet_builder.decode_arch_def([["ir_r1_k3_s2_e2_c8_se0.25"]])
        model = timm.models.MobileNetV3(blocks, num_classes=3, stem_size=8, num_features=8, act_layer=nn.Hardswish)
    check_training(model, torch.randn(2, 3, 16, 16), torch.randn(ROWS, 3, 16, 16), tmp_path, dynamic_axes=[0])


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.dropout, self.head = nn.Dropout(0.5), nn.Linear(2, 3)

    def forward(self, x):
        return self.head(self.dropout(x.sum(1) if x.shape[1] < 6 else x.mean(1)))


def test_dropout_and_the_sizes_that_it_holds_for(tmp_path):
    lehr.export(Branching(), torch.randn(2, 4, 2), tmp_path / "exported")
    source = (tmp_path / "exported/model.c").read_text()
    assert source.count("lehr_dropout(g, x, 0.5)") == 1
    assert "call_Dropout" not in source.partition("forward_in_evaluation")[2]
    labels = torch.zeros(ROWS, dtype=torch.int64)
    assert "size(1) < 6" in train(tmp_path, torch.randn(ROWS, 7, 2), labels, fails=True)
    assert "[any, any, 2]" in train(tmp_path, torch.randn(ROWS, 4, 3), labels, fails=True)


class Unsupported(nn.Linear):
    def forward(self, x):
        return torch.linalg.matrix_exp(self.weight) * x.sum()


def test_what_cannot_be_exported_writes_nothing(tmp_path):
    with pytest.raises(RuntimeError, match=r"Unsupported cannot be exported, since .*matrix_exp"):
        lehr.export(Unsupported(2, 2), torch.randn(2), tmp_path / "exported", dynamic_axes=[])
    with pytest.raises(ValueError, match="2 inputs"):
        lehr.export(nn.Bilinear(2, 2, 2), (torch.randn(2), torch.randn(2)), tmp_path / "exported")
    with pytest.raises(ValueError, match=r"weight is torch\.bfloat16"):
        lehr.export(nn.Linear(2, 2).bfloat16(), torch.randn(2), tmp_path / "exported")
    assert not list(tmp_path.iterdir())
