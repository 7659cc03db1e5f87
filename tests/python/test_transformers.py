"""lehr.transformers.Trainer gives what Transformers' own gives."""

import pytest
import torch
from compiling import assert_close, fresh_start  # noqa: F401
from launching import TORCHRUN, launch
from torch._dynamo.utils import counters

import lehr

pytest.importorskip("accelerate")
hf = pytest.importorskip("transformers")


def language_model():
    no_dropout = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)
    ids = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), 0)
    return hf.GPT2Config(vocab_size=11, n_positions=8, n_embd=8, n_layer=1, n_head=2, **no_dropout, **ids)


def train(folder, with_lehr, classifies=False, callbacks=None, resume=None, **options):
    """Gives the weights and what was logged."""
    torch.manual_seed(0)
    model = (hf.GPT2ForSequenceClassification if classifies else hf.GPT2LMHeadModel)(language_model())
    data = [
        {"input_ids": x, "labels": x[0] % 2 if classifies else x.masked_fill(x == 3, -100)}
        for x in torch.randint(1, 11, (20, 6))
    ]
    defaults = {"report_to": [], "save_strategy": "no", "disable_tqdm": True, "use_cpu": True, "logging_steps": 1}
    defaults |= {"num_train_epochs": 1, "per_device_train_batch_size": 4, "learning_rate": 0.01, "adam_epsilon": 1e-4}
    arguments = hf.TrainingArguments(folder, weight_decay=0.1, **defaults | options)
    kind = lehr.transformers.Trainer if with_lehr else hf.Trainer
    trainer = kind(model, arguments, train_dataset=data, callbacks=callbacks)
    trainer.train(resume_from_checkpoint=resume)
    logged = [[row[key] for key in ("loss", "grad_norm", "learning_rate")] for row in trainer.state.log_history[:-1]]
    return model.state_dict(), logged


def compare(folder, whole_steps, tolerance=1e-4, **options):
    expected, before = train(folder, False, **options), lehr.stats()
    graphs = counters["stats"]["unique_graphs"]
    torch.testing.assert_close(train(folder, True, **options), expected, rtol=tolerance, atol=tolerance)
    assert lehr.stats()["whole_steps"] - before["whole_steps"] == whole_steps
    assert counters["stats"]["unique_graphs"] > graphs


def warnings(capfd):
    return [line for line in capfd.readouterr().err.splitlines() if line.startswith("lehr:")]


@pytest.mark.parametrize(
    ("options", "updates"),
    [
        ({"gradient_accumulation_steps": 2, "max_grad_norm": 0.5}, 3),
        ({"gradient_accumulation_steps": 2, "max_grad_norm": 0, "classifies": True}, 3),
        ({"bf16": True, "tolerance": 0.03}, 5),
    ],
)
def test_every_step_is_whole(options, updates, tmp_path, capfd):
    compare(tmp_path, updates, **options)
    assert not warnings(capfd)


class Halver(hf.TrainerCallback):
    def on_pre_optimizer_step(self, *_, model, **__):
        model.transformer.wpe.weight.grad.div_(2)


def test_a_callback_that_needs_gradients_is_honoured(tmp_path, capfd):
    compare(tmp_path, 0, callbacks=[Halver])
    (line,) = warnings(capfd)
    assert "Halver.on_pre_optimizer_step" in line


def test_another_compiler_is_refused(tmp_path):
    with pytest.raises(ValueError, match="leave torch_compile out"):
        train(tmp_path, True, torch_compile_backend="eager")


def test_a_checkpoint_moves_both_ways(tmp_path):
    expected = train(tmp_path / "stock", False, save_strategy="steps", save_steps=2)[0]
    assert_close(
        train(tmp_path / "lehr", True, resume=tmp_path / "stock/checkpoint-2", save_strategy="steps", save_steps=2)[0],
        expected,
    )
    assert_close(train(tmp_path / "again", False, resume=tmp_path / "lehr/checkpoint-4")[0], expected)


def test_two_ranks(tmp_path):
    assert "lehr: warning" not in launch(__file__, tmp_path, launcher=TORCHRUN)[1]


if __name__ == "__main__":
    import sys

    compare(sys.argv[1], 2, gradient_accumulation_steps=2, max_grad_norm=0.5, ddp_backend="gloo")
    assert torch.distributed.get_world_size() == 2
