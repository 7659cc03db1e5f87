"""The scripts of examples/pytorch, at small sizes. Each framework is in one of the environments of `make test-all`."""

import ast
import gzip
import re
import struct
from importlib.util import find_spec
from pathlib import Path

import pytest
from launching import COMPOSER, EXAMPLES, TORCHRUN, launch, once, whole

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
BOTH_BACKENDS, SIMULATED_GPU = (Path(__file__).with_name(name) for name in ("both_backends.py", "simulated_gpu.py"))
# In bf16 a loss has about three digits.
PRECISIONS = pytest.mark.parametrize(("precision", "tolerance"), [("f32", 1e-4), ("bf16", 1e-2)])


def needs(package):
    return pytest.mark.skipif(not find_spec(package), reason=f"{package} is not in this environment")


def losses(out):
    return [float(number) for number in re.findall(r"loss (\S+)", out)]


def all_stats(out):
    return [ast.literal_eval(text) for text in re.findall(r"\{'graphs.*\}", out)]


def compare_with_eager(script, *arguments, count, tolerance=1e-4, logs="recompiles", **options):
    both, err = launch(BOTH_BACKENDS, EXAMPLES / script, *arguments, TORCH_LOGS=logs, **options)
    expected, out = both.split(str({"graphs": 0, "whole_steps": 0, "fallback_ops": []}))
    assert len(losses(out)) == count
    assert losses(out) == pytest.approx(losses(expected), rel=tolerance)
    assert "lehr: warning" not in err
    (stats,) = all_stats(out)
    assert stats["whole_steps"] == len(re.findall(r"step \d+ loss", out))
    assert not stats["fallback_ops"]
    return out, err, expected


@needs("composer")
def test_composer_resnet_is_one_dynamo_graph():
    arguments = ["--synthetic=48", "--batch-size=8", "--duration=1ep", "--lr=1e-4"]
    _, err, _ = compare_with_eager(
        "composer_resnet.py", *arguments, count=3, tolerance=1e-3, logs="dynamo", launcher=COMPOSER
    )
    assert len(re.findall(r"\[rank0\].*Step 2: calling compiler function", err)) == 1


def on_gpu(precision):
    """Composer has no autocast of its own on a CPU."""
    return {"ON_SIMULATED_GPU": "1", "UNDER_AUTOCAST": "1" if precision == "bf16" else ""}


@whole
@needs("composer")
@PRECISIONS
def test_composer_resnet_on_a_gpu(precision, tolerance):
    arguments = ["--synthetic=16", "--batch-size=8", "--duration=1ep", "--lr=1e-4"]
    compare_with_eager("composer_resnet.py", *arguments, count=2, tolerance=max(tolerance, 1e-3), **on_gpu(precision))


def write_small_mnist(folder, count=96):
    folder.mkdir(parents=True)
    for source in FASHION_MNIST.glob("*.gz"):
        header_bytes, item_bytes = (16, 28 * 28) if "images" in source.name else (8, 1)
        with gzip.open(source) as file:
            head = file.read(header_bytes + count * item_bytes)
        (folder / source.stem).write_bytes(head[:4] + struct.pack(">I", count) + head[8:])
    assert len(list(folder.iterdir())) == 4, "the example would download MNIST; install dataset-fashion-mnist"


@needs("composer")
def test_composer_mnist_evaluates(tmp_path):
    write_small_mnist(tmp_path / "MNIST" / "raw")
    out, _, expected = compare_with_eager("composer_mnist.py", f"--data={tmp_path}", "--batch-size=32", count=8)
    accuracies = re.findall(r"accuracy (\S+)", out)
    assert len(accuracies) == 2
    assert accuracies == re.findall(r"accuracy (\S+)", expected)


@whole
@needs("composer")
@PRECISIONS
def test_composer_mnist_on_a_gpu(tmp_path, precision, tolerance):
    write_small_mnist(tmp_path / "MNIST" / "raw", count=32)
    arguments = [f"--data={tmp_path}", "--batch-size=16", "--duration=1ep"]
    compare_with_eager("composer_mnist.py", *arguments, count=3, tolerance=tolerance, **on_gpu(precision))


@whole
@needs("lightning")
@PRECISIONS
def test_lightning_spatialnet_on_a_gpu(precision, tolerance):
    arguments = [f"--precision={precision}", "--samples=3", "--bins=5", "--frames=11"]
    compare_with_eager("lightning_spatialnet.py", *arguments, count=3, tolerance=tolerance, ON_SIMULATED_GPU="1")


@needs("lightning")
@pytest.mark.parametrize("devices", [1, 2])
def test_lightning_spatialnet(devices):
    arguments = [f"--devices={devices}", f"--samples={3 * devices}", "--bins=5", "--frames=11"]
    compare_with_eager("lightning_spatialnet.py", *arguments, count=3)


