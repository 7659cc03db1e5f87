"""Transformers' Trainer and Accelerate take the backend by its name."""

import copy
import importlib
import sys

import pytest
import torch
from compiling import assert_close, fresh_start  # noqa: F401

import lehr
from lehr import _accelerate

pytest.importorskip("accelerate")
hf = pytest.importorskip("transformers")


def test_trainer(tmp_path):
    def trained(model, **options):
        options |= {"report_to": [], "save_strategy": "no", "disable_tqdm": True, "optim": "sgd", "learning_rate": 0.1}
        hf.Trainer(
            model, hf.TrainingArguments(tmp_path, use_cpu=True, max_steps=2, **options), train_dataset=data
        ).train()
        return model.state_dict()

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=11, **sizes))
    data = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(11, (4, 5))]
    expected, before = trained(copy.deepcopy(model)), lehr.stats()
    assert_close(trained(model, torch_compile_backend="lehr"), expected)
    assert lehr.stats()["graphs"] > before["graphs"] and lehr.stats()["fallback_ops"] == before["fallback_ops"]


@pytest.mark.parametrize("imports_lehr_first", [False, True])
def test_either_order_of_imports(imports_lehr_first, monkeypatch):
    name = "accelerate.utils.dataclasses"
    monkeypatch.setattr(sys.modules["accelerate.utils"], "dataclasses", sys.modules[name])
    monkeypatch.delitem(sys.modules, name)
    finders = list(sys.meta_path)
    for call in (_accelerate.register, lambda: importlib.import_module(name))[:: 1 if imports_lehr_first else -1]:
        call()
    assert sys.modules[name].TorchDynamoPlugin(backend="lehr").to_kwargs() == {"backend": "lehr"}
    assert sys.meta_path == finders
