"""Well-known models at tiny sizes give eager's loss and gradients, and no op falls back."""

import pytest
import torch
import torch.nn.functional as F
import torchvision
from compiling import Compiled, fresh_start  # noqa: F401
from torch import nn

timm, hf = pytest.importorskip("timm"), pytest.importorskip("transformers")

VOCABULARY, CLASSES = 37, 5
ENCODER = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 24}


class LanguageLoss(nn.Module):
    def __init__(self, model, **options):
        super().__init__()
        self.model, self.options = model, options

    def forward(self, tokens, mask):
        return self.model(input_ids=tokens, attention_mask=mask, labels=tokens, **self.options).loss

    @staticmethod
    def batch():
        return torch.randint(VOCABULARY, (2, 7)), torch.tensor([[1] * 7, [1] * 5 + [0] * 2])


class ImageLoss(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, images, labels):
        logits = self.model(images)
        return F.cross_entropy(getattr(logits, "logits", logits), labels)

    @staticmethod
    def batch():
        return torch.randn(4, 3, 48, 48), torch.randint(CLASSES, (4,))


def gpt2(p):
    drops = {"resid_pdrop": p, "embd_pdrop": p, "attn_pdrop": p}
    tokens = {"vocab_size": VOCABULARY, "bos_token_id": 0, "eos_token_id": 0}
    config = hf.GPT2Config(n_embd=16, n_layer=1, n_head=2, n_positions=16, **tokens, **drops)
    return LanguageLoss(hf.GPT2LMHeadModel(config), use_cache=False)


def bert(p):
    config = hf.BertConfig(vocab_size=VOCABULARY, hidden_dropout_prob=p, attention_probs_dropout_prob=p, **ENCODER)
    return LanguageLoss(hf.BertForMaskedLM(config))


def t5(p):
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1, "num_heads": 2}
    config = hf.T5Config(vocab_size=VOCABULARY, dropout_rate=p, decoder_start_token_id=0, **sizes)
    return LanguageLoss(hf.T5ForConditionalGeneration(config), use_cache=False)


def vit(p):
    config = hf.ViTConfig(image_size=48, patch_size=16, num_labels=CLASSES, hidden_dropout_prob=p, **ENCODER)
    return ImageLoss(hf.ViTForImageClassification(config))


def resnet50(_):
    """Its stem and its kinds of block, with one block to a stage."""
    blocks = timm.models.resnet.Bottleneck
    return ImageLoss(timm.models.ResNet(blocks, (1, 1, 1, 1), CLASSES, channels=(64, 16, 16, 16), zero_init_last=False))


def mobilenet_v3(p):
    models = torchvision.models.mobilenetv3
    blocks, _ = models._mobilenet_v3_conf("mobilenet_v3_small")
    return ImageLoss(models.MobileNetV3(blocks[:5], 32, CLASSES, dropout=p))


def convnext(p):
    models = torchvision.models.convnext
    stages = [models.CNBlockConfig(8, 16, 1), models.CNBlockConfig(16, None, 1)]
    return ImageLoss(models.ConvNeXt(stages, stochastic_depth_prob=p, layer_scale=0.5, num_classes=CLASSES))


@pytest.mark.parametrize("make", [gpt2, bert, t5, vit, resnet50, mobilenet_v3, convnext])
def test_eagers_loss_and_gradients(make):
    model = make(0.0).train()
    Compiled(model).check(*model.batch())


@pytest.mark.parametrize("make", [gpt2, convnext])
def test_a_seed_repeats_a_run_and_each_call_draws_anew(make):
    model = make(0.5).train()
    compiled, batch = Compiled(model), model.batch()

    def run(seed):
        torch.manual_seed(seed)
        losses = [compiled(*batch) for _ in range(4)]
        return [loss.item() for loss in losses], torch.autograd.grad(sum(losses), list(model.parameters()))

    (losses, gradients), again = run(1), run(1)
    torch.testing.assert_close((losses, gradients), again, rtol=0, atol=0)
    assert len(set(losses)) > 1
    assert run(2)[0] != losses
    assert not compiled.fallback_ops
