"""What estimates from random signs share: the probes, their number and the interval."""

from __future__ import annotations

import math

import numpy as np
from scipy import special

from mixlap.arrays import FloatArray
from mixlap.operators.base import BLOCK_WIDTH

MOST_PROBES = 4096
# From this size a probe is costly, and a sum of so many terms that a few probes give its spread.
_LARGE, _NARROW_WIDTH = 2**16, 8


def block_width(size: int) -> int:
    return _NARROW_WIDTH if size >= _LARGE else BLOCK_WIDTH


def signs(seed: int, index: int, size: int, kind: type[np.floating]) -> FloatArray:
    """The block of probes with this index."""
    width = block_width(size)
    bits = np.unpackbits(
        np.frombuffer(np.random.default_rng([seed, index]).bytes(size * width // 8), np.uint8)
    )
    return (2 * bits.view(np.int8) - 1).astype(kind).reshape(size, width)


def reach(samples: FloatArray, confidence: float) -> float:
    """The half-width of Student's interval for the mean, widened for skewness."""
    count, spread = len(samples), float(samples.std(ddof=1))
    t = -special.stdtrit(count - 1, (1 - confidence) / 2)
    # A matrix of low rank gives skewed samples. This is the next term of Edgeworth's expansion.
    skewness = abs(np.mean(((samples - samples.mean()) / spread) ** 3)) if spread else 0.0
    return float(spread / math.sqrt(count) * (t + skewness * (2 * t**2 + 1) / (6 * math.sqrt(count))))


def growth(excess: float) -> float:
    """By what factor to raise the number of probes, where the interval is `excess` times too wide."""
    # Long strides leave few chances to stop on a spread that is low by luck.
    return min(max(1.1 * excess**2, 1.5), 4.0)
