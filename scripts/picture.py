#!/usr/bin/env python3
"""Run a command on a terminal, and draw what it leaves on the screen as SVG. The README's picture is from

scripts/picture.py build/lehr train recipes/mnist.yaml > docs/run.svg
"""

import contextlib
import os
import pty
import shlex
import subprocess
import sys
import termios
from collections.abc import Iterator
from html import escape

COLUMNS, ROWS = 100, 24
CELL, LINE, MARGIN = 7.8, 19, 16
ERASE_LINE = "\033[K"


def output_of(command: list[str]) -> str:
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (ROWS, COLUMNS))
    environment = {**os.environ, "TERM": "xterm", "LC_ALL": "C.UTF-8"}
    output = b""
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment) as process:
        os.close(theirs)
        with contextlib.suppress(OSError):  # how Linux tells that the other side has closed
            while part := os.read(ours, 4096):
                output += part
    if process.returncode != 0:
        sys.exit(output.decode())
    return output.decode()


def screen(output: str) -> list[str]:
    """lehr redraws a line by a carriage return, and erases the rest of it."""
    return [line.rpartition("\r")[2].replace(ERASE_LINE, "") for line in output.rstrip().split("\r\n")]


def shapes(lines: list[str]) -> Iterator[str]:
    width, height = round(max(map(len, lines)) * CELL) + 2 * MARGIN, len(lines) * LINE + 2 * MARGIN
    yield f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" xml:space="preserve"'
    yield '     font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="13">'
    yield f'<rect width="{width}" height="{height}" rx="8" fill="#161b22"/>'
    for row, line in enumerate(lines):
        colour = "#e6edf3" if row else "#7ee787"
        yield f'<text x="{MARGIN}" y="{MARGIN + row * LINE + 14}" fill="{colour}">{escape(line)}</text>'
    yield "</svg>"


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    print(*shapes([f"$ {shlex.join(sys.argv[1:])}", *screen(output_of(sys.argv[1:]))]), sep="\n")
