"""The vector work of a Lanczos step, in one pass. Importing this module loads numba."""

from __future__ import annotations

from typing import Any

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.operators.compiled import kernel

# Rows that are taken as one run, so that a narrow block fills the vector registers too.
_ROWS = 64


def subtract(
    out: FloatArray, scales: FloatArray, other: FloatArray, multiples: FloatArray, partner: FloatArray
) -> FloatArray:
    """As in `lanczos`. `out` is contiguous."""
    scales, multiples = (np.tile(each.astype(out.dtype), _ROWS) for each in (scales, multiples))
    totals = np.zeros(len(scales))
    _subtract_runs(out.ravel(), scales, other.ravel(), multiples, partner.ravel(), totals)
    return totals.reshape(_ROWS, -1).sum(axis=0)


@kernel
def _subtract_runs(out: Any, scales: Any, other: Any, multiples: Any, partner: Any, totals: Any) -> None:
    for start in range(0, len(out), len(totals)):
        stop = start + len(totals)
        own, taken, paired = out[start:stop], other[start:stop], partner[start:stop]
        for index in range(len(own)):
            own[index] = scales[index] * own[index] - multiples[index] * taken[index]
        for index in range(len(own)):
            totals[index] += np.float64(own[index]) * paired[index]
