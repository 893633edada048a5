"""Traces by adaptive Hutch++, each with an interval."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import special

from mixlap.arrays import FloatArray
from mixlap.estimators.gaussian import CentredGaussian
from mixlap.linalg.krylov import orthonormaliser
from mixlap.operators.base import BLOCK_WIDTH, column_dots
from mixlap.posterior.analyses import Estimate
from mixlap.posterior.report import Grounds
from mixlap.randomness import Streams

Product = Callable[[FloatArray], FloatArray]

# Numbers that the deflating basis may hold.
_MOST_BASIS = 2**23
# Probes beyond those that the pilot asks for, whose variance is itself known only to a quarter.
_MARGIN = 1.6
# In sds: enough for draws that only choose the basis and the number of probes.
_ROUGH = 0.3
# The share of the half-width that inexact draws may take.
_BIAS_SHARE = 0.05
# A trace summed column by column: the solves' residuals, and the allowance for their error, both relative.
_RESIDUAL, _ALLOWANCE = 1e-10, 5e-7


class Denominator(Protocol):
    """A positive definite H."""

    size: int

    def apply(self, block: FloatArray) -> FloatArray: ...

    def solve(self, block: FloatArray, share: float) -> FloatArray:
        """Solutions that leave at most this share of each residual."""

    def draw(self, generator: np.random.Generator, accuracy: float) -> tuple[FloatArray, FloatArray]:
        """A block u of draws from N(0, inv(H)), each within `accuracy` in the norm of H; and H u."""


@dataclass
class Identity:
    size: int

    def apply(self, block: FloatArray) -> FloatArray:
        return block

    def solve(self, block: FloatArray, share: float) -> FloatArray:
        return block

    def draw(self, generator: np.random.Generator, accuracy: float) -> tuple[FloatArray, FloatArray]:
        noise = generator.standard_normal((self.size, BLOCK_WIDTH))
        return noise, noise


class Precision:
    """The precision of a Gaussian, as a denominator."""

    def __init__(self, gaussian: CentredGaussian) -> None:
        self._gaussian, self._solver = gaussian, gaussian.solver
        self.size = gaussian.solver.form.size

    def apply(self, block: FloatArray) -> FloatArray:
        return self._solver.form.apply(block)

    def solve(self, block: FloatArray, share: float) -> FloatArray:
        return self._solver.solve(block, share * self._solver.residual_norms(block))[0]

    def draw(self, generator: np.random.Generator, accuracy: float) -> tuple[FloatArray, FloatArray]:
        drawn = self._gaussian.draw(generator, BLOCK_WIDTH, accuracy)
        return drawn.values, drawn.images


def estimate_trace(
    numerator: Product,
    denominator: Denominator,
    streams: Streams,
    *,
    accuracy: float,
    confidence: float,
    offset: float = 0.0,
    tick: Callable[[], None] = lambda: None,
    each: Callable[..., Iterable[FloatArray]] = map,
) -> Estimate:
    """offset + tr(inv(H) M), to the relative half-width `accuracy`, where M is symmetric and -H <= M <= H.

    The leading eigenvectors are summed exactly, in a basis that grows while that saves probes. The rest is
    the mean Rayleigh quotient of fresh draws from N(0, inv(H)), times the dimensions left. Their number is
    fixed beforehand, so Student's interval applies. Where probes would cost more, every column is summed.
    `each` maps over blocks, in order.
    """
    size = denominator.size

    def over(function: Callable[..., FloatArray], items: list) -> FloatArray:
        return np.concatenate(list(each(function, items)))

    def diagonal(start: int) -> FloatArray:
        tick()
        columns = np.eye(size, min(BLOCK_WIDTH, size - start), -start)
        return denominator.solve(numerator(columns), _RESIDUAL).diagonal(-start)

    rest, count, reach = _Remainder(numerator, denominator, tick), size, 0.0
    quantile = -float(special.stdtrit(BLOCK_WIDTH - 1, (1 - confidence) / 2))
    while size > 4 * BLOCK_WIDTH + 2 * rest.rank:
        pilot, images = rest.probe(streams.fresh("trace"), _ROUGH)
        rough = offset + rest.known + float(pilot.mean())
        reach = max(accuracy * abs(rough), _ALLOWANCE)
        wanted = _MARGIN * min(quantile * pilot.std(ddof=1) / reach, size) ** 2
        count = BLOCK_WIDTH * max(math.ceil(wanted / BLOCK_WIDTH), 1)
        # One more block of the basis costs two of solves.
        if count <= 3 * BLOCK_WIDTH + 2 * rest.rank or (rest.rank + BLOCK_WIDTH) * size > _MOST_BASIS:
            break
        if not rest.deflate(images):
            break
    while count < size:
        # A draw that is off by e moves its quotient by about 2 e sqrt(trace) at most.
        error = min(_BIAS_SHARE * reach / (2 * math.sqrt(max(abs(rough - offset), 1))), _ROUGH)
        generators = [streams.fresh("trace") for _ in range(count // BLOCK_WIDTH)]
        values = over(lambda generator, error=error: rest.probe(generator, error)[0], generators)
        value = offset + rest.known + float(values.mean())
        spread = -special.stdtrit(count - 1, (1 - confidence) / 2) * values.std(ddof=1) / math.sqrt(count)
        width = float(spread) + _BIAS_SHARE * reach
        if width <= max(accuracy * abs(value), _ALLOWANCE):
            return _around(value, width)
        count *= 2
    value = offset + float(over(diagonal, list(range(0, size, BLOCK_WIDTH))).sum())
    return _around(value, _ALLOWANCE * max(abs(value), 1))


def _around(value: float, width: float) -> Estimate:
    return Estimate(value=value, lower=value - width, upper=value + width, grounds=Grounds.ESTIMATED)


class _Remainder:
    """The trace within a basis that is orthonormal in H, and probes of what is left."""

    def __init__(self, numerator: Product, denominator: Denominator, tick: Callable[[], None]) -> None:
        self._numerator, self._denominator, self._tick = numerator, denominator, tick
        self._basis = self._images = np.empty((denominator.size, 0))
        self.known = 0.0

    @property
    def rank(self) -> int:
        return self._basis.shape[1]

    def probe(self, generator: np.random.Generator, accuracy: float) -> tuple[FloatArray, FloatArray]:
        """Unbiased values for the rest of the trace, and M times their probes."""
        self._tick()
        probes, images = self._outside(*self._denominator.draw(generator, accuracy))
        products = self._numerator(probes)
        quotients = column_dots(probes, products) / column_dots(probes, images)
        return (len(probes) - self.rank) * quotients, products

    def deflate(self, products: FloatArray) -> bool:
        """Extend the basis by inv(H) products. False where that adds nothing."""
        fresh = self._denominator.solve(products, 1e-3)
        # The second pass removes what cancellation left of the old basis.
        for _ in range(2):
            fresh = fresh - self._basis @ (self._images.T @ fresh)
            images = self._denominator.apply(fresh)
            mixing = orthonormaliser(fresh.T @ images)
            if not mixing.size:
                return False
            fresh, images = fresh @ mixing, images @ mixing
        self.known += float(column_dots(fresh, self._numerator(fresh)).sum())
        self._basis, self._images = np.hstack([self._basis, fresh]), np.hstack([self._images, images])
        return True

    def _outside(self, block: FloatArray, images: FloatArray) -> tuple[FloatArray, FloatArray]:
        parts = self._images.T @ block
        return block - self._basis @ parts, images - self._images @ parts
