"""Bounds on the Hessian of U over a whole region. Symbols are those of docs/certificates.md."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.certificate.region import Anchor, Limits
from mixlap.inference.fit import Fit
from mixlap.inference.workspace import Workspace
from mixlap.linalg.forms import Form
from mixlap.linalg.krylov import orthonormaliser
from mixlap.linalg.ratio import estimate_ratio, to_rough_kind
from mixlap.operators.base import Operator
from mixlap.operators.blocks import cross

# A form for each choice of the free parameters (eta, gamma) of Young's inequality.
Deviation = Callable[[float, float], Form]

_TUNINGS = 2


class Bracket:
    """H - deficit <= Hessian U <= H + excess on the region, for any 0 < eta < 1 and gamma > 0."""

    def __init__(self, anchor: Anchor, fit: Fit, limits: Limits) -> None:
        law, precision = fit.law, fit.solver.form
        self._anchor, (self._rows, self._weights) = anchor, precision.terms[0]
        zeros = np.zeros_like(self._weights)
        tilts = zeros if law.tilts is None else law.tilts
        self._shift = (
            0.0 if law.covariance_weights is None else anchor.covariance.summed(law.covariance_weights)
        )
        self._least, self._most = least, most = limits.variance_range(anchor)
        corners = np.array([r / s for r in (limits.above, -limits.below) for s in (least, most)])
        pulls, growth = np.square(corners).max(axis=0), limits.offsets / least
        sums = anchor.covariance.down_columns(
            np.column_stack([pulls, pulls * growth, growth / least, 1 / most, 1 / least])
        ).T
        # Bounds on the atoms' weights in sum_m C_m r**2 / s**2, and with u'C_m u / s in each term.
        self._misfit = np.minimum(sums[0], limits.columns * (anchor.variances / least).max() ** 2)
        self._coupling = np.minimum(sums[1], growth.max() * self._misfit)
        self._growth, self._least_log, self._most_log = sums[2:]
        # Weights on the c_m: the fit's own, that of log s, and how far 2 r / s can be from its tilt.
        self._directions, self._spread = anchor.directions.term(
            zeros if law.spread_weights is None else law.spread_weights
        )
        self._concavity = anchor.directions.term(2 / least**2)[1]
        swing = anchor.directions.term(np.square(2 * corners - tilts).max(axis=0) / least)[1]
        self._swing = np.minimum(swing, anchor.directions.swing_cap(self._misfit, tilts, least))
        self._largest_growth = growth.max()
        self.is_valid = bool(np.isfinite(sums).all() and np.all(most >= least * (1 - 1e-12)))

    def deficit(self, eta: float, gamma: float) -> Form:
        return self._form(*self._deficit(eta, gamma))

    def excess(self, eta: float, gamma: float) -> Form:
        return self._form(*self._excess(eta, gamma))

    def either(self, eta: float, gamma: float) -> Form:
        """One form above both, which halves the cost of the proof."""
        return self._form(*map(np.maximum, self._deficit(eta, gamma), self._excess(eta, gamma)))

    def _deficit(self, eta: float, gamma: float) -> tuple[FloatArray, FloatArray, FloatArray]:
        young = 1 / eta - 1
        coupled = (1 + 1 / gamma) * (4 * young * self._coupling + 2 * self._growth)
        return (
            self._weights - (1 - eta) / self._most,
            self._spread + (1 + gamma) * (young * self._swing + self._concavity),
            self._shift + self._misfit + coupled - self._least_log,
        )

    def _excess(self, eta: float, gamma: float) -> tuple[FloatArray, FloatArray, FloatArray]:
        young, least = 1 / eta + 1, self._least
        scale = 4 * (1 + 1 / gamma) * young
        coupled = np.minimum(scale * self._coupling, max(scale * self._largest_growth - 1, 0) * self._misfit)
        return (
            (1 + eta) / least - self._weights,
            (1 + gamma) * young * self._swing - self._spread,
            self._most_log + coupled - self._shift,
        )

    def _form(self, rows: FloatArray, directions: FloatArray, shift: FloatArray) -> Form:
        atoms = self._anchor.covariance.atom_form(self._anchor.target.prior, shift)
        return atoms.with_terms((self._rows, rows), (self._directions, directions))


def bound_deviation(
    space: Workspace, fit: Fit, deviation: Deviation, basis: FloatArray, useless: float = 1e6
) -> float:
    """A proved c with deviation <= c H for the best parameters found, or infinity if c reaches `useless`.

    The parameters are tuned on the span of `basis`, and again with the directions that the first choice
    left worst. Any choice is valid, so the tuning needs no proof.
    """
    value, parameters, start = _tune(fit, deviation, basis, (0.1, 1.0))
    for _ in range(_TUNINGS if basis.shape[1] < basis.shape[0] else 0):
        if not value < useless:
            break
        worst = estimate_ratio(deviation(*parameters), fit.solver, start, settled=0.05, rough=True)
        if worst.value <= 1.1 * value:
            value, start = worst.value, worst.directions
            break
        basis = np.hstack([basis, worst.directions])
        value, parameters, start = _tune(fit, deviation, basis, parameters)
    if not value < useless:
        return math.inf
    slack = 0.04 if space.plan.is_direct else 0.12
    bound = space.ratio(deviation(*parameters), fit.solver, slack, start, useless).value
    return bound * (1 + fit.gaussian.rounding) + fit.gaussian.rounding


def _tune(
    fit: Fit, deviation: Deviation, basis: FloatArray, parameters: tuple[float, float]
) -> tuple[float, tuple[float, float], FloatArray]:
    """A pattern search for the least Rayleigh quotient on the span of `basis`, and its top directions."""
    basis = to_rough_kind(fit.solver, basis)
    basis = basis @ orthonormaliser(cross(basis, fit.solver.form.apply(basis))).astype(basis.dtype)
    images: dict[Operator, FloatArray] = {}

    def projected(odds: float, gamma: float) -> FloatArray:
        return deviation(odds / (1 + odds), gamma).projected(basis, images)

    def top(point: tuple[float, float]) -> float:
        matrix = projected(*point)
        return float(np.linalg.eigvalsh(matrix)[-1]) if np.isfinite(matrix).all() else math.inf

    point = (parameters[0] / (1 - parameters[0]), parameters[1])
    value = top(point)
    if value == math.inf:
        return value, parameters, basis.astype(np.float64)
    for factor in (4.0, 1.5):
        for steps in ((1 / factor, 1), (factor, 1), (1, factor), (1, 1 / factor)) * 2:
            while (trial := top(moved := (point[0] * steps[0], point[1] * steps[1]))) < value - 0.003 * abs(
                value
            ):
                value, point = trial, moved
                if not 1e-9 < min(point) <= max(point) < 1e4:
                    break
    directions = basis @ np.linalg.eigh(projected(*point))[1][:, -8:]
    return value, (point[0] / (1 + point[0]), point[1]), directions
