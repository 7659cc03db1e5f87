#!/usr/bin/env python3
"""Draw the speeds that race.py printed as an SVG chart.

python race.py build/lehr --precision f32 bf16 | python chart.py > ../docs/speed.svg
"""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Iterator
from html import escape

WIDTH, LABELS, TOP, ROW, BAR = 600, 130, 44, 24, 16


def shapes(speeds: dict[str, float]) -> Iterator[str]:
    unit = (WIDTH - LABELS - 50) / math.ceil(max(speeds.values()))
    bottom = TOP + ROW * len(speeds)
    yield f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 28}" font-family="sans-serif"'
    yield '     font-size="14" fill="#222"><rect width="100%" height="100%" fill="#fff"/>'
    yield f'<text x="{LABELS}" y="24" font-weight="bold">Steps a second, as a multiple of the fastest PyTorch\'s</text>'
    for row, (name, speed) in enumerate(speeds.items()):
        y, length = TOP + ROW * row, round(unit * speed)
        colour = "#555" if name.startswith("geomean") else "#7fb0e0" if name.endswith("bf16") else "#2f6fb3"
        yield f'<text x="{LABELS - 8}" y="{y + 13}" text-anchor="end">{escape(name)}</text>'
        yield f'<rect x="{LABELS}" y="{y}" width="{length}" height="{BAR}" fill="{colour}"/>'
        yield f'<text x="{LABELS + max(length, round(unit)) + 6}" y="{y + 13}">{speed:.2f}</text>'
    level = LABELS + round(unit)
    yield f'<path d="M{level} {TOP - 6}V{bottom}" stroke="#d9480f" stroke-width="2"/>'
    yield f'<text x="{level}" y="{bottom + 16}" text-anchor="middle" fill="#d9480f">PyTorch</text></svg>'


def main() -> None:
    rows = [json.loads(line) for line in sys.stdin if line.startswith("{") and '"speed"' in line]
    print(*shapes({f"{row['workload']}, {row['precision']}": row["speed"] for row in rows}), sep="\n")


if __name__ == "__main__":
    main()
