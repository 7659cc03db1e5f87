"""Writes Python's values as C. Users' names reach the file only through `string` and `identifier`."""

from __future__ import annotations

import math
import re
import textwrap

_WIDTH = 120
KEPT_SPACE = "\0"  # one that `wrapped` leaves as it is, as within a string


def string(text: str) -> str:
    """A question mark is escaped too, as two of them could start a trigraph."""

    def escaped(byte: int) -> str:
        is_plain = 32 < byte < 127 and chr(byte) not in '"\\?'
        return chr(byte) if is_plain else KEPT_SPACE if byte == 32 else f"\\{byte:03o}"

    return '"' + "".join(map(escaped, text.encode(errors="surrogatepass"))) + '"'


def identifier(name: str) -> str:
    """It may still be a keyword, so give it a prefix or a number."""
    return re.sub(r"^[^A-Za-z]+|[^A-Za-z0-9_]", "", name) or "Module"


def number(x: float) -> str:
    if isinstance(x, bool):
        return str(x).lower()
    if isinstance(x, int):
        return "INT64_MIN" if x == -(1 << 63) else str(x)
    return repr(x) if math.isfinite(x) else "NAN" if math.isnan(x) else "INFINITY" if x > 0 else "-INFINITY"


def wrapped(line: str, indent: int = 4, hanging: int = 8) -> str:
    lines = textwrap.wrap(
        line,
        _WIDTH,
        initial_indent=" " * indent,
        subsequent_indent=" " * hanging,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return "\n".join(lines).replace(KEPT_SPACE, " ")
