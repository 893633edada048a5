"""Bounds the posterior outside the local region: the order of the rounds, cheapest first."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from mixlap.certificate.closing import carried_curvature, fresh_curvature
from mixlap.certificate.curvature import Local, Tail, convex_tail
from mixlap.certificate.cut import normaliser_level, shrink
from mixlap.certificate.envelope import Envelope, Envelopes
from mixlap.certificate.holds import Holds
from mixlap.certificate.local import Evidence
from mixlap.certificate.region import Limits
from mixlap.errors import NotConverged
from mixlap.linalg.solver import NotDefinite

_MOST_ROUNDS = 80
# A gap above this is mostly the rows' sum, which easing removes.
_EASE_FROM_GAP = 80
# A width is the mean log of the rows' largest variances over the fit's. Below these, in turn: carried easing
# may work, fresh easing may work, convexity is tried, and a plain round gains less than an eased one.
_WIDE, _EASE_FROM_WIDTH, _CLOSE_FROM_WIDTH, _NARROW = 7.0, 4.5, 1.5, 1.0
# Plain rounds that may be made where the cost must stay below the rest of the solve's.
_FEW_FLOORS = 4
# Any curvature will do, but one below this adds to the bounds on sds.
_AMPLE_CURVATURE = 0.2
# About the share of the rows' weights that the closing keeps.
_CLOSING_SHARE = 0.2


def bound_outside(evidence: Evidence, local: Local, is_thorough: bool) -> Tail | str:
    """The posterior's tail outside the local region, or the condition that failed."""
    holds, space = Holds(evidence), evidence.space
    rounds, envelopes = _Rounds(evidence, local), Envelopes(evidence, holds)
    if not rounds.advance(envelopes.plain):
        return "the prior is not positive definite"
    for count in range(_MOST_ROUNDS):
        space.monitor.advance(1 - 0.8 ** (count + 1))
        if not rounds.has_room:
            return "the envelopes leave no room for the posterior near this solution"
        eases, is_close = rounds.wants_easing, rounds.width < _CLOSE_FROM_WIDTH
        if eases:
            if rounds.width < _NARROW and rounds.close(carried_curvature(evidence, holds, rounds.hull), 0.02):
                break
            if rounds.advance(envelopes.carried, 0.04 if is_close else 0.12):
                continue
        if rounds.close(0.0, 0.1):
            break
        if (
            is_thorough
            and is_close
            and rounds.close(fresh_curvature(evidence, rounds.hull, _AMPLE_CURVATURE), 0.1)
        ):
            break
        if eases and rounds.width < _NARROW and _add_closing_floor(evidence, holds, rounds.limits):
            continue
        dearer: list[Callable[[Limits], Envelope | None]] = [envelopes.plain]
        if is_thorough and eases and rounds.width < _EASE_FROM_WIDTH:
            dearer.insert(rounds.width >= _NARROW, envelopes.eased)
        elif not is_thorough and not _is_worth_a_floor(rounds.width, len(holds.proved)):
            dearer = []
        if not any(rounds.advance(build) for build in dearer):
            if is_thorough or is_close:
                rounds.close(fresh_curvature(evidence, rounds.hull, 0.01), 0.1)
            break
    return rounds.outcome


def _is_worth_a_floor(width: float, floors: int) -> bool:
    """The first floor after the prior's gains most, so a region that it leaves wide is given up."""
    return floors == 1 or (floors < _FEW_FLOORS and _NARROW <= width < _WIDE)


def _add_closing_floor(evidence: Evidence, holds: Holds, limits: Limits) -> bool:
    """Floors are very concave in the weights, so those far from the closing's own serve it badly."""
    weights = _CLOSING_SHARE / limits.variance_range(evidence.anchor)[1]
    if np.mean(holds.proved[-1].weights / weights) < 0.3:
        with suppress(NotDefinite, NotConverged):
            holds.prove(weights)
            return True
    return False


class _Rounds:
    """`limits` hold all the mass but `tail`. `outcome` is the best bound so far, or why there is none."""

    def __init__(self, evidence: Evidence, local: Local) -> None:
        self._evidence, self._local, self._level = evidence, local, normaliser_level(evidence, local)
        self._inner = evidence.limits(local.radius)
        self.limits, self.tail, self.width = Limits.whole_space(evidence.anchor), Tail(), math.inf
        self.has_room, self.wants_easing = True, False
        self.outcome: Tail | str = (
            "the density is not proved log-concave on the narrowest region that is proved to hold the mass"
        )

    @property
    def hull(self) -> Limits:
        return self.limits.hull(self._inner)

    def advance(self, build: Callable[[Limits], Envelope | None], least_gain: float = 0.04) -> bool:
        """Cuts by one more envelope, and says whether the width fell by this share."""
        anchor, found = self._evidence.anchor, None
        with suppress(NotDefinite, NotConverged):
            if (envelope := build(self.limits)) is not None:
                found = shrink(self._evidence, self.limits, self._level, envelope)
        if found is None:
            return False
        self.limits, self.tail = found.limits, self.tail + found.tail
        least, most = self.limits.variance_range(anchor)
        self.has_room = bool(np.all(most >= least * (1 - 1e-12)))
        if not self.has_room:
            return True
        self.width, previous = float(np.log(most / anchor.variances).mean()), self.width
        self.wants_easing = (found.is_eased or found.gap > _EASE_FROM_GAP) and self.width < _WIDE
        return previous - self.width > least_gain * min(self.width, 3)

    def close(self, curvature: float, enough: float) -> bool:
        """Takes a curvature proved on `hull`. Says whether it is ample, or the best tail's moment is within
        the share `enough` of the tolerance."""
        if curvature > 0:
            rest = convex_tail(self._local, curvature)
            if isinstance(self.outcome, str):
                self.outcome = (
                    "too much mass lies near the region's boundary" if rest is None else self.tail + rest
                )
            elif rest is not None:
                self.outcome = min(self.outcome, self.tail + rest, key=lambda tail: tail.moment)
        if isinstance(self.outcome, str):
            return False
        return curvature >= _AMPLE_CURVATURE or self.outcome.moment <= enough * self._evidence.space.tolerance
