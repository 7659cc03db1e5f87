#!/usr/bin/env python3
"""Generate greedily in lehr and in Transformers, and print as JSON whether the tokens agree, and how long they take.

    python generate.py LEHR [MODEL] [--tokens 100]

Transformers computes in f32, as lehr does. Each time is the median of the gaps between tokens, so loading and compiling
are left out; `lehr_command_s` is the whole command, with a warm cache of code. lehr goes on to the 500th token.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import torch
import transformers

PROMPT = "The first thousand numbers are 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12,"  # which no model ends early
LATE, NEIGHBOURS = 500, 5


class Clock:
    """A streamer for Transformers, which first puts the prompt."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _tokens: object) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        del self.times[0]


def median_gap_ms(times: list[float]) -> float:
    return round(1e3 * statistics.median(later - earlier for earlier, later in pairwise(times)), 2)


def time_stream(command: list[str]) -> list[float]:
    """lehr writes each token as it comes, so each read is one token."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, bufsize=0) as process:
        assert process.stdout
        return [time.perf_counter() for _ in iter(lambda out=process.stdout: out.read(4096), b"")]  # type: ignore[misc]


def run_lehr(lehr: str, model: str, count: int) -> tuple[list[int], float, list[float]]:
    with tempfile.TemporaryDirectory() as folder:
        recipe = Path(folder, "recipe.yaml")
        settings = {"model": {"pretrained": model}, "data": "text", "batch_size": 1, "max_duration": 1}
        recipe.write_text(json.dumps({**settings, "out": f"{folder}/run"}))
        command = [lehr, "predict", str(recipe), PROMPT, "--tokens"]
        times = time_stream([*command, str(LATE + NEIGHBOURS)])
        start = time.perf_counter()
        printed = subprocess.run([*command, str(count), "--json"], capture_output=True, check=True).stdout
        return json.loads(printed)["tokens"], time.perf_counter() - start, times


def run_transformers(name: str, count: int) -> tuple[list[int], list[float]]:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(name)
    prompt, clock = tokenizer(PROMPT, return_tensors="pt").input_ids, Clock()
    mask = torch.ones_like(prompt)
    whole = model.generate(prompt, attention_mask=mask, do_sample=False, max_new_tokens=count, streamer=clock)
    return whole[0, prompt.shape[1] :].tolist(), clock.times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("lehr")
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=100)
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    tokens, seconds, times = run_lehr(arguments.lehr, arguments.model, arguments.tokens)
    their_tokens, their_times = run_transformers(arguments.model, arguments.tokens)
    ours, theirs = median_gap_ms(times[: arguments.tokens]), median_gap_ms(their_times)
    result = {
        "model": arguments.model,
        "threads": torch.get_num_threads(),
        "same_tokens": tokens == their_tokens,
        "lehr_ms": ours,
        "transformers_ms": theirs,
        "speedup": round(theirs / ours, 2),
        "10th_ms": median_gap_ms(times[10 - NEIGHBOURS : 10 + NEIGHBOURS]),
        "500th_ms": median_gap_ms(times[-2 * NEIGHBOURS :]),
        "lehr_command_s": round(seconds, 2),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
