"""Cuts a region down to where an envelope has its mass. Symbols are those of docs/certificates.md."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from mixlap.certificate.curvature import Local, Tail
from mixlap.certificate.envelope import Envelope
from mixlap.certificate.local import RATIO_ROUNDING, Evidence
from mixlap.certificate.minorant import mean_square_overshoot
from mixlap.certificate.region import Limits


@dataclass(frozen=True, eq=False)
class Round:
    """`limits` hold all the mass of the last region but `tail`."""

    limits: Limits
    tail: Tail
    gap: float
    is_eased: bool


def normaliser_level(evidence: Evidence, local: Local) -> float:
    """L with the integral of exp(-U) at least exp(-L) times that of exp(-u'Hu / 2), by Markov."""
    probe = evidence.probes[0]
    errors = probe.draws.errors
    logs = probe.log_ratios - (probe.gaps + local.omega * errors) * errors - local.ratio_error
    # The solves' errors are bounded only inside the region, so the largest weights give way for any strays.
    logs = np.sort(logs)[: probe.count - evidence.gaps.strays]
    return -float(special.logsumexp(logs, b=1 / probe.count)) - math.log(evidence.space.ledger.spend("level"))


def shrink(evidence: Evidence, limits: Limits, level: float, envelope: Envelope) -> Round | None:
    """One round on the region `limits`, on which the envelope holds. None where its gap is not finite."""
    anchor, bound, shift, widening = (
        evidence.anchor,
        envelope.bound,
        envelope.centre.shift,
        envelope.hold.widening,
    )
    easing = bound.weights - bound.least_weights
    overshoot, fisher, drift = 0.0, 0.0, envelope.centre.error
    if easing.any():
        room = bound.knees - np.abs(anchor.residuals_at(shift))
        overshoots = easing * mean_square_overshoot(room, np.sqrt(envelope.row_variances))
        overshoot, fisher = (
            float(overshoots.sum()),
            float(overshoots @ (easing * envelope.hold.spreads.gains)),
        )
        # Only with every residual short of its knee is the minorant even, but for its gradient.
        if np.any(room[easing > 0] < 0):
            fisher, drift = 0.0, drift + math.sqrt(fisher)
    gap = level - envelope.centre.energy + (envelope.volume + overshoot + fisher + drift**2) / 2
    gap += RATIO_ROUNDING * abs(bound.energy)
    offset = math.sqrt(widening) * drift + (0.0 if shift is None else evidence.fit.solver.form.norm(shift))
    if not math.isfinite(gap + offset):
        return None
    radius, tail = cut(max(gap, 0), offset, widening, anchor.constraint_count, evidence.shell_goal / 100)
    spreads = envelope.hold.spreads.least(evidence.spreads.scaled(widening))
    cut_limits = Limits.around(anchor, spreads, radius + drift, shift)
    return Round(limits.intersection(cut_limits), tail, gap, bool(easing.any()))


def cut(gap: float, offset: float, widening: float, constraints: int, allowed: float) -> tuple[float, Tail]:
    """A radius beyond which the tail is about `allowed`, and that tail.

    The posterior is at most exp(gap) times the envelope, under which a unit functional has a mean within
    `offset` and is sub-Gaussian with the variance `widening`.
    """

    def reach(radius: float) -> float:
        return (offset + math.sqrt(widening * (radius**2 + 2 * math.log(2 / constraints) + 2))) ** 2

    needed = 2 * (gap + math.log(constraints / allowed))
    radius = math.sqrt(needed + 2 * math.log(reach(math.sqrt(needed))))
    mass = constraints * math.exp(gap - radius**2 / 2)
    return radius, Tail(mass, mass * reach(radius))
