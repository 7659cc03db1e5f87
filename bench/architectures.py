#!/usr/bin/env python3
"""Check published architectures, at tiny sizes, against eager PyTorch: through the backend and through TrainStep.

Each makes one update by each route, with dropout off. A route is "whole" if it gives eager's loss, gradients and
buffers with no graph break and no op left to PyTorch, and "partly" if it gives them with some. It needs transformers,
timm and torchvision. Exit status: 1 if any result is wrong.
"""

import argparse
import contextlib
import copy
import functools
import io
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import timm
import torch
import torchvision
import transformers
from torch import nn

import lehr
from lehr._backend import compile_graph
from lehr._context import Context, _causes_told, shared_context
from lehr._stages import Staged


class Case(NamedTuple):
    model: nn.Module
    inputs: dict[str, torch.Tensor]  # a lone "x" is passed by position


TEXT = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
DECODER = TEXT | {"num_key_value_heads": 1, "use_cache": False, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
EXPERTS = DECODER | {"num_experts_per_tok": 2}
SEQ2SEQ = {"d_model": 16, "use_cache": False} | {
    f"{side}_{key}": value
    for side in ("encoder", "decoder")
    for key, value in {"layers": 1, "attention_heads": 2, "ffn_dim": 24}.items()
}
VISION = {key: value for key, value in TEXT.items() if key != "vocab_size"} | {"image_size": 16, "patch_size": 8}
AUDIO = TEXT | {"conv_dim": (8, 8), "conv_stride": (5, 2), "conv_kernel": (10, 3), "mask_time_prob": 0.0}
AUDIO |= {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2, "layerdrop": 0.0}
SPECIAL_TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}


def tokens(*names: str) -> dict[str, torch.Tensor]:
    return {name: torch.randint(3, 50, (2, 8)) for name in ("input_ids", *names)}


def pixels(name: str = "pixel_values", side: int = 16) -> dict[str, torch.Tensor]:
    return {name: torch.randn(2, 3, side, side)}


def published(name: str, inputs: Callable[[], dict[str, torch.Tensor]], **settings: Any) -> Callable[[], Case]:
    def make() -> Case:
        kind = getattr(transformers, name)
        return Case(kind(kind.config_class(**settings)), inputs())

    return make


def of_images(make: Callable[[], nn.Module], side: int = 32) -> Callable[[], Case]:
    return lambda: Case(make(), pixels("x", side))


def from_timm(name: str, side: int = 32, **settings: Any) -> Callable[[], Case]:
    return of_images(lambda: timm.create_model(name, num_classes=5, **settings), side)


def mobilenet() -> nn.Module:
    block = torchvision.models.mobilenetv3.InvertedResidualConfig
    blocks = [block(8, 3, 16, 8, True, "RE", 2, 1, 1.0), block(8, 5, 16, 8, True, "HS", 1, 1, 1.0)]
    return torchvision.models.MobileNetV3(blocks, 16, num_classes=5)


def deeplab() -> nn.Module:
    stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.ReLU())
    backbone = torchvision.models._utils.IntermediateLayerGetter(stem, {"1": "out"})
    head = torchvision.models.segmentation.deeplabv3.ASPP(8, [2, 4], 8)
    return torchvision.models.segmentation.DeepLabV3(backbone, head)


def video_resnet() -> Case:
    parts = torchvision.models.video.resnet
    return Case(
        nn.Sequential(parts.BasicStem(), parts.BasicBlock(64, 64, parts.Conv2Plus1D)), {"x": torch.randn(2, 3, 2, 8, 8)}
    )