@needs("accelerate")
def test_transformers_gpt2(tmp_path):
    import transformers

    letters = {letter: i for i, letter in enumerate("abcdefg")}
    transformers.GPT2Tokenizer(vocab=letters, merges=[]).save_pretrained(tmp_path)
    ends = {"bos_token_id": 7, "eos_token_id": 7}
    config = transformers.GPT2Config(vocab_size=8, n_positions=8, n_embd=8, n_layer=1, n_head=2, **ends)
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)
    (tmp_path / "book.txt").write_text("cabbagefed" * 5)
    sizes = ["--length=8", "--batch-size=2", "--dropout=0"]
    compare_with_eager("transformers_gpt2.py", tmp_path / "book.txt", f"--model={tmp_path}", *sizes, count=3)


@once
def test_explain_gives_each_of_ddps_splits_a_reason():
    out, _ = launch(EXAMPLES / "explain_ddp.py", "--hidden=1024", launcher=TORCHRUN, COLUMNS="300")
    pieces, whole = out.split("As a TrainStep")
    assert re.search(r"^graphs +3$", pieces, re.MULTILINE)
    assert len(re.findall(r"\d\. DistributedDataParallel .*bucket.*explain_ddp\.py:\d+", pieces)) == 2
    assert re.search(r"^graphs +1\nbreaks +none$", whole, re.MULTILINE)


@whole
@once
@pytest.mark.parametrize("precision", ["f32", "bf16"])
def test_explain_on_gpus(precision):
    arguments = [EXAMPLES / "explain_ddp.py", "--hidden=1024", f"--precision={precision}"]
    out, err = launch(SIMULATED_GPU, *arguments, launcher=TORCHRUN, COLUMNS="300")
    assert "lehr: warning" not in err
    assert re.findall(r"^graphs +(\d)$", out, re.MULTILINE) == ["3", "1"]
    assert len(re.findall(r"^fallbacks +none$", out, re.MULTILINE)) == 2
    assert re.findall(r"^backend +(\w+)$", out, re.MULTILINE) == ["cuda"] * 4


# Starting two ranks costs more than most of these runs do, so one launch makes them all.
EVERY_WAY = """
import itertools
import sys
import torch
sys.path.insert(0, sys.argv[1])
import varying_lengths as example

torch.distributed.init_process_group("gloo")
ways = [("eager", "auto"), *itertools.product(("backend", "step"), sys.argv[3].split())]
for model, (route, dynamic) in itertools.product(sys.argv[2].split(), ways):
    torch._dynamo.reset()
    if torch.distributed.get_rank() == 0:
        print("way", route, dynamic, model, example.lehr.stats())
    example.train(example.parser.parse_args([*sys.argv[4:], "--model", model, "--route", route, "--dynamic", dynamic]))
torch.distributed.destroy_process_group()
"""
# The head just fills a bucket, so that DDP cuts the graph.
SMALL = ["--vocab=8200", "--width=32", "--layers=1", "--bucket-cap-mb=1", "--lengths", 7, 12, 2, 3, 16, 33]


def test_varying_lengths_stop_compiling(tmp_path):
    models = ["embedhead", "llama"] if find_spec("transformers") else ["embedhead"]
    script = tmp_path / "every_way.py"
    script.write_text(EVERY_WAY)
    arguments = [EXAMPLES, " ".join(models), "mark true auto", *SMALL]
    out, err = launch(script, *arguments, launcher=TORCHRUN, TORCH_LOGS="recompiles")
    assert "lehr: warning" not in err
    # Only at the second length with dynamic=None: in DDP's own wrapper, and in the model within it.
    assert len(re.findall(r"\[rank0\].*Recompiling", err)) == 2 * len(models)
    for model in models:
        eager, *ways = (way for way in out.split("way ")[1:] if way.split()[2] == model)
        assert len(ways) == 6
        assert len(losses(eager)) == 6
        for way in ways:
            route, dynamic = way.split()[:2]
            before, first, second, *_, last = (stats["graphs"] for stats in all_stats(way))
            assert losses(way) == pytest.approx(losses(eager), rel=1e-4), way
            assert not all_stats(way)[-1]["fallback_ops"], way
            assert last == (before + 1 if route == "step" else second if dynamic == "auto" else first), way


@whole
@needs("transformers")
@PRECISIONS
def test_varying_lengths_on_gpus(tmp_path, precision, tolerance):
    script = tmp_path / "every_way.py"
    script.write_text(EVERY_WAY)
    sizes = ["--vocab=100", "--width=64", "--layers=1", "--lengths", 7, 12, 33]
    arguments = [script, EXAMPLES, "llama", "mark", f"--precision={precision}", *sizes]
    out, err = launch(SIMULATED_GPU, *arguments, launcher=TORCHRUN)
    assert "lehr: warning" not in err
    eager, backend, step = map(losses, out.split("way ")[1:])
    assert len(eager) == 3 and not all_stats(out)[-1]["fallback_ops"]
    assert (backend, step) == (pytest.approx(eager, rel=tolerance), pytest.approx(eager, rel=tolerance))
