"""Long text whose rows hold nothing but plain numbers, which NumPy reads ten times as fast as Python.

The general readers judge the top of such a file, and read any other in full, which also names its faults.
"""

from __future__ import annotations

import re
from io import BytesIO

import numpy as np

from mixlap.arrays import FloatArray

_FROM_BYTES = 2**17
_PLAIN_BYTES = b"0123456789+-.eE \n"


def top_of(raw: bytes, lines: int) -> bytes | None:
    """The first `lines` lines of a file that is longer, and large enough for the quick route to pay."""
    found = re.match(rb"(?:[^\r\n]*+\r?\n){%d}" % lines, raw) if len(raw) >= _FROM_BYTES else None
    return found and found[0]


def plain_rows(raw: bytes, first_line: int, separator: str) -> FloatArray | None:
    """A row of finite numbers for each line from `first_line` on, or None. " " stands for any white space."""
    body = raw.split(b"\n", first_line - 1)[-1].replace(b"\r\n", b"\n").rstrip(b"\n")
    if not body.strip() or body.translate(None, _PLAIN_BYTES + separator.encode()):
        return None
    try:
        rows = np.loadtxt(BytesIO(body), delimiter=separator.strip(" ") or None, comments=None, ndmin=2)
    except ValueError:
        return None
    # NumPy passes over empty lines, which would put the lines' numbers out of step.
    return rows if len(rows) == body.count(b"\n") + 1 and np.isfinite(rows).all() else None
