"""Three ways to prove an envelope of the posterior on a region. Symbols: docs/certificates.md."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.certificate.easing import carried_easing, fresh_easing
from mixlap.certificate.holds import Hold, Holds
from mixlap.certificate.local import Evidence
from mixlap.certificate.minorant import Minorant, minorant
from mixlap.certificate.region import Limits
from mixlap.linalg.solver import Factor, Solver

# The largest share of the envelope's curvature that easing may drain.
_MOST_DRAIN = 0.7


@dataclass(frozen=True, eq=False)
class Centre:
    """The point m + shift, the minorant's quadratic there, and at least its gradient's norm in inv(P)."""

    shift: FloatArray | None
    energy: float
    error: float


@dataclass(frozen=True, eq=False)
class Envelope:
    """A minorant, whose Hessian is everywhere at least P, and whose quadratic has the Hessian G."""

    bound: Minorant
    hold: Hold  # of P
    row_variances: FloatArray  # at least those under inv(G)
    volume: float  # at least log det H - log det G
    centre: Centre


class Envelopes:
    """The first must be the plain one on the whole space. Each is None where it is not proved proper."""

    def __init__(self, evidence: Evidence, holds: Holds) -> None:
        self._evidence, self._anchor, self._holds = evidence, evidence.anchor, holds

    def plain(self, limits: Limits) -> Envelope:
        """At the cost of one floor and one rough solve."""
        anchor, bound = self._anchor, minorant(self._anchor, limits)
        hold, solver = self._holds.prove(bound.weights)
        volume = min(self._volume(bound, solver, hold.widening), self._volume_of_prior)
        if bound.weights.any() or bound.slopes.any():
            centre = self._solved_centre(bound, solver, hold.floor, volume)
        else:
            centre = Centre(
                anchor.target.prior.mean - anchor.center, bound.energy - anchor.prior_misfit / 2, 0.0
            )
        return Envelope(bound, hold, hold.spreads.rows, volume, centre)

    def eased(self, limits: Limits) -> Envelope | None:
        """At the cost of two eigenvalue proofs and a solve."""
        evidence, anchor, holds = self._evidence, self._anchor, self._holds
        bound = minorant(anchor, limits, fresh_easing(evidence, limits))
        hold, loose = holds.prove(bound.least_weights)
        drain, rounding = bound.drain(anchor), loose.rounding_at((hold.floor / loose.metric).min())
        kept = (
            1 - rounding - evidence.space.ratio(drain, loose, 0.15, holds.weak_directions, _MOST_DRAIN).value
        )
        if not kept > 0.1:
            return None
        hold, widening = hold.scaled(kept), holds.widening(bound.weights) / kept
        tight = evidence.space.prepare(anchor.target.precision(bound.weights).combined(1.0, drain, -1.0))
        rows = np.minimum(1 / (kept * bound.weights), widening * evidence.spreads.rows)
        centre = self._solved_centre(bound, tight, hold.floor, 0.0)
        return Envelope(bound, hold, rows, self._volume(bound, tight, widening), centre)

    def carried(self, limits: Limits) -> Envelope | None:
        """Eased, about the fit's own centre, at the cost of two products with a vector."""
        evidence, holds = self._evidence, self._holds
        easing = carried_easing(evidence, holds, limits)
        if easing is None:
            return None
        bound = minorant(self._anchor, limits, easing)
        drain = bound.folded_drain(self._anchor) if easing.folds else bound.drain(self._anchor)
        loose, tight = holds.drained(bound.least_weights, drain), holds.drained(bound.weights, drain)
        if loose is None or tight is None:
            return None
        rows = np.minimum(tight.spreads.rows, tight.widening * evidence.spreads.rows)
        centre = Centre(None, bound.energy, self._gradient_norm(bound, loose))
        return Envelope(bound, loose, rows, self._volume(bound, None, tight.widening), centre)

    def _solved_centre(self, bound: Minorant, solver: Solver, floor: FloatArray, volume: float) -> Centre:
        gradient = bound.gradient(self._anchor)
        # The error adds to a radius of about the root of the volume.
        accuracy = 0.05 + 0.02 * math.sqrt(min(max(volume, 0), len(floor)))
        solved = solver.solve(gradient[:, None], accuracy * math.sqrt((floor / solver.metric).min()))
        step, left = solved[0][:, 0], solved[1][:, 0]
        return Centre(
            -step, bound.energy - float(step @ (gradient + left)) / 2, math.sqrt(left @ (left / floor))
        )

    def _gradient_norm(self, bound: Minorant, hold: Hold) -> float:
        """At the fit's centre, as the sum of the parts that Q, the rows, H and the floor hold."""
        anchor, fitted = self._anchor, self._evidence.fit.row_weights
        pulls, lost = fitted * anchor.residuals, (fitted - bound.weights) * anchor.residuals
        share = float(lost @ pulls / (pulls @ pulls)) if pulls @ pulls > 0 else 0.0
        left, step_norm = self._imbalance
        rest = (1 - share) * left + anchor.weighted_directions(bound.slopes - (1 - share) * fitted)
        return (
            abs(share) * math.sqrt(anchor.prior_misfit / hold.prior_share)
            + math.sqrt((lost - share * pulls) ** 2 @ hold.spreads.gains)
            + abs(1 - share) * step_norm * math.sqrt(hold.widening)
            + math.sqrt(rest @ (rest / hold.floor))
        )

    @cached_property
    def _imbalance(self) -> tuple[FloatArray, float]:
        """The gradient that the fit's own weights give, as a residual plus H times a step of this norm."""
        anchor, fit = self._anchor, self._evidence.fit
        gradient = anchor.gradient(fit.row_weights, fit.row_weights)
        step, left = fit.solver.solve(gradient[:, None], 0.5 * math.sqrt(self._evidence.floor.value))
        return left[:, 0], math.sqrt(max(float(step[:, 0] @ (gradient - left[:, 0])), 0))

    def _volume(self, bound: Minorant, solver: Solver | None, widening: float) -> float:
        """At least log det H - log det G, where G >= H / widening, and `solver` is for G."""
        evidence, fit, spreads = self._evidence, self._evidence.fit, self._evidence.spreads
        if isinstance(solver, Factor) and isinstance(fit.solver, Factor):
            allowance = 2 * len(fit.center) * (solver.rounding + fit.solver.rounding)
            return fit.solver.log_determinant - solver.log_determinant + allowance
        lost, most = np.maximum(fit.row_weights - bound.weights, 0), fit.plain_range[1]
        trace = min(lost @ spreads.rows, (lost / fit.row_weights).max() * evidence.leverage)
        trace += bound.offset_drain @ spreads.norms + bound.direction_drain @ spreads.directions
        # -log(1 - t) lies below its chord on [0, 1 - 1/ratio].
        ratio = max(widening / most, 1 + 1e-6)
        return float(len(fit.center) * math.log(most) + most * trace * math.log(ratio) / (1 - 1 / ratio))

    @cached_property
    def _volume_of_prior(self) -> float:
        """At least log det H - log det Q, by Hadamard's inequality."""
        prior, floor = self._anchor.target.prior, self._holds.proved[0].floor
        diagonal = None if self._evidence.space.plan.is_direct else self._evidence.fit.solver.form.diagonal
        if diagonal is None:
            return math.inf
        least = float(np.log(floor).sum())
        if prior.log_determinant is not None:
            allowance = len(floor) * (
                prior.rounding + prior.draw_excess * (prior.matrix.diagonal() / floor).max()
            )
            least = max(least, prior.log_determinant - allowance)
        return float(np.log(diagonal).sum()) - least
