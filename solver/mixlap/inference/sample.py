"""Moments of the exact posterior, with standard errors, from weighted draws or chains."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.estimators.variances import Variances
from mixlap.inference.workspace import Workspace
from mixlap.operators.blocks import by_slabs


@dataclass(frozen=True, eq=False)
class Sample:
    """Draws in columns. Columns that are `groups` apart belong to one chain, and chains are independent."""

    offsets: FloatArray  # u = x - m
    scores: FloatArray  # inv(H) grad U, whose posterior mean is zero
    weights: FloatArray  # they sum to 1
    log_ratios: FloatArray  # u'Hu / 2 - U
    groups: int

    @property
    def effective_groups(self) -> float:
        return float(1 / np.square(self.weights.reshape(-1, self.groups).sum(axis=0)).sum())


@dataclass(frozen=True, eq=False)
class Moments:
    """For each output: the mean less the fit's centre, and the variance, with their standard errors."""

    shift: FloatArray
    variance: FloatArray
    shift_error: FloatArray
    variance_error: FloatArray
    # The share of the Gaussian's variance that went into `variance`, and so of that one's own error.
    borrowed: FloatArray
    # Independent draws that would give the outputs' plain means as well: the median and the least.
    effective_count: float
    least_effective_count: float
    unknowns: int

    @property
    def noise(self) -> float:
        """The larger root-mean-square standard error: of means in sds, or of sds, relative."""
        return max(
            self._rms(self.shift_error, np.sqrt(self.variance)),
            self._rms(self.variance_error, 2 * self.variance),
        )

    def gaussian_error(self, gaussian: Variances) -> float:
        """The same measure of the fitted Gaussian's error."""
        sd = np.sqrt(self.variance)
        return max(self._rms(self.shift, sd), self._rms(np.sqrt(gaussian.value) - sd, sd))

    def _rms(self, values: FloatArray, scales: FloatArray) -> float:
        """Over the unknowns or over the functionals, so that the many do not hide the few."""
        ratios = np.divide(values, scales, out=np.zeros_like(values), where=values != 0)
        if not np.isfinite(ratios).all():
            return math.inf
        return max(math.sqrt(np.mean(part**2)) for part in np.split(ratios, [self.unknowns]) if part.size)


def normalised(log_weights: FloatArray) -> FloatArray:
    logs = np.where(np.isnan(log_weights), -np.inf, log_weights)
    weights = np.exp(logs - logs.max())
    return weights / weights.sum()


def moments(space: Workspace, sample: Sample, gaussian: Variances) -> Moments:
    """Stein's identities, E t = 0 and Cov(x, t) = inv(H) for the score t, serve as control variates.

    They remove all the noise where the posterior is the fitted Gaussian, and most of it nearby.
    """
    offsets, scores = space.outputs(sample.offsets), space.outputs(sample.scores)
    parts = by_slabs(
        lambda rows: _moments(sample, offsets[rows], scores[rows], gaussian.value[rows]), offsets
    )
    shift, variance, shift_error, variance_error, borrowed, counts = np.concatenate(parts, axis=1)
    counts = np.minimum(counts, 1 / (sample.weights @ sample.weights))
    effective = float(np.median(counts)), float(counts.min())
    return Moments(shift, variance, shift_error, variance_error, borrowed, *effective, len(sample.offsets))


def _moments(sample: Sample, offsets: FloatArray, scores: FloatArray, variances: FloatArray) -> FloatArray:
    weights, groups = sample.weights, sample.effective_groups

    def centred(values: FloatArray) -> FloatArray:
        return values - (values @ weights)[:, None]

    def error(values: FloatArray) -> FloatArray:
        sums = (centred(values) * weights).reshape(len(values), -1, sample.groups).sum(axis=1)
        return np.sqrt(np.square(sums).sum(axis=1) * groups / max(groups - 2, 1e-3))

    def controlled(values: FloatArray, control: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        moving = centred(control)
        spread = np.square(moving) @ weights
        slopes = np.divide((values * moving) @ weights, spread, out=np.zeros_like(spread), where=spread > 0)
        values = values - slopes[:, None] * control
        return values @ weights, error(values), slopes

    shift, shift_error, _ = controlled(offsets, scores)
    deviations = offsets - shift[:, None]
    squares = np.square(deviations)
    variance, variance_error, borrowed = controlled(squares, deviations * scores - variances[:, None])
    plain_error = np.square(error(offsets))
    counts = np.divide(squares @ weights, plain_error, out=np.full_like(shift, np.inf), where=plain_error > 0)
    return np.stack([shift, np.maximum(variance, 0), shift_error, variance_error, np.abs(borrowed), counts])


def total_variation(sample: Sample, gaussian_log_ratios: FloatArray) -> float:
    """An estimate from above: the two laws differ most on a level set of their log ratio."""
    levels = np.concatenate([sample.log_ratios, gaussian_log_ratios])
    count = len(gaussian_log_ratios)
    signed = np.concatenate([sample.weights, np.full(count, -1 / count)])
    order = np.argsort(-levels, kind="stable")
    is_last_of_level = np.append(np.diff(levels[order]) != 0, True)
    found = float(np.cumsum(signed[order])[is_last_of_level].max())
    spread = min(max(float(np.std(gaussian_log_ratios)), 2 * found), 0.5)
    return min(found + 3 * spread * math.sqrt(sample.weights @ sample.weights + 1 / count), 1.0)
