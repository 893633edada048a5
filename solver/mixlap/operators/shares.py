"""Shares out rows of unequal work among threads."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from mixlap.arrays import IntArray


def equal_ranges(work_before: IntArray, parts: int) -> list[tuple[int, int]]:
    """Consecutive ranges of items with about equal work. `work_before` ends with the total, like `indptr`."""
    shares = (np.arange(1, parts) * int(work_before[-1]) // parts).astype(work_before.dtype)
    return list(pairwise([0, *work_before.searchsorted(shares).tolist(), len(work_before) - 1]))
