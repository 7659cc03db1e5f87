#!/usr/bin/env python3
"""Tune recipes/chat.yaml for a few steps in lehr and in PEFT, from the same adapter, and print a comparison as JSON.

    python chat.py LEHR [--steps 6] [--precision bf16]
    python chat.py LEHR --write conversations.jsonl

The 200 conversations are made from patterns that a language model wrote, so they are model-labelled. All of them are
compared with apply_chat_template, token by token. Each time is the median step, without the first. Each memory is the
peak of the whole process. With bf16, PEFT has its base in bf16 and runs under autocast.
"""

from __future__ import annotations

import argparse
import ctypes
import json
import os
import random
import resource
import statistics
import struct
import subprocess
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from typing import Any

RECIPE = Path(__file__).resolve().parent.parent / "recipes/chat.yaml"
MODEL, BATCH, LR, IGNORED = "HuggingFaceTB/SmolLM2-135M-Instruct", 4, 1e-3, -100
CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Egypt": "Cairo", "Peru": "Lima", "Kenya": "Nairobi", "Cuba": "Havana"}
COLOURS = {"grass": "green", "snow": "white", "coal": "black", "a lemon": "yellow", "blood": "red", "the sky": "blue"}
Messages = list[dict[str, str]]
Sample = tuple[list[int], list[int]]  # the inputs and the targets


def exchange(draw: random.Random) -> Messages:
    (country, capital), (thing, colour) = draw.choice([*CAPITALS.items()]), draw.choice([*COLOURS.items()])
    a, b = draw.randrange(10), draw.randrange(10)
    question, answer = draw.choice(
        [
            (f"What is the capital of {country}?", f"the capital of {country} be {capital}"),
            (f"What colour is {thing}?", f"{thing} be {colour}"),
            (f"What is {a} plus {b}?", f"{a} plus {b} be {a + b}"),
            (f"What comes after {a}{b}?", f"that be {10 * a + b + 1}"),
        ]
    )
    return [{"role": "user", "content": question}, {"role": "assistant", "content": f"Arr, {answer}, matey!"}]


def write_conversations(path: Path) -> list[Messages]:
    """A fifth have two exchanges, and a tenth a system message."""
    draw, system = random.Random(0), [{"role": "system", "content": "Be brief."}]
    made = [system * (i % 10 == 3) + exchange(draw) + (exchange(draw) if i % 5 == 1 else []) for i in range(200)]
    path.write_text("".join(json.dumps({"messages": messages}) + "\n" for messages in made))
    return made


