#!/usr/bin/env python3
"""Compare lehr's pretrained models with Transformers and timm.

Usage: check_pretrained.py LEHR [CASE ...]

It needs torch, timm and transformers, and fetches about 1.1 GB from the Hugging Face Hub.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
import transformers
from PIL import Image

TEXT = Path("/usr/share/common-licenses/GPL-3")
PROMPT = "This program is free"
STEPS, BATCH, LENGTH, NEW_TOKENS = 5, 2, 24, 8
LR, TOLERANCE = 5e-5, 1e-3
NO_DROPOUT = {"embd_pdrop": 0, "attn_pdrop": 0, "resid_pdrop": 0}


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


def check_variant(kind: str, dtype: torch.dtype, folder: Path, **config: Any) -> None:  # noqa: ANN401
    """A random model with what no small published one has, in shards."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(kind, vocab_size=256, **sizes, **config)
    )
    for parameter in model.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    model.to(dtype).save_pretrained(folder / "source", max_shard_size="20KB")
    check_language_model(str(folder / "source"), folder, has_tokenizer=False)


def probabilities(source: Path, image: Path, classes: int, *overrides: str) -> torch.Tensor:
    ranked = json.loads(run("predict", source, image, "--json", "--top", classes, *overrides))["classes"]
    return torch.tensor([each["probability"] for each in sorted(ranked, key=lambda each: each["class"])])


def timm_logits(source: str, image: Image.Image) -> torch.Tensor:
    model = timm.create_model(source, pretrained=True).eval()
    return model(timm.data.create_transform(**timm.data.resolve_data_config(model=model))(image)[None])[0]


def transformers_logits(source: str, image: Image.Image) -> torch.Tensor:
    inputs = transformers.AutoImageProcessor.from_pretrained(source, backend="pil")(image, return_tensors="pt")
    return transformers.AutoModelForImageClassification.from_pretrained(source)(**inputs).logits[0]


def check_classifier(source: str, last_layers: list[str], folder: Path) -> None:
    """From an image file to the probabilities, each library with its own preprocessing."""
    torch.manual_seed(0)
    pixels = torch.nn.functional.interpolate(torch.rand(8, 3, 9, 12), size=(300, 403)).mul(255).byte()
    for number, each in enumerate(pixels):
        (folder / "images" / str(number % 2)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(each.permute(1, 2, 0).numpy()).save(folder / f"images/{number % 2}/{number}.png")
    first = folder / "images/0/0.png"
    out = train(
        folder,
        model={"pretrained": source, "freeze": "*", "unfreeze": last_layers},
        data={"name": "images", "path": str(folder / "images")},
        optimizer={"lr": 0.001},
        batch_size=2,
        max_duration="1ba",
    )
    is_timm, is_vit, image = source.startswith("timm/"), "/vit-" in source, Image.open(first)
    with torch.no_grad():
        published = timm_logits(f"hf-hub:{source}", image) if is_timm else transformers_logits(source, image)
        trained = transformers_logits(str(out), image) if is_vit else timm_logits(f"local-dir:{out}", image)
    as_published = ("model.num_classes=1000", "model.match_classes=position", f"out={folder}/none")
    got = probabilities(folder / "recipe.yaml", first, 1000, *as_published)
    require_close(got.log(), published.log_softmax(0), "the published model's log-probabilities")
    if is_timm or is_vit:  # timm's config cannot state that Transformers rounds a central crop the other way
        require_close(
            probabilities(out, first, 2).log(), trained.log_softmax(0), "with a new head, those of the result"
        )


LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 128}
CASES: dict[str, Callable[[Path], None]] = {
    "distilgpt2": lambda folder: check_language_model("distilbert/distilgpt2", folder, True, **NO_DROPOUT),
    "smollm2": partial(check_language_model, "HuggingFaceTB/SmolLM2-135M-Instruct"),
    "llama3-rope": partial(
        check_variant, "llama", torch.bfloat16, num_key_value_heads=2, rope_parameters={"rope_type": "llama3", **LLAMA3}
    ),
    "biases": partial(
        check_variant,
        "llama",
        torch.float16,
        attention_bias=True,
        mlp_bias=True,
        head_dim=6,
        pad_token_id=ord(" "),
        rope_parameters={"rope_type": "linear", "factor": 2.0},
    ),
    "qwen2": partial(check_variant, "qwen2", torch.bfloat16, num_key_value_heads=2, tie_word_embeddings=True),
    "qwen3": partial(check_variant, "qwen3", torch.bfloat16, num_key_value_heads=2, head_dim=12),
    "resnet18": partial(check_classifier, "timm/resnet18.a1_in1k", ["layer4", "fc"]),
    "resnet50": partial(check_classifier, "microsoft/resnet-50", ["layer4", "fc"]),
    "vit": partial(check_classifier, "google/vit-base-patch16-224", ["vit.encoder.layer.11", "classifier"]),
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
