#!/usr/bin/env python3
"""Check that each folder of src/ includes only itself and the folders that it stands on, and no backend."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Each folder may include those before it.
LAYERS = [
    "base",
    "ir",
    "kernel",
    "ops",
    "passes",
    "schedule",
    "codegen",
    "backend",
    "runtime",
    "dist",
    "nn",
    "optim",
    "data",
    "train",
    "models",
    "pretrained",
    "recipe",
    "cli",
]
SOURCES = Path(__file__).resolve().parent.parent / "src"
TABLE_OF_BACKENDS = SOURCES / "backend" / "backends.c"
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def layer_of(path: Path) -> str:
    return path.relative_to(SOURCES).parts[0]


def backend_of(path: Path) -> str | None:
    parts = path.relative_to(SOURCES).parts
    return parts[1] if parts[0] == "backend" and len(parts) > 2 else None


def private_header(name: str, includer: Path) -> Path | None:
    candidates = ((folder / name).resolve() for folder in (includer.parent, SOURCES))
    return next((path for path in candidates if path.is_file() and path.is_relative_to(SOURCES)), None)


def faults_in(path: Path) -> Iterator[str]:
    layer, shown = layer_of(path), path.relative_to(SOURCES.parent)
    if layer not in LAYERS:
        yield f"{shown}: src/{layer} has no place among the layers; add it to LAYERS in {Path(__file__).name}"
        return
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
        match = INCLUDE.match(line)
        header = private_header(match[1], path) if match else None
        if header and layer_of(header) not in allowed:
            yield f"{shown}:{number}: includes from {layer_of(header)}, but may use only {', '.join(allowed)}"
        elif header and backend_of(header) not in (None, backend_of(path)) and path != TABLE_OF_BACKENDS:
            yield f"{shown}:{number}: includes from the {backend_of(header)} backend; go through backend/device.h"


def main() -> int:
    faults = [fault for path in sorted(SOURCES.rglob("*.[ch]")) for fault in faults_in(path)]
    for fault in faults:
        print(fault, file=sys.stderr)
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
