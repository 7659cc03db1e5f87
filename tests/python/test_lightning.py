"""lehr.lightning.Strategy gives what Lightning gives without it."""

import copy

import pytest
import torch
import torch.nn.functional as F
from compiling import assert_close, fresh_start  # noqa: F401
from torch import nn
from torch._dynamo.utils import counters
from torch.utils.data import DataLoader, TensorDataset

import lehr

L = pytest.importorskip("lightning")
torchmetrics = pytest.importorskip("torchmetrics")
BATCHES = 5


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.net = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 3))
        self.accuracy, self.kept = torchmetrics.Accuracy("multiclass", num_classes=3), []

    def training_step(self, batch, index):
        logits = self.net(batch[0])
        loss, accuracy = F.cross_entropy(logits, batch[1]), self.accuracy(logits, batch[1])
        self.log("loss", loss, on_epoch=True)
        self.log_dict({"batch_accuracy": accuracy})
        self.log("accuracy", self.accuracy, on_step=False, on_epoch=True)
        self.log("so_far", self.accuracy.compute())
        self.log("bias", self.net[3].bias[0])
        self.last_accuracy = accuracy
        return {"loss": loss, "accuracy": accuracy}

    def on_train_batch_end(self, outputs, *_):
        self.kept.append([outputs["loss"].item(), outputs["accuracy"].item(), float(2 * self.last_accuracy)])

    def validation_step(self, batch):
        self.log("validation", F.cross_entropy(self.net(batch[0]), batch[1]))

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=0.2, momentum=0.9)
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def fit(model, with_lehr, checkpoint=None, **options):
    generator = torch.Generator().manual_seed(1)
    data = TensorDataset(torch.randn(19, 6, generator=generator), torch.randint(3, (19,), generator=generator))
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    strategy = lehr.lightning.Strategy() if with_lehr else "auto"
    trainer = L.Trainer(accelerator="cpu", strategy=strategy, **{"max_epochs": 2} | quiet | options)
    loader = DataLoader(data, 4, shuffle=True, generator=generator)
    trainer.fit(model, loader, DataLoader(data, 10), ckpt_path=checkpoint)
    return trainer


def compare(kind, whole_steps, capfd, tolerance=1e-4, **options):
    """Gives lehr's warnings."""
    expected, model = kind(), kind()
    stock, before = fit(expected, False, **copy.deepcopy(options)), lehr.stats()
    graphs = counters["stats"]["unique_graphs"]
    trainer = fit(model, True, **options)
    within = {"rtol": tolerance, "atol": tolerance}
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), **within)
    torch.testing.assert_close(model.kept, expected.kept, **within)
    torch.testing.assert_close(trainer.callback_metrics, stock.callback_metrics, **within)
    assert trainer.global_step == stock.global_step
    assert lehr.stats()["whole_steps"] - before["whole_steps"] == whole_steps
    assert counters["stats"]["unique_graphs"] > graphs
    trainer.validate(model, trainer.val_dataloaders, verbose=False)
    assert not torch.distributed.is_initialized()
    assert not {"log", "training_step"} & vars(model).keys()
    return [line for line in capfd.readouterr().err.splitlines() if line.startswith("lehr:")]


@pytest.mark.parametrize(
    ("options", "updates"),
    [
        ({"gradient_clip_val": 0.3}, BATCHES),
        ({"accumulate_grad_batches": 3, "gradient_clip_val": 0.05, "gradient_clip_algorithm": "value"}, 2),
        ({"precision": "bf16-mixed", "tolerance": 0.26}, BATCHES),  # one sample of four may change its class
    ],
)
def test_every_step_is_whole(options, updates, capfd):
    assert not compare(Classifier, 2 * updates, capfd, **options)


class WarmsUp(Classifier):
    def training_step(self, batch, index):
        loss = F.cross_entropy(self.net(batch[0]), batch[1]) * (self.global_step + 1) / 10
        self.print(f"step {self.global_step:03d}, batch {index}")
        return {"loss": loss, "accuracy": loss.detach()}

    def on_train_batch_end(self, outputs, *_):
        self.kept.append([outputs["loss"].item()])


def test_the_global_step_is_not_compiled_in(capfd):
    expected, model = WarmsUp(), WarmsUp()
    fit(expected, False)
    printed, graphs, steps = capfd.readouterr().out, counters["stats"]["unique_graphs"], lehr.stats()["whole_steps"]
    fit(model, True)
    assert_close(model.kept, expected.kept)
    assert capfd.readouterr().out == printed
    assert lehr.stats()["whole_steps"] - steps == 2 * BATCHES
    assert counters["stats"]["unique_graphs"] - graphs == 2


def note_gradient(module):
    module.kept.append([module.net[0].weight.grad.norm().item()])


class ScalesGradients(Classifier):
    def on_after_backward(self):
        self.net[0].weight.grad.mul_(3)


class Watcher(L.Callback):
    def on_train_batch_end(self, trainer, module, *_):
        note_gradient(module)


class Manual(Classifier):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch, index):
        outputs = super().training_step(batch, index)
        self.optimizers().zero_grad()
        self.manual_backward(outputs["loss"])
        self.optimizers().step()
        return outputs

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.2)


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        (ScalesGradients, {}, "ScalesGradients.on_after_backward runs within the step"),
        (Classifier, {"callbacks": [Watcher()]}, "Watcher.on_train_batch_end reads gradients"),
        (Manual, {}, "automatic_optimization is off"),
    ],
)
def test_a_hook_that_needs_gradients_is_honoured(kind, options, cause, capfd):
    (line,) = compare(kind, 0, capfd, **options)
    assert cause in line


class Skipping(Classifier):
    def training_step(self, batch, index):
        return None if index == 2 else super().training_step(batch, index)

    def on_train_batch_end(self, outputs, *rest):
        if outputs:
            super().on_train_batch_end(outputs, *rest)


def test_a_batch_may_be_left_out(capfd):
    compare(Skipping, 2, capfd, accumulate_grad_batches=3, max_epochs=1)


@pytest.mark.parametrize("starts_with_lehr", [False, True])
def test_a_checkpoint_moves_both_ways(starts_with_lehr, tmp_path):
    models = Classifier(), Classifier()
    for model, first, second in zip(models, (False, starts_with_lehr), (False, not starts_with_lehr)):
        fit(Classifier(), first, max_epochs=1).save_checkpoint(tmp_path / "first.ckpt")
        fit(model, second, tmp_path / "first.ckpt")
    assert_close(models[1].state_dict(), models[0].state_dict())
