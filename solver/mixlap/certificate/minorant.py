"""Convex functions that lie below U on a region. Symbols are those of docs/certificates.md."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from mixlap.arrays import FloatArray
from mixlap.certificate.region import Anchor, Limits
from mixlap.linalg.forms import Form


@dataclass(frozen=True, eq=False)
class Easing:
    """Row m keeps the weight 1 / near_m up to the residual knees_m, where near_m = s_m(m) + allowances_m.

    Beyond the knee its variance is `stretch` times as far above near_m as the region's largest.
    """

    allowances: FloatArray
    knees: FloatArray
    stretch: float = 2.0
    folds: bool = False  # whether the atoms, and not the rows, are to pay for the drain on the c_m


@dataclass(frozen=True, eq=False)
class Minorant:
    """A quadratic, less sum_m (weights_m - least_weights_m) (|r_m| - knees_m)_+**2 / 2.

    The quadratic's Hessian is Q + A' diag(weights) A - drain, and the minorant's is everywhere at least
    that with `least_weights`. The drain is sum_m offset_drain_m C_m + direction_drain_m c_m c_m'.
    """

    energy: float  # of the quadratic, at the centre
    slopes: FloatArray  # of the chords of log s
    weights: FloatArray
    least_weights: FloatArray
    knees: FloatArray
    offset_drain: FloatArray
    direction_drain: FloatArray

    def gradient(self, anchor: Anchor) -> FloatArray:
        """Of the quadratic, at the centre."""
        return anchor.gradient(self.weights, self.slopes)

    def drain(self, anchor: Anchor) -> Form:
        atoms = anchor.covariance.atom_form(anchor.target.prior, anchor.covariance.summed(self.offset_drain))
        return atoms.with_terms(anchor.directions.term(self.direction_drain))

    def folded_drain(self, anchor: Anchor) -> Form:
        """A form in the atoms alone that is above the drain: c c' <= (m'C m) C, by Cauchy-Schwarz."""
        weights = self.offset_drain + self.direction_drain * anchor.operator_variances
        return anchor.covariance.atom_form(anchor.target.prior, anchor.covariance.summed(weights))


def minorant(anchor: Anchor, limits: Limits, easing: Easing | None = None) -> Minorant:
    """Without `easing`, every row takes its largest variance, and the minorant is a quadratic."""
    least, most = limits.variance_range(anchor)
    top = anchor.variances + limits.rises
    # The chord of log, which lies below it between the two ends.
    span = np.where(np.isfinite(top) & (top > least), top - least, 0)
    slopes = np.divide(np.log1p(span / least), span, out=np.zeros_like(span), where=span > 0)
    knees = offset_drain = direction_drain = np.zeros_like(most)
    near = far = most
    if easing is not None:
        near, knees = np.minimum(anchor.variances + easing.allowances, most), easing.knees
        far = near + easing.stretch * (most - near)
        offset_drain = np.where(most > near, easing.stretch / (easing.stretch - 1) * (knees / near) ** 2, 0)
        # An allowance is zero only where c_m is.
        direction_drain = np.divide(
            offset_drain, easing.allowances, out=np.zeros_like(most), where=easing.allowances > 0
        )
    logs = np.log(least / anchor.target.noise_variance) + slopes * (anchor.variances - least)
    energy = float(np.sum(anchor.residuals**2 / near + logs) + anchor.prior_misfit) / 2
    return Minorant(energy, slopes, 1 / near, 1 / far, knees, offset_drain, direction_drain)


def mean_square_overshoot(room: FloatArray, sds: FloatArray) -> FloatArray:
    """At least E (|r| - knee)_+**2, for a Gaussian r with at most these sds and |mean| <= knee - room."""
    sds = np.maximum(sds, 1e-8 * np.abs(room) + np.finfo(float).tiny)
    z = room / sds
    one_side = (1 + z**2) * special.ndtr(-z) - z * np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
    return 2 * sds**2 * np.maximum(one_side, 0)
