"""lehr.composer.Trainer gives what Composer's own gives."""

import pytest
import torch
from compiling import assert_close, fresh_start  # noqa: F401
from torch import nn
from torch._dynamo.utils import counters
from torch.utils.data import DataLoader, TensorDataset

import lehr

composer = pytest.importorskip("composer")
pytest.importorskip("composer.algorithms")
BATCHES = 3


def fit(with_lehr, optimizer="DecoupledAdamW", extras=dict, **options):
    """Gives the weights and what was logged."""
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv2d(1, 4, 3, bias=False), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten(), nn.Linear(16, 3))
    data = TensorDataset(torch.randn(8 * BATCHES, 1, 4, 4), torch.randint(3, (8 * BATCHES,)))
    own = {"momentum": 0.9} if "SGD" in optimizer else {"eps": 1e-4}
    logger = composer.loggers.InMemoryLogger()
    trainer = (lehr.composer.Trainer if with_lehr else composer.Trainer)(
        model=composer.models.ComposerClassifier(net, num_classes=3),
        train_dataloader=DataLoader(data, 8),
        optimizers=getattr(composer.optim, optimizer)(net.parameters(), lr=0.05, weight_decay=9e-4, **own),
        schedulers=composer.optim.ExponentialScheduler(0.5, "2ba"),
        loggers=logger,
        **{"max_duration": "2ep", "device": "cpu", "seed": 0, "progress_bar": False} | extras() | options,
    )
    trainer.fit()
    trainer.close()
    keys = [key for key in logger.data if key.startswith(("loss", "metrics", "l2_norm"))]
    return net.state_dict(), {key: [float(value) for _, value in logger.data[key]] for key in keys}


def compare(whole_steps, capfd, tolerance=1e-4, **options):
    """Gives lehr's warnings."""
    expected, before = fit(False, **options), lehr.stats()
    graphs = counters["stats"]["unique_graphs"]
    assert len(expected[1]["loss/train/total"]) == 2 * BATCHES
    torch.testing.assert_close(fit(True, **options), expected, rtol=tolerance, atol=tolerance)
    assert lehr.stats()["whole_steps"] - before["whole_steps"] == whole_steps
    assert counters["stats"]["unique_graphs"] > graphs
    return [line for line in capfd.readouterr().err.splitlines() if line.startswith("lehr:")]


def mixing():
    kinds = composer.algorithms
    return {"algorithms": [kinds.LabelSmoothing(0.1), kinds.CutMix(1.0), kinds.GradientClipping("norm", 0.5)]}


def clipping():
    return {
        "algorithms": [composer.algorithms.MixUp(), composer.algorithms.GradientClipping("value", 0.05)],
        "callbacks": [composer.callbacks.NaNMonitor()],
    }


@pytest.mark.parametrize(
    "options",
    [{"extras": mixing, "device_train_microbatch_size": 5}, {"extras": clipping, "optimizer": "DecoupledSGDW"}],
)
def test_every_step_is_whole(options, capfd):
    assert not compare(2 * BATCHES, capfd, **options)


@pytest.mark.parametrize(
    ("extras", "cause"),
    [
        (lambda: {"callbacks": [composer.callbacks.OptimizerMonitor()]}, "OptimizerMonitor.batch_end reads gradients"),
        (lambda: {"algorithms": [composer.algorithms.CutMix(interpolate_loss=True)]}, "CutMix runs at before_backward"),
    ],
)
def test_what_runs_within_the_step_is_honoured(extras, cause, capfd):
    (line,) = compare(0, capfd, extras=extras)
    assert cause in line


def test_a_checkpoint_moves_both_ways(tmp_path):
    def saving(name):
        return {"save_folder": str(tmp_path / name), "save_interval": "1ep", "max_duration": "3ep"}

    expected = fit(False, **saving("stock"))[0]
    assert_close(fit(True, load_path=str(tmp_path / "stock/ep1-ba3-rank0.pt"), **saving("lehr"))[0], expected)
    assert_close(fit(False, load_path=str(tmp_path / "lehr/ep2-ba6-rank0.pt"), max_duration="3ep")[0], expected)
