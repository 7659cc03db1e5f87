#!/usr/bin/env python3
"""Compare lehr's pretrained models with Transformers and torchvision.

Usage: check_pretrained.py LEHR [CASE ...]

It needs torch, torchvision and transformers, and fetches about 800 MB from the Hugging Face Hub.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torchvision
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

TEXT = Path("/usr/share/common-licenses/GPL-3")
PROMPT = "This program is free"
STEPS, BATCH, LENGTH, NEW_TOKENS = 5, 2, 24, 8
LR, TOLERANCE = 5e-5, 1e-3
NO_DROPOUT = {"embd_pdrop": 0, "attn_pdrop": 0, "resid_pdrop": 0}
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def require(holds: bool, what: str) -> None:
    print(f"  {'ok  ' if holds else 'FAIL'} {what}", flush=True)
    if not holds:
        sys.exit(1)


def require_close(got: torch.Tensor, want: torch.Tensor, what: str) -> None:
    distance = (got - want).abs().max().item()
    require(got.shape == want.shape and distance <= TOLERANCE, f"{what} differ by at most {distance:.1e}")


def run(*words: object) -> str:
    result = subprocess.run([sys.argv[1], *map(str, words)], capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(result.stderr)
    return result.stdout


def train(folder: Path, **recipe: object) -> Path:
    (folder / "recipe.yaml").write_text(json.dumps({"out": str(folder / "run"), "save_interval": 0, **recipe}))
    run("train", folder / "recipe.yaml")
    return folder / "run"


def load_language_model(source: str | Path, **config: float) -> torch.nn.Module:
    model, info = transformers.AutoModelForCausalLM.from_pretrained(
        source, dtype=torch.float32, output_loading_info=True, **config
    )
    require(not info["missing_keys"] and not info["mismatched_keys"], f"Transformers loads {Path(source).name}")
    return model


def train_reference(model: torch.nn.Module, tokens: list[int]) -> torch.Tensor:
    batches = torch.tensor(tokens).unfold(0, LENGTH + 1, LENGTH).split(BATCH)
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=LR)
    losses = []
    for batch in batches[:STEPS]:
        # PyTorch's float32 softmax over a whole vocabulary is itself 1e-3 from the float64 run by the third step.
        logits = model(batch[:, :-1]).logits.double()
        losses.append(torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten()))
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
    return torch.stack(losses).detach()


def check_language_model(source: str, folder: Path, has_tokenizer: bool = True, **config: float) -> None:
    out = train(
        folder,
        model={"pretrained": source, **config},
        data={"name": "text", "path": str(TEXT), "max_length": LENGTH, "pack": True, "eval_fraction": 0},
        optimizer={"name": "adamw", "lr": LR},
        batch_size=BATCH,
        max_duration=f"{STEPS}ba",
    )
    losses = [json.loads(line)["loss/train"] for line in (out / "metrics.jsonl").read_text().splitlines()]
    tokenizer = transformers.AutoTokenizer.from_pretrained(out) if has_tokenizer else None

    def encode(text: str) -> list[int]:
        return tokenizer(text).input_ids if tokenizer else list(text.encode())

    reference = load_language_model(source, **config)
    require_close(torch.tensor(losses), train_reference(reference, encode(TEXT.read_text())), f"the losses {losses}")

    result, prompt = load_language_model(out), torch.tensor([encode(PROMPT)])
    with torch.no_grad():
        got, want = (model.eval()(prompt).logits.softmax(-1) for model in (result, reference))
    require_close(got, want, "the trained models' probabilities")
    whole = result.generate(prompt, attention_mask=torch.ones_like(prompt), do_sample=False, max_new_tokens=NEW_TOKENS)
    generated = whole[0, prompt.shape[1] :].tolist()
    continuation = json.loads(run("predict", out, PROMPT, "--json", "--tokens", NEW_TOKENS))
    ends = generated[-1] == result.config.eos_token_id
    require(continuation["tokens"] == generated[: -1 if ends else None], f"both go on with {continuation['text']!r}")


def check_variant(dtype: torch.dtype, folder: Path, **config: Any) -> None:  # noqa: ANN401
    """A random Llama with what no small published one has, in shards."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=256, **sizes, **config))
    for parameter in model.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    model.to(dtype).save_pretrained(folder / "source", max_shard_size="20KB")
    check_language_model(str(folder / "source"), folder, has_tokenizer=False)


