"""Follows the manual: runs each page's examples in their order, in a folder that looks like a checkout.

Data and pretrained models are tiny stand-ins under the names that the pages use. Runs are cut short, and the GPU is
simulated.
"""

import json
import math
import os
import re
import shutil
import struct
import unittest
import zlib
from pathlib import Path

from support import BUILD, COMMAND, ROOT, class_folder, run

PAGES = [
    "README.md",
    *(f"docs/{name}.md" for name in ("c-api", "recipes", "tables", "models", "gpu", "dynamic", "explain", "extending")),
    "docs/language-models.md",
]
# A block's language and text, and what the page says that it prints.
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```\n(?:\nIt prints\n\n```text\n(.*?)^```\n)?", re.MULTILINE | re.DOTALL)
# What may not stand within a C function.
DEFINITION = re.compile(
    r"^#include .*\n|^static const [^;]*;\n|^\w[^\n=;]*\([^;=]*\) \{(?:.*\}|(?s:.*?)\n\})\n", re.MULTILINE
)
LINK = re.compile(r"\]\(([^):#]*)#?([^):]*)\)")
FASHION_MNIST = "/usr/share/datasets/fashion-mnist"

SHORT_RUN = "max_duration=2ba batch_size=2 limit_eval_batches=1 save_interval=0"
GPU_LIBRARIES = ":".join(filter(None, [f"{BUILD}/gpu-sim", os.environ.get("LD_LIBRARY_PATH")]))
STAND_INS = {
    "build/lehr": f"""
        backend=eager
        case $* in *device=cuda* | doctor) backend=cpu; export LD_LIBRARY_PATH="{GPU_LIBRARIES}" ;; esac
        case $1 in
        train) exec "{COMMAND}" "$@" {SHORT_RUN} backend=$backend ;;
        bench) exec "{COMMAND}" "$@" --rounds 1 ;;
        *) exec "{COMMAND}" "$@" ;;
        esac""",
    "bin/make": f"""
        "{shutil.which("make")}" --dry-run -C "{ROOT}" "$@" >/dev/null
        if [ "$1" = install ]; then cmake --install "{BUILD}" --prefix "${{2#PREFIX=}}"; fi""",
}
IMAGE_RECIPE = {"model": "{name: resnet18, width: 2}", "data": "{name: images, path: pets}"}
TEXT_RECIPE = {"model": "{name: llama, hidden_size: 8, attention_bias: true}", "data": "{name: text, path: book.txt}"}


def png(shade):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header, rows = struct.pack(">IIBBBBB", 8, 8, 8, 0, 0, 0, 0), bytes([0, *[shade] * 8] * 8)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def idx(*shape, elements):
    return struct.pack(f">HBB{len(shape)}I", 0, 8, len(shape), *shape) + bytes(elements)


def complex_npy(*shape):
    header = f"{{'descr': '<c8', 'fortran_order': False, 'shape': {shape}}}".encode()
    parts = [math.sin(i) for i in range(2 * math.prod(shape))]
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + struct.pack(f"<{len(parts)}f", *parts)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


class Manual(unittest.TestCase):
    @classmethod
    def write(cls, name, contents):
        path = cls.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents if isinstance(contents, bytes) else contents.replace(FASHION_MNIST, "mnist").encode())
        return path

    @classmethod
    def shell(cls, script):
        return run("bash", "-ec", script, cwd=cls.home, env=cls.environment)

    @classmethod
    def make_checkout(cls):
        for name, script in STAND_INS.items():
            cls.write(name, f"#!/bin/sh -e{script}\n").chmod(0o755)
        for library in BUILD.glob("liblehr*"):
            (cls.home / "build" / library.name).symlink_to(library)
        for folder in ("examples", "include"):
            (cls.home / folder).symlink_to(ROOT / folder)
        for recipe in (ROOT / "recipes").iterdir():
            cls.write(f"recipes/{recipe.name}", recipe.read_text())

    @classmethod
    def make_data(cls):
        for name in ("my_text.txt", "book.txt"):
            cls.write(name, "All work and no play. " * 100)
        for_chat = ([{"role": "user", "content": f"{i}?"}, {"role": "assistant", "content": f"{i}!"}] for i in range(4))
        cls.write("conversations.jsonl", "".join(json.dumps({"messages": each}) + "\n" for each in for_chat))
        for shade, name in enumerate(["photo", *(f"pets/{kind}/{i}" for kind in ("cats", "dogs") for i in range(5))]):
            cls.write(f"{name}.png", png(20 * shade))
        houses = (f"{i},{40 + 7 * i if i % 5 else ''},{('Ames', 'Boone')[i % 2]},{9000 * i}\n" for i in range(1, 21))
        cls.write("houses.csv", "Id,area,town,price\n" + "".join(houses))
        cls.write("new_houses.csv", "town,area\nAmes,120\n")
        cls.write("spectra/x.npy", complex_npy(4, 2, 3, 6))
        cls.write("spectra/y.npy", complex_npy(4, 2, 2, 3))
        for split in ("train", "t10k"):
            cls.write(f"mnist/{split}-images-idx3-ubyte", idx(4, 28, 28, elements=list(range(196)) * 16))
            cls.write(f"mnist/{split}-labels-idx1-ubyte", idx(4, elements=range(4)))

    @classmethod
    def publish(cls, name, recipe, model):
        """Puts a model into Hugging Face's cache, and gives its folder."""
        repository, commit = f".cache/huggingface/hub/models--{name.replace('/', '--')}", "0" * 40
        cls.write(f"{repository}/refs/main", commit)
        cls.shell(f"build/lehr train {recipe} 'model={json.dumps(model)}' out={repository}/snapshots/{commit}")
        return f"{repository}/snapshots/{commit}"

    @classmethod
    def make_pretrained_models(cls):
        gpt2 = {"name": "gpt2", "vocab_size": 256, "n_embd": 8, "n_head": 1, "n_layer": 3}
        cls.publish("distilbert/distilgpt2", "recipes/llama.yaml data.max_length=8", gpt2)
        llama = {"name": "llama", "vocab_size": 256, "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
        cls.publish("HuggingFaceTB/SmolLM2-135M-Instruct", "recipes/llama.yaml data.max_length=8", llama)
        resnet = {"name": "resnet18", "width": 2}
        folder = cls.publish("timm/resnet18.a1_in1k", "recipes/images.yaml data.path=pets", resnet)
        sizes = {"embedding_size": 2, "hidden_sizes": [2, 4, 8, 16], "depths": [2] * 4, "num_labels": 2}
        cls.write(f"{folder}/config.json", json.dumps({"model_type": "resnet", "layer_type": "basic", **sizes}))

    @classmethod
    def setUpClass(cls):
        cls.home = class_folder(cls)
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "XDG_", "MAKE"))}
        path = f"{cls.home}/bin:{os.environ['PATH']}"
        cls.environment = {**inherited, "HOME": cls.home, "PATH": path, "HF_HUB_OFFLINE": "1"}
        cls.make_checkout()
        cls.make_data()
        cls.make_pretrained_models()

    def run_fragment(self, text):
        program = Path(__file__).with_name("fragment.c.in").read_text()
        program = program.replace("@DEFINITIONS@", "".join(DEFINITION.findall(text)))
        self.write("fragment.c", program.replace("@STATEMENTS@", DEFINITION.sub("", text)))
        return self.shell(
            f"cc -Wall -Werror -Wno-unused-variable -Wno-unused-but-set-variable -Iinclude -I'{ROOT}/src' fragment.c"
            " -Lbuild -Wl,-rpath,build -llehr_train -llehr -lm -o fragment && ./fragment"
        )

    def explain_recipe(self, text):
        """The example is some sections of a recipe. The others are of a model that it suits."""
        task = TEXT_RECIPE if re.search("norm|muon", text) else IMAGE_RECIPE
        rest = {"batch_size": 2, "max_duration": "1ep", **task}
        missing = (f"{key}: {value}\n" for key, value in rest.items() if not re.search(f"^{key}:", text, re.MULTILINE))
        self.write("example.yaml", text + "".join(missing))
        return self.shell("build/lehr explain example.yaml backend=eager")

    def follow(self, language, text, rest_of_page):
        """Gives what the example printed. tests/python runs what needs PyTorch, and test_install.py C++ and CMake."""
        if language == "sh" and "torchrun" in text:
            return self.assertTrue((ROOT / re.search(r"\S+\.py", text)[0]).is_file())
        if language == "sh":
            return self.shell(text)
        if language == "yaml":
            return self.explain_recipe(text)
        if language != "c":
            return self.assertIn(language, ("text", "python", "cpp", "cmake"))
        file = "my_model.c" if "lehr_make_model" in text else "train.c" if "int main" in text else None
        if not file:
            return self.run_fragment(text)
        self.write(file, text)
        return self.assertIn(file, BLOCK.search(rest_of_page)[2], "the next example is to run this one")

    def test_the_examples_work(self):
        for page in PAGES:
            text = (ROOT / page).read_text()
            for block in BLOCK.finditer(text):
                with self.subTest(f"{page}:{text.count(chr(10), 0, block.start()) + 1}"):
                    printed = self.follow(block[1], block[2], text[block.end() :])
                    if block[3]:
                        self.assertEqual(printed, block[3])


class Links(unittest.TestCase):
    def test_each_link_leads_to_a_file_and_a_heading(self):
        for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
            for target, anchor in LINK.findall(BLOCK.sub("", page.read_text())):
                with self.subTest(f"{page.name}: {target}#{anchor}"):
                    file = page.parent / target if target else page
                    self.assertTrue(file.exists())
                    if anchor:
                        self.assertIn(anchor, anchors(file))


if __name__ == "__main__":
    unittest.main()