labelled = functools.partial(tokens, "labels")
ARCHITECTURES: dict[str, Callable[[], Case]] = {
    # Language models
    "gpt2": published("GPT2LMHeadModel", labelled, vocab_size=50, n_embd=16, n_layer=1, n_head=2, use_cache=False),
    "llama": published("LlamaForCausalLM", labelled, **DECODER),
    "qwen3": published("Qwen3ForCausalLM", labelled, **DECODER, head_dim=8),
    "gemma2": published("Gemma2ForCausalLM", labelled, **DECODER, head_dim=8, sliding_window=4),
    "phi3": published("Phi3ForCausalLM", labelled, **DECODER),
    "gpt_neox": published("GPTNeoXForCausalLM", labelled, **TEXT, use_cache=False),
    "bloom": published(
        "BloomForCausalLM", labelled, vocab_size=50, hidden_size=16, n_layer=1, n_head=2, use_cache=False
    ),
    "bert": published("BertForMaskedLM", labelled, **TEXT),
    "roberta": published("RobertaForMaskedLM", labelled, **TEXT),
    "deberta_v2": published("DebertaV2ForMaskedLM", labelled, **TEXT, relative_attention=True, pos_att_type=["c2p"]),
    "fnet": published(
        "FNetForMaskedLM", labelled, vocab_size=50, hidden_size=16, intermediate_size=24, num_hidden_layers=1
    ),
    "t5": published(
        "T5ForConditionalGeneration",
        labelled,
        vocab_size=50,
        d_model=16,
        d_kv=8,
        d_ff=24,
        num_layers=1,
        num_heads=2,
        use_cache=False,
        decoder_start_token_id=0,
    ),
    # Mixtures of experts, and state-space models
    "mixtral": published("MixtralForCausalLM", labelled, **EXPERTS, num_local_experts=4, output_router_logits=True),
    "qwen3_moe": published("Qwen3MoeForCausalLM", labelled, **EXPERTS, num_experts=4, moe_intermediate_size=8),
    "olmoe": published("OlmoeForCausalLM", labelled, **EXPERTS, num_experts=4),
    "gpt_oss": published("GptOssForCausalLM", labelled, **EXPERTS, num_local_experts=4, head_dim=8),
    "mamba": published(
        "MambaForCausalLM", labelled, vocab_size=50, hidden_size=16, state_size=4, num_hidden_layers=1, use_cache=False
    ),
    "mamba2": published(
        "Mamba2ForCausalLM",
        labelled,
        vocab_size=50,
        hidden_size=16,
        state_size=4,
        num_hidden_layers=1,
        num_heads=4,
        head_dim=8,
        n_groups=1,
        chunk_size=4,
        use_cache=False,
    ),
    # Audio
    "wav2vec2": published("Wav2Vec2ForCTC", lambda: {"input_values": torch.randn(2, 100)}, **AUDIO),
    "whisper": published(
        "WhisperForConditionalGeneration",
        lambda: {"input_features": torch.randn(2, 8, 16), "labels": tokens()["input_ids"]},
        **SEQ2SEQ,
        **SPECIAL_TOKENS,
        vocab_size=50,
        num_mel_bins=8,
        max_source_positions=8,
    ),
    "ast": published(
        "ASTForAudioClassification",
        lambda: {"input_values": torch.randn(2, 26, 16)},
        **TEXT,
        max_length=26,
        num_mel_bins=16,
    ),
    # Detection and segmentation
    "yolos": published("YolosForObjectDetection", pixels, **VISION | {"image_size": (16, 16)}, num_detection_tokens=3),
    "detr": published(
        "DetrForObjectDetection",
        pixels,
        **SEQ2SEQ,
        num_queries=3,
        backbone_config={
            "model_type": "resnet",
            "embedding_size": 8,
            "hidden_sizes": [8],
            "depths": [1],
            "layer_type": "basic",
            "out_features": ["stage1"],
        },
    ),
    "segformer": published(
        "SegformerForSemanticSegmentation",
        pixels,
        num_encoder_blocks=1,
        depths=[1],
        sr_ratios=[2],
        hidden_sizes=[8],
        num_attention_heads=[2],
        decoder_hidden_size=8,
        drop_path_rate=0.0,
    ),
    "deeplabv3": of_images(deeplab, 16),
    # Images and video
    "vit": published("ViTForImageClassification", pixels, **VISION),
    "dinov2": published("Dinov2ForImageClassification", pixels, **VISION),
    "clip": published(
        "CLIPModel", lambda: tokens() | pixels(), text_config=TEXT, vision_config=VISION, projection_dim=8
    ),
    "timm_vit": from_timm("vit_tiny_patch16_224", img_size=32, embed_dim=12, depth=1),
    "timm_swin": from_timm(
        "swin_tiny_patch4_window7_224",
        img_size=32,
        embed_dim=8,
        depths=(2,),
        num_heads=(2,),
        window_size=4,
        drop_path_rate=0.0,
    ),
    "timm_convnext": from_timm("convnextv2_atto", depths=(1, 0, 0, 0), dims=(8, 8, 8, 8)),
    "timm_mixer": of_images(lambda: timm.models.MlpMixer(5, 32, num_blocks=1, embed_dim=8)),
    "timm_eva": of_images(
        lambda: timm.models.Eva(
            32, num_classes=5, embed_dim=16, depth=1, num_heads=2, use_rot_pos_emb=True, swiglu_mlp=True
        )
    ),
    "timm_poolformer": of_images(lambda: timm.models.MetaFormer(num_classes=5, depths=(1,), dims=(8,))),
    "timm_efficientnet": from_timm("test_efficientnet", 64),
    "resnet": of_images(lambda: torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1] * 4, 5), 64),
    "mobilenet_v3": of_images(mobilenet),
    "densenet": of_images(lambda: torchvision.models.DenseNet(4, (2, 1), 8, num_classes=5)),
    "shufflenet": of_images(lambda: torchvision.models.ShuffleNetV2([1, 2, 1], [8] * 5, 5), 64),
    "r2plus1d": video_resnet,
}


