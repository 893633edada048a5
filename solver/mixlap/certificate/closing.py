"""Convexity on a wide region, which closes the proof. Symbols are those of docs/certificates.md."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from mixlap.certificate.bracket import Bracket, bound_deviation
from mixlap.certificate.holds import Holds, atom_ceiling
from mixlap.certificate.local import Evidence
from mixlap.certificate.region import Limits
from mixlap.posterior.result import GaussianFit

# The choices in Young's inequalities.
_ETAS, _GAMMAS = (0.85, 0.72, 0.55, 0.3), (2.0, 10.0)
# A knee 2 sds beyond a typical residual, squared, in units of s_m: no easing does with less.
_LEAST_DRAIN = 8


def carried_curvature(evidence: Evidence, holds: Holds, limits: Limits) -> float:
    """alpha with Hessian U >= alpha H on the region, from the holds alone; 0 where none is proved."""
    bracket, (rows, weights) = _plain_bracket(evidence, limits), evidence.fit.solver.form.terms[0]
    best = 0.0
    for eta in _ETAS if bracket.is_valid else ():
        deficits = [bracket.deficit(eta, gamma) for gamma in _GAMMAS]
        found = [holds.drained(weights - dict(deficit.terms)[rows], deficit) for deficit in deficits]
        curvature = max((1 / hold.widening for hold in found if hold is not None), default=0.0)
        if curvature < best:
            break
        best = curvature
    return best


def fresh_curvature(evidence: Evidence, limits: Limits, least: float) -> float:
    """The same by an eigenvalue proof, which is begun only if alpha may reach `least`."""
    bracket = Bracket(evidence.anchor, evidence.fit, limits)
    if not bracket.is_valid:
        return 0.0
    return max(
        1 - bound_deviation(evidence.space, evidence.fit, bracket.deficit, evidence.basis, 1 - least), 0.0
    )


def may_close(evidence: Evidence) -> bool:
    """A forecast: whether the fit's floor bears the least drain, and the narrowest region that it leaves."""
    holds = Holds(evidence)
    anchor, floor = evidence.anchor, holds.fitted.floor
    if not _LEAST_DRAIN * (holds.unit_drain / floor).max() < 1:
        return False
    radius = math.sqrt(_LEAST_DRAIN * np.sum(evidence.spreads.norms / anchor.variances) + 100)
    deficit = _plain_bracket(evidence, evidence.limits(radius)).deficit(_ETAS[0], _GAMMAS[-1])
    return bool(np.all(atom_ceiling(deficit) < floor))


def _plain_bracket(evidence: Evidence, limits: Limits) -> Bracket:
    """About Q + A'WA, which the holds describe, whatever else H has."""
    fit = evidence.fit
    return Bracket(evidence.anchor, replace(fit, law=GaussianFit(row_weights=fit.row_weights)), limits)
