"""Convex regions around the fit, given by limits for each row. Symbols are those of docs/certificates.md."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.model.covariance import Directions, RowCovariance
from mixlap.model.target import Target
from mixlap.operators.base import EPS


@dataclass(frozen=True, eq=False)
class Anchor:
    """The model's terms at the centre m."""

    target: Target
    covariance: RowCovariance
    center: FloatArray
    directions: Directions

    @cached_property
    def residuals(self) -> FloatArray:
        return self.target.residuals(self.center[:, None])[:, 0]

    @cached_property
    def variances(self) -> FloatArray:
        return self.target.variances(self.center[:, None])[:, 0]

    @cached_property
    def operator_variances(self) -> FloatArray:
        """At least m'C_m m, whatever the subtraction loses."""
        return self.variances * (1 + 4 * EPS) - self.target.noise_variance

    @cached_property
    def prior_gradient(self) -> FloatArray:
        return self.target.prior.operator.times(self.center - self.target.prior.mean)

    @cached_property
    def prior_misfit(self) -> float:
        return max(float((self.center - self.target.prior.mean) @ self.prior_gradient), 0.0)

    def weighted_directions(self, weights: FloatArray) -> FloatArray:
        """sum_m weights_m c_m."""
        return self.covariance.combine(weights[:, None], self.center[:, None])[:, 0]

    def gradient(self, weights: FloatArray, slopes: FloatArray) -> FloatArray:
        """Of the prior's energy plus sum_m (weights_m r_m**2 + slopes_m s_m) / 2."""
        pull = self.target.operator.adjoint_times(weights * self.residuals)
        return self.prior_gradient - pull + self.weighted_directions(slopes)

    def residuals_at(self, shift: FloatArray | None) -> FloatArray:
        return self.residuals if shift is None else self.residuals - self.target.operator.times(shift)

    @property
    def constraint_count(self) -> int:
        """Two signs each of r and y, two norms for each row, and one sum for each atom."""
        return 6 * len(self.residuals) + self.covariance.atom_count


@dataclass(frozen=True, eq=False)
class Spreads:
    """Upper bounds on how far each limited quantity moves under a covariance S."""

    rows: FloatArray  # Var(A_m.u)
    directions: FloatArray  # Var(c_m.u)
    norms: FloatArray  # E u'C_m u
    tops: FloatArray  # the top eigenvalue of C_m S
    gains: FloatArray  # A S A' <= diag(gains)

    def scaled(self, factor: float) -> Spreads:
        return Spreads(*(factor * bound for bound in vars(self).values()))

    def least(self, other: Spreads) -> Spreads:
        """Where both bound one covariance. The gains are one matrix inequality, so they are not mixed."""
        names = ("rows", "directions", "norms", "tops")
        least = {name: np.fmin(getattr(self, name), getattr(other, name)) for name in names}
        return Spreads(**least, gains=self.gains)


@dataclass(frozen=True, eq=False)
class Limits:
    """The convex set where each quantity is at most its limit, with u = x - m and y_m = 2 c_m.u."""

    above: FloatArray  # r_m
    below: FloatArray  # -r_m
    rises: FloatArray  # y_m
    falls: FloatArray  # -y_m
    offsets: FloatArray  # u'C_m u
    norms: FloatArray  # x'C_m x
    columns: FloatArray  # sum_m V_mj r_m**2 / s_m(m)**2

    @classmethod
    def whole_space(cls, anchor: Anchor) -> Limits:
        rows = np.full(len(anchor.residuals), np.inf)
        return cls(rows, rows, rows, rows, rows, rows, np.full(anchor.covariance.atom_count, np.inf))

    @classmethod
    def around(
        cls, anchor: Anchor, spreads: Spreads, radius: float, shift: FloatArray | None = None
    ) -> Limits:
        """Each quantity's typical value under N(m + shift, S), plus `radius` times its Lipschitz constant."""
        covariance, center, squares = anchor.covariance, anchor.center, anchor.variances**2
        residuals, zeros = anchor.residuals_at(shift), np.zeros_like(squares)
        linear, offsets, norms = zeros, zeros, anchor.operator_variances
        if shift is not None:
            linear, offsets, norms = covariance.forms(
                np.column_stack([2 * center, shift, center + shift]),
                np.column_stack([shift, shift, center + shift]),
            ).T
        swing, reach = 2 * radius * np.sqrt(spreads.directions), radius * np.sqrt(spreads.tops)
        if np.isfinite(spreads.gains).all():
            typical = covariance.summed((residuals**2 + spreads.rows) / squares)
            steepest = covariance.largest_in_columns(spreads.gains / squares)
            columns = (np.sqrt(typical) + radius * np.sqrt(steepest)) ** 2
        else:
            columns = np.full(covariance.atom_count, np.inf)
        return cls(
            radius * np.sqrt(spreads.rows) + residuals,
            radius * np.sqrt(spreads.rows) - residuals,
            swing + linear,
            swing - linear,
            (np.sqrt(offsets + spreads.norms) + reach) ** 2,
            (np.sqrt(norms + spreads.norms) + reach) ** 2,
            columns,
        )

    def intersection(self, other: Limits) -> Limits:
        return Limits(*map(np.minimum, vars(self).values(), vars(other).values()))

    def hull(self, other: Limits) -> Limits:
        """A convex set that holds both."""
        return Limits(*map(np.maximum, vars(self).values(), vars(other).values()))

    def variance_range(self, anchor: Anchor) -> tuple[FloatArray, FloatArray]:
        """Limits on s = s(m) + y + u'Cu."""
        noise = anchor.target.noise_variance
        least = np.maximum(noise, anchor.variances - self.falls)
        return least, np.minimum(noise + self.norms, anchor.variances + self.rises + self.offsets)