def run_lehr(lehr: str, data: Path, out: Path, *settings: str) -> dict[str, Any]:
    plain = ["data.shuffle=false", "data.eval_fraction=0", "scheduler=false", "algorithms=[]", "save_interval=0"]
    command = [lehr, "train", str(RECIPE), f"data.path={data}", f"out={out}", f"batch_size={BATCH}", *plain, *settings]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status != 0:
        raise SystemExit("lehr failed")
    losses = [json.loads(line)["loss/train"] for line in (out / "metrics.jsonl").read_text().splitlines()]
    return {"losses": losses, "times": event_times(out)[-len(losses) :], "peak_mb": usage.ru_maxrss // 1024}


def event_times(out: Path) -> list[float]:
    """A TensorBoard record is a length, a checksum, an event that starts with its time, and a checksum."""
    (file,) = (out / "tensorboard").iterdir()
    events, times = file.read_bytes(), []
    while events:
        length, seconds = struct.unpack_from("<Q5xd", events)
        times.append(seconds)
        events = events[length + 16 :]
    return times


class Batch(ctypes.Structure):
    _fields_ = (("inputs", ctypes.c_void_p), ("targets", ctypes.c_void_p), ("rest", ctypes.c_int64 * 3))


class Dataset(ctypes.Structure):
    """The start of lehr_dataset."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("counts", ctypes.c_int64 * 2),
        ("dtypes", ctypes.c_int * 2),
        ("load", ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, Batch)),
        ("prepare", ctypes.c_void_p),
        ("user", ctypes.c_void_p),
    )


def samples_in_lehr(lehr: str, run: Path, data: Path) -> list[Sample]:
    library = ctypes.CDLL(str(Path(lehr).resolve().with_name("liblehr_train.so")))

    def call(name: str, *arguments: int | bytes) -> int:
        function = library[f"lehr_{name}"]
        function.restype = ctypes.c_ssize_t
        return function(*(each if isinstance(each, bytes) else ctypes.c_ssize_t(each) for each in arguments))

    def elements(tensor: int) -> list[int]:
        return list((ctypes.c_int64 * call("tensor_count", tensor)).from_address(call("tensor_data", tensor)))

    context = call("context_create")
    template = call("read_chat_template", context, call("read_tokenizer", context, bytes(run)), 0)
    dataset = Dataset.from_address(call("chat_dataset", context, bytes(data), template, 0))
    batch, samples = Batch(*(call("tensor_create", context, dataset.dtypes[0], 0, 0) for _ in range(2))), []
    for index in range(dataset.counts[0]):
        dataset.load(dataset.user, ctypes.byref(ctypes.c_int64(index)), 1, batch)
        samples.append((elements(batch.inputs), elements(batch.targets)))
    return samples


def samples_in_transformers(conversations: list[Messages]) -> list[Sample]:
    """An answer runs from the end of its prompt to its end token, which a line feed follows."""
    import transformers

    tokenizer, samples = transformers.PreTrainedTokenizerFast.from_pretrained(MODEL), []

    def encode(messages: Messages, to_answer: bool = False) -> list[int]:
        return tokenizer.apply_chat_template(messages, add_generation_prompt=to_answer, return_dict=False)

    for messages in conversations:
        tokens = encode(messages)
        labels = [IGNORED] * len(tokens)
        for turn in (i for i, message in enumerate(messages) if message["role"] == "assistant"):
            answer = slice(len(encode(messages[:turn], to_answer=True)), len(encode(messages[: turn + 1])) - 1)
            labels[answer] = tokens[answer]
        samples.append((tokens[:-1], labels[1:]))
    return samples


def run_peft(adapter: Path, samples: list[Sample], steps: int, in_bf16: bool) -> dict[str, Any]:
    import peft
    import torch
    import transformers
    from torch.nn.utils.rnn import pad_sequence

    base = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16 if in_bf16 else torch.float32)
    model = peft.PeftModel.from_pretrained(base, adapter, is_trainable=True).train()
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], LR, weight_decay=0, fused=True)
    losses, times = [], []
    for first in range(0, steps * BATCH, BATCH):
        inputs, targets = (
            pad_sequence([torch.tensor(sample[side]) for sample in samples[first : first + BATCH]], True, padding)
            for side, padding in enumerate((0, IGNORED))
        )
        with torch.autocast("cpu", enabled=in_bf16):
            loss = torch.nn.functional.cross_entropy(
                model(inputs, use_cache=False).logits.flatten(0, 1), targets.flatten()
            )
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        times.append(time.time())
    return {"losses": losses, "times": times, "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024}


def compare(lehr: str, folder: Path, steps: int, precision: str) -> dict[str, object]:
    """lehr runs before PyTorch is imported, as a child process starts with its parent's peak of memory."""
    data, start = folder / "conversations.jsonl", folder / "start"
    conversations = write_conversations(data)
    run_lehr(lehr, data, start, f"precision={precision}", "max_duration=1ba", "optimizer.lr=0")
    ours = run_lehr(
        lehr, data, folder / "run", f"precision={precision}", f"max_duration={steps}ba", f"optimizer.lr={LR}"
    )
    samples = samples_in_transformers(conversations)
    theirs = run_peft(start / "adapter", samples, steps, precision == "bf16")
    seconds = [statistics.median(b - a for a, b in pairwise(each["times"])) for each in (ours, theirs)]
    return {
        "same_tokens_and_targets": samples_in_lehr(lehr, start, data) == samples,
        "losses": [round(loss, 4) for loss in ours["losses"]],
        "largest_difference": max(abs(a - b) for a, b in zip(ours["losses"], theirs["losses"], strict=True)),
        "step_s": {"lehr": round(seconds[0], 3), "peft": round(seconds[1], 3)},
        "speedup": round(seconds[1] / seconds[0], 2),
        "peak_mb": {"lehr": ours["peak_mb"], "peft": theirs["peak_mb"]},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("lehr")
    parser.add_argument("--steps", type=int, default=6, choices=range(2, 51), metavar="N")
    parser.add_argument("--precision", default="f32", choices=("f32", "bf16"))
    parser.add_argument("--write", type=Path, metavar="FILE", help="only write the conversations")
    arguments = parser.parse_args()
    if arguments.write:
        write_conversations(arguments.write)
        return
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(compare(arguments.lehr, Path(folder), arguments.steps, arguments.precision)))


if __name__ == "__main__":
    main()
