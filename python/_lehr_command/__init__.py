"""Starts the `lehr` command that the wheel holds. It stands outside the package, since importing that loads PyTorch."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the command would inherit that
        signal.signal(number, signal.SIG_DFL)
    command = Path(__file__).parents[1] / "lehr" / "_native" / "lehr"
    os.execv(command, [str(command), *sys.argv[1:]])
