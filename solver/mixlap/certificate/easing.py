"""Chooses how far to ease a minorant. Any choice is valid, so nothing here needs a proof."""

from __future__ import annotations

import math

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.certificate.holds import Holds
from mixlap.certificate.local import Evidence
from mixlap.certificate.minorant import Easing, mean_square_overshoot
from mixlap.certificate.region import Limits

# The choices, on three axes: knees in sds, ways to pay for the drain on the c_m, and stretches.
_KNEES = np.arange(1.0, 7.0, 0.2)[:, None, None]
# It takes either this share of the rows' weight, or adds this multiple to the drain on the atoms.
_PAID = np.array([0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0, 0, 0, 0, 0])[:, None]
_FOLDED = np.array([0, 0, 0, 0, 0, 0, 0.03, 0.1, 0.3, 1, 3])[:, None]
_STRETCHES = np.array([1.5, 2.2, 4.0, 8.0])
_LEAST_KEPT = 0.05
# Once the variances grow by less than this, the aim is convexity on the next region, not its width.
_NEARLY_CLOSED = 0.6


def fresh_easing(evidence: Evidence, limits: Limits) -> Easing:
    """Balances the drain against the rows that pass their knees, where the drain's share is not yet known."""
    anchor = evidence.anchor
    growth = np.sum(limits.variance_range(anchor)[1] / anchor.variances - 1)
    knee = 1.1 * math.sqrt(2 * math.log(max(growth / 300, 10)))
    return Easing(5 * np.sqrt(evidence.spreads.directions), _knees(evidence, knee))


def carried_easing(evidence: Evidence, holds: Holds, limits: Limits) -> Easing | None:
    """The best next region, if all rows were like the average. None where the holds bear no drain.

    Variances are in units of s_m.
    """
    anchor, spreads, variances = evidence.anchor, evidence.spreads, evidence.anchor.variances
    growth = np.maximum(limits.variance_range(anchor)[1] / variances - 1, 0)
    loose = [holds.at(0.8 / (variances * (1 + stretch * growth))) for stretch in _STRETCHES]
    misfits, sds = np.abs(anchor.residuals) / np.sqrt(variances), np.sqrt(spreads.rows / variances)
    chi_square = misfits @ misfits
    drain = (
        _STRETCHES
        / (_STRETCHES - 1)
        * (chi_square + 2 * _KNEES * (misfits @ sds) + _KNEES**2 * (sds @ sds))
        / len(sds)
    )
    atoms = drain * (1 + _FOLDED)
    kept = 1 - atoms * np.array([(holds.unit_drain / hold.floor).max() for hold in loose])
    feasible, kept = kept > _LEAST_KEPT, np.maximum(kept, _LEAST_KEPT)
    if not feasible.any():
        return None
    unit = (holds.unit_weights * variances**2).mean()
    paid = drain / unit * holds.sway * (1 + _STRETCHES * growth.max())
    folded = (anchor.operator_variances / variances).max()
    allowances = np.where(_FOLDED > 0, folded, paid) / (_PAID + _FOLDED) + 1e-12
    near, far = 1 + allowances, (1 + _STRETCHES * growth.mean()) / (1 - _PAID)
    # The share of each weight that is left, where the lightest hold that can bears the drain.
    tight_kept = np.maximum(1 - atoms * (holds.unit_drain / holds.fitted.floor).max(), kept)
    rows_kept, tight_rows_kept = kept, tight_kept
    for lighter in holds.recent:
        share, weight = atoms * (holds.unit_drain / lighter.floor).max(), (lighter.weights * variances).max()
        rows_kept = np.maximum(rows_kept, (share < 1) * (1 - share * weight * far))
        tight_rows_kept = np.maximum(tight_rows_kept, (share < 1) * (1 - share * weight))
    eased, lost, gains = np.maximum(1 / near - 1 / far, 0), 1 - 1 / near, far / rows_kept
    overshoot = eased * (sds @ sds) * mean_square_overshoot(_KNEES, np.sqrt(near / tight_rows_kept))
    drift = np.sqrt(anchor.prior_misfit / kept) * lost
    trace = drain * np.sum(spreads.norms / variances) + drain / allowances * np.sum(
        spreads.directions / variances**2
    )
    twice_gap = (
        (chi_square + evidence.leverage) * lost
        + trace / np.sqrt(tight_kept)
        + overshoot * (1 + eased * gains)
    )
    squared_radius = (np.sqrt(twice_gap + drift**2 + 100) + drift) ** 2
    loss = squared_radius * np.array([(hold.spreads.tops / variances).mean() for hold in loose]) / kept
    if growth.mean() < _NEARLY_CLOSED:
        loss = squared_radius * gains * (1 + 2 * loss)
    loss = np.where(feasible & np.isfinite(loss), loss, np.inf)
    best = np.unravel_index(loss.argmin(), loss.shape)
    if loss[best] == math.inf:
        return None
    knee, way, stretch = best
    knees = _knees(evidence, _KNEES.flat[knee])
    return Easing(allowances[best] * variances, knees, float(_STRETCHES[stretch]), bool(_FOLDED.flat[way]))


def _knees(evidence: Evidence, sds: float) -> FloatArray:
    return np.abs(evidence.anchor.residuals) + sds * np.sqrt(evidence.spreads.rows)
