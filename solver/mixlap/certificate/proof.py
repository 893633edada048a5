"""Tries the certificates that apply, and keeps the best."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from mixlap.certificate.closing import may_close
from mixlap.certificate.curvature import Distance, Local, with_tail
from mixlap.certificate.holds import dominance
from mixlap.certificate.local import Evidence, first_radius, prove_locally
from mixlap.certificate.theorem import laplace_distance
from mixlap.certificate.whole import bound_outside
from mixlap.inference.workspace import Workspace
from mixlap.posterior.report import Ellipsoid

# A larger bound on total variation is not called a certificate.
USEFUL_TV = 0.3
# Below these, every kind of round takes a few seconds at most: stored entries, and dense multiplications.
_CHEAP_ENTRIES = 1_200_000
_CHEAP_DENSE_WORK = 2e10
# Iterating on the prior alone is cheap where the operator costs this many times as much.
_LIGHT_PRIOR = 30


@dataclass(frozen=True, kw_only=True, eq=False)
class Proof:
    """`distance` is to the whole posterior or, with `radius`, to its part on the region of that radius."""

    name: str
    distance: Distance
    radius: float | None = None
    why_not_whole: str = ""
    curvature: float | None = None
    mass_outside: float = 0.0
    concentration: Ellipsoid | None = None


def is_useful(distance: Distance) -> bool:
    return distance.tv <= USEFUL_TV and math.isfinite(sum(vars(distance).values()))


def spares_no_cost(space: Workspace) -> bool:
    """Whether the whole posterior is tried by every means, and not only by those that cost little."""
    operator = space.target.operator
    if space.options.certificate == "whole":
        return True
    if space.plan.solver == "dense":
        return operator.work_if_dense + space.target.unknowns**3 <= _CHEAP_DENSE_WORK
    return operator.work + 10 * space.target.prior.operator.work <= _CHEAP_ENTRIES


def tries_whole(evidence: Evidence) -> bool:
    space = evidence.space
    return spares_no_cost(space) or (_has_cheap_prior(space) and may_close(evidence))


def prove(evidence: Evidence) -> Proof | str:
    """The best proof, or the condition that failed."""
    curved = _by_curvature(evidence)
    laplace = laplace_distance(evidence.space, evidence.fit)
    if laplace is None:
        return curved
    distance, concentration = laplace
    if isinstance(curved, Proof) and curved.radius is None:
        name = "laplace" if distance.tv < curved.distance.tv else curved.name
        return replace(
            curved, name=name, distance=curved.distance.least(distance), concentration=concentration
        )
    return (
        Proof(name="laplace", distance=distance, concentration=concentration)
        if is_useful(distance)
        else curved
    )


def _by_curvature(evidence: Evidence) -> Proof | str:
    space = evidence.space
    if not evidence.gaps.rms <= 2 * USEFUL_TV:
        return f"the exact gradient is {evidence.gaps.rms:.2g} sds from the Gaussian's, too far for a proof"
    if not evidence.floor.value > 0:
        return "the posterior precision has no proved floor"
    space.monitor.stage("bounding the curvature", 0.85)
    radius = first_radius(evidence)
    local = prove_locally(evidence, radius)
    if radius > evidence.least_radius and (local is None or not is_useful(local.distance)):
        local = prove_locally(evidence, evidence.least_radius)
    if local is None:
        return f"the density is not proved log-concave within {evidence.least_radius:.1f} sds of the solution"
    if not is_useful(local.distance):
        return f"the bound on total variation is {local.distance.tv:.2g}, above {USEFUL_TV}"
    whole = _extend(evidence, local)
    if isinstance(whole, Proof):
        return whole
    return Proof(
        name="curvature",
        distance=local.distance,
        radius=local.radius,
        why_not_whole=whole,
        curvature=local.alpha,
    )


def _extend(evidence: Evidence, local: Local) -> Proof | str:
    """From the region to the whole posterior, which needs a nearly empty shell."""
    if not tries_whole(evidence):
        return "it was not tried at this size (certificate 'whole' tries it)"
    evidence.space.monitor.stage("bounding the mass elsewhere", 0.95)
    is_thorough = spares_no_cost(evidence.space)
    for _ in range(3 if is_thorough else 1):
        if local.shell <= 100 * evidence.shell_goal:
            break
        wider = prove_locally(evidence, local.radius_for(evidence.shell_goal))
        if wider is None or not is_useful(wider.distance) or wider.shell >= local.shell:
            break
        local = wider
    if local.shell > 0.01:
        return "the curvature falls too fast to show that the region's boundary carries no mass"
    tail = bound_outside(evidence, local, is_thorough)
    if isinstance(tail, str):
        return tail if is_thorough else f"{tail} (certificate 'whole' tries harder)"
    distance = with_tail(local.distance, tail)
    if not is_useful(distance):
        return f"its bound on total variation is {distance.tv:.2g}, above {USEFUL_TV}"
    return Proof(name="curvature", distance=distance, curvature=local.alpha, mass_outside=tail.mass)


def _has_cheap_prior(space: Workspace) -> bool:
    """Whether a floor under the prior costs little beside the rest of the solve."""
    prior = space.target.prior
    if dominance(prior).min() > 0:
        return True
    is_light = space.plan.is_direct or space.target.operator.work >= _LIGHT_PRIOR * prior.operator.work
    return is_light and not prior.nullity