def torchvision_resnet(name: str, weights: str | Path, classes: int) -> torch.nn.Module:
    model = torchvision.models.get_model(name, num_classes=classes)
    model.load_state_dict(load_file(weights))
    return model.eval()


def probabilities(source: Path, image: Path, classes: int, *overrides: str) -> torch.Tensor:
    ranked = json.loads(run("predict", source, image, "--json", "--top", classes, *overrides))["classes"]
    return torch.tensor([each["probability"] for each in sorted(ranked, key=lambda each: each["class"])])


def check_resnet(source: str, name: str, folder: Path) -> None:
    torch.manual_seed(0)
    pixels = torch.nn.functional.interpolate(torch.rand(8, 3, 4, 4), size=64, mode="bilinear").mul(255).byte()
    for number, image in enumerate(pixels):
        (folder / "images" / str(number % 2)).mkdir(parents=True, exist_ok=True)
        torchvision.transforms.functional.to_pil_image(image).save(folder / f"images/{number % 2}/{number}.png")
    first = folder / "images/0/0.png"
    inputs = torchvision.transforms.functional.normalize(pixels[:1] / 255, MEAN, STD)
    out = train(
        folder,
        model={"pretrained": source, "freeze": "*", "unfreeze": ["layer4", "fc"]},
        data={"name": "images", "path": str(folder / "images"), "mean": MEAN, "std": STD},
        optimizer={"lr": 0.001},
        batch_size=4,
        max_duration="1ep",
    )
    with torch.no_grad():
        if source.startswith("timm/"):
            published = torchvision_resnet(name, hf_hub_download(source, "model.safetensors"), 1000)(inputs)
        else:
            published = transformers.AutoModelForImageClassification.from_pretrained(source)(inputs).logits
        trained = torchvision_resnet(name, out / "model.safetensors", 2)(inputs)
    got = probabilities(folder / "recipe.yaml", first, 1000, "model.num_classes=1000", f"out={folder}/none")
    require_close(got.log(), published[0].log_softmax(0), "the published model's log-probabilities")
    require_close(probabilities(out, first, 2).log(), trained[0].log_softmax(0), "with a new head, torchvision's")


LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 128}
CASES: dict[str, Callable[[Path], None]] = {
    "distilgpt2": lambda folder: check_language_model("distilbert/distilgpt2", folder, True, **NO_DROPOUT),
    "smollm2": partial(check_language_model, "HuggingFaceTB/SmolLM2-135M-Instruct"),
    "llama3-rope": partial(
        check_variant, torch.bfloat16, num_key_value_heads=2, rope_parameters={"rope_type": "llama3", **LLAMA3}
    ),
    "biases": partial(
        check_variant,
        torch.float16,
        attention_bias=True,
        mlp_bias=True,
        head_dim=6,
        pad_token_id=ord(" "),
        rope_parameters={"rope_type": "linear", "factor": 2.0},
    ),
    "resnet18": partial(check_resnet, "timm/resnet18.a1_in1k", "resnet18"),
    "resnet50": partial(check_resnet, "microsoft/resnet-50", "resnet50"),
}


def main() -> None:
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(CASES):
        sys.exit(f"{__doc__}\nThe cases are {', '.join(CASES)}.")
    transformers.logging.disable_progress_bar()
    for name in sys.argv[2:] or CASES:
        print(name, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            CASES[name](Path(folder))


if __name__ == "__main__":
    main()