def loss_of(model: nn.Module, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
    """The model's own, or else one that every element of its first result has a part in."""
    y = model(inputs["x"]) if "x" in inputs else model(**inputs)
    y = y if isinstance(y, torch.Tensor) else next(iter(y.values()))
    return (y + 0.5).square().mean() if y.dim() else y


def without_dropout(model: nn.Module) -> nn.Module:
    for module in model.modules():
        for name, value in vars(module).items():
            if isinstance(value, float) and ("drop" in name or (name == "p" and "Drop" in type(module).__name__)):
                setattr(module, name, 0.0)
    return model.train()


def new_optimizer(model: nn.Module) -> torch.optim.Optimizer:
    """Its first momentum is the gradient."""
    return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)


def outcome(loss: torch.Tensor, model: nn.Module, optimizer: torch.optim.Optimizer) -> dict[str, torch.Tensor]:
    momenta = {name: optimizer.state.get(p, {}).get("momentum_buffer") for name, p in model.named_parameters()}
    gradients = {f"the gradient of {name}": torch.zeros(()) if x is None else x for name, x in momenta.items()}
    return {"the loss": loss.detach(), **gradients, **model.state_dict()}


def update(function: Callable[..., torch.Tensor], case: Case) -> dict[str, torch.Tensor]:
    optimizer = new_optimizer(case.model)
    loss = function(*case)
    loss.backward()
    optimizer.step()
    return outcome(loss, case.model, optimizer)


def by_backend(case: Case) -> tuple[dict[str, torch.Tensor], str]:
    graphs: list[Staged] = []
    found = update(torch.compile(loss_of, backend=functools.partial(compile_graph, observe=graphs.append)), case)
    return found, "" if len(graphs) == 1 else f"{len(graphs)} graphs"


def by_train_step(case: Case) -> tuple[dict[str, torch.Tensor], str]:
    optimizer = new_optimizer(case.model)
    loss = lehr.TrainStep(case.model, optimizer, loss_of, dynamic=False)(case.inputs)
    return outcome(loss, case.model, optimizer), ""


ROUTES = {"backend": by_backend, "TrainStep": by_train_step}


def differences(found: dict[str, torch.Tensor], wanted: dict[str, torch.Tensor]) -> Iterator[str]:
    """A gradient that cancels to nothing keeps the rounding error of its terms, so the largest of all has a say."""
    floor = 1e-5 * max(x.abs().max().item() for name, x in wanted.items() if name.startswith("the gradient"))
    for name, x in wanted.items():
        error = (found[name].double() - x.double()).abs().max().item() if x.numel() else 0
        if error and not error <= 1e-3 * x.double().abs().max().item() + floor:
            yield f"{name} is off by {error:.2g}"


def judge(route: Callable[[Case], Any], case: Case, wanted: dict[str, torch.Tensor]) -> str:
    torch._dynamo.reset()
    _causes_told.clear()
    with contextlib.redirect_stderr(io.StringIO()) as said:
        try:
            found, breaks = route(copy.deepcopy(case))
        except Exception as error:
            return f"wrong ({type(error).__name__}: {' '.join(str(error).split()):.200})"
    if difference := next(differences(found, wanted), None):
        return f"wrong ({difference})"
    lines = [line.removeprefix("lehr: warning: ") for line in said.getvalue().splitlines() if line.startswith("lehr:")]
    return f"partly ({lines[0] if lines else breaks})" if lines or breaks else "whole"


def op_by_op() -> contextlib.AbstractContextManager[Any]:
    def new_context(*arguments: Any) -> Context:
        context = Context(*arguments)
        context.use_compiler(False)
        return context

    shared_context.use_compiler(False)
    return mock.patch("lehr._step.lehr_updater.Context", new_context)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all of: {' '.join(ARCHITECTURES)}")
    parser.add_argument("--quick", action="store_true", help="use lehr's op-by-op backend, which compiles no C")
    parser.add_argument("--route", choices=ROUTES, help="only this one")
    options = parser.parse_args()
    if unknown := set(options.names) - ARCHITECTURES.keys():
        parser.error(f"there is no architecture {min(unknown)}")
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    verdicts = []
    with op_by_op() if options.quick else contextlib.nullcontext():
        for name in options.names or ARCHITECTURES:
            torch.manual_seed(0)
            start, case = time.process_time(), ARCHITECTURES[name]()
            without_dropout(case.model)
            wanted = update(loss_of, copy.deepcopy(case))
            found = {key: judge(route, case, wanted) for key, route in ROUTES.items() if options.route in (None, key)}
            verdicts.append({verdict.partition(" ")[0] for verdict in found.values()})
            line = "; ".join(f"{key}: {verdict}" for key, verdict in found.items())
            print(f"{name:18} {time.process_time() - start:5.1f} s  {line}", flush=True)
    right = sum("wrong" not in kinds for kinds in verdicts)
    print(f"of {len(verdicts)}, {right} give eager's update, and {verdicts.count({'whole'})} compile whole")
    return int(right < len(verdicts))


if __name__ == "__main__":
    sys.exit(main())
