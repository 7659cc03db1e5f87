#!/usr/bin/env python3
"""Check that TensorBoard's own reader finds a run's metrics.jsonl in its events, with each step once.

Usage: check_tensorboard.py RUN_FOLDER
"""

import json
import math
import sys
from collections import defaultdict
from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def logged_in(path: Path) -> dict[str, list[tuple[int, float | None]]]:
    curves = defaultdict(list)
    for record in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
        for name in record.keys() - {"step"}:
            curves[name].append((record["step"], record[name]))
    return curves


def agree(got: float, want: float | None) -> bool:
    return not math.isfinite(got) if want is None else math.isclose(got, want, rel_tol=1e-6)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[1])
    curves = logged_in(folder / "metrics.jsonl")
    events = EventAccumulator(str(folder / "tensorboard"), size_guidance={"scalars": 0}).Reload()
    if not curves or set(events.Tags()["scalars"]) != set(curves):
        sys.exit(f"TensorBoard finds {events.Tags()['scalars']}, and metrics.jsonl has {list(curves)}")
    for name, points in sorted(curves.items()):
        read = events.Scalars(name)
        if [each.step for each in read] != sorted({step for step, _ in points}):
            sys.exit(f"{name}: the steps differ, or one is there twice")
        if not all(agree(each.value, value) for each, (_, value) in zip(read, points)):
            sys.exit(f"{name}: the values differ")
        print(f"{name}: {len(read)} steps agree")


if __name__ == "__main__":
    main()
