#!/usr/bin/env python3
"""Report which share of the lines of src/ has run in a build for gcov, and fail if it is too small.

Debian 12's gcovr cannot merge a file that is compiled several ways, as those of src/backend/cpu/simd/ are.
"""

import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

LEAST_SHARE = 0.9
SOURCES = Path(__file__).resolve().parent.parent / "src"


def lines_that_ran(build: Path) -> dict[Path, dict[int, bool]]:
    """gcov is given the compiler's notes, so a file that never ran counts too."""
    notes = sorted((build / "CMakeFiles").glob("*.dir/src/**/*.gcno"))
    reports = subprocess.run(["gcov", "--json-format", "--stdout", *notes], capture_output=True, check=True).stdout
    ran: dict[Path, dict[int, bool]] = defaultdict(lambda: defaultdict(bool))
    for report in reports.splitlines():
        for file in json.loads(report)["files"]:
            path = (build / file["file"]).resolve()
            for line in file["lines"] if path.is_relative_to(SOURCES) else ():
                ran[path][line["line_number"]] |= line["count"] != 0  # threads race, which may leave it below 0
    return ran


def main(build: Path) -> int:
    ran = lines_that_ran(build)
    missed = {path: sorted(number for number in lines if not lines[number]) for path, lines in ran.items()}
    listing = build / "missed.txt"
    listing.write_text("".join(f"{path}:{number}\n" for path in sorted(missed) for number in missed[path]))
    for path in sorted(ran):
        if len(missed[path]) > (1 - LEAST_SHARE) * len(ran[path]):
            print(f"{1 - len(missed[path]) / len(ran[path]):6.1%}  {path.relative_to(SOURCES.parent)}")
    total = sum(map(len, ran.values()))
    share = 1 - sum(map(len, missed.values())) / total
    print(f"{share:6.1%}  of {total} lines in all, where {LEAST_SHARE:.0%} is the least; {listing} has the others")
    return share < LEAST_SHARE


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
