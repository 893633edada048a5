"""Takes up a finished solve again."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.computing import with_plan, workspace
from mixlap.errors import InvalidProblem
from mixlap.estimators.gaussian import CentredGaussian
from mixlap.inference.curved import precision_of
from mixlap.inference.fit import bounded_gaussian
from mixlap.inference.workspace import Workspace
from mixlap.joint.expansion import Expansion
from mixlap.joint.fisher import fisher_gaussian
from mixlap.linalg import planner
from mixlap.linalg.ratio import Ratio
from mixlap.linalg.solver import Factor
from mixlap.model.target import Target
from mixlap.posterior.mixture import Mixture
from mixlap.posterior.result import Draws, GaussianFit, Posterior
from mixlap.progress import Monitor
from mixlap.reuse import reused
from mixlap.spec.problem import Problem

# Draws over which the rows' weights are averaged.
_WEIGHING_DRAWS = 64
# The lightest components are left out of an average while they hold less than this share of the tolerance.
_NEGLIGIBLE_SHARE = 0.01
# Proving a floor under the precision costs far more than one solve, and serves every later question. A
# posterior may have two: for its precision with the rows' tilts, and without.
_FLOORS: WeakKeyDictionary[Posterior, dict[bool, Ratio]] = WeakKeyDictionary()


def problem_of(posterior: Posterior) -> Problem:
    if posterior.problem is None:
        raise InvalidProblem(
            "This posterior has no problem attached, and this question needs one; ask the posterior that "
            "solve returned, or give the problem again with mixlap.load(path, problem=problem)."
        )
    return posterior.problem


def require_one_each(values: FloatArray, posterior: Posterior) -> None:
    if values.size != posterior.mean.size:
        raise InvalidProblem(
            f"There are {values.size:,} weights, but {posterior.mean.size:,} unknowns; give one for each."
        )


def reopened(posterior: Posterior, monitor: Monitor) -> Workspace:
    """A workspace for the posterior's problem, which does not iterate where its solve could not."""
    return _planned_as(posterior, workspace(problem_of(posterior), posterior.options, monitor))


def _planned_as(posterior: Posterior, space: Workspace) -> Workspace:
    rescued = planner.rescue(space.target.operator, space.plan) if posterior.solver == "dense" else None
    return space if rescued is None else with_plan(space, rescued)


def fitted_gaussian(space: Workspace, posterior: Posterior) -> CentredGaussian:
    law = posterior.law
    assert isinstance(law, GaussianFit)
    if posterior.method == "laplace":
        # Its precision has a negative term, which iterative solvers cannot draw from directly.
        return fisher_gaussian(space, Expansion(space.target, posterior.mean))
    return _gaussian_of(space, posterior, law)


@dataclass(frozen=True, eq=False)
class Linearisation:
    """A part of the posterior with the precision Q + A' diag(row_weights) A.

    Within a mixture's cell, the parameters add the covariance `spread @ spread.T`.
    """

    weight: float
    target: Target
    row_weights: FloatArray
    gaussian: CentredGaussian
    spread: FloatArray | None = None


def linearisations(
    posterior: Posterior, monitor: Monitor, *, spread: bool = False
) -> Iterator[Linearisation]:
    """A mixture's components, one at a time, or else the one that stands for the whole posterior."""
    law = posterior.law
    if isinstance(law, Mixture):
        yield from _components(posterior, law, monitor, spread)
        return
    space = reopened(posterior, monitor)
    if isinstance(law, Draws):
        chosen = space.streams.fresh("weighing").choice(len(law.weights), _WEIGHING_DRAWS, p=law.weights)
        weights = (1 / space.target.variances(np.ascontiguousarray(law.values[chosen].T))).mean(axis=1)
    else:
        weights = law.row_weights
    yield Linearisation(
        1.0, space.target, weights, _gaussian_of(space, posterior, GaussianFit(row_weights=weights))
    )


def _gaussian_of(space: Workspace, posterior: Posterior, law: GaussianFit) -> CentredGaussian:
    """A server decodes the posterior afresh for each question, so there only its content can recall it."""
    target, options, is_tilted = space.target, posterior.options, law.tilts is not None

    def prepared() -> CentredGaussian:
        if is_tilted:
            directions = None if target.covariance is None else target.covariance.directions(posterior.mean)
            solver = space.prepare(precision_of(target, law, directions))
        else:
            solver = space.prepare(target.precision(law.row_weights))
        if isinstance(solver, Factor):
            return CentredGaussian(solver, None)
        floors = _FLOORS.setdefault(posterior, {})
        if is_tilted not in floors:
            floors[is_tilted] = space.floor(solver)
        return CentredGaussian(solver, floors[is_tilted])

    chances, spent = (options.seed, options.failure_probability), space.ledger.spent
    inputs = "question", posterior.problem, options.solver, space.plan, chances, law, posterior.mean
    gaussian = reused(inputs, prepared)
    if gaussian.floor is not None and space.ledger.spent == spent:
        # An earlier question's floor may be wrong too, and what follows must not depend on who proved it.
        space.ledger.spend("ratios")
        space.streams.fresh("ratio")
    return gaussian


def _components(
    posterior: Posterior, law: Mixture, monitor: Monitor, spread: bool
) -> Iterator[Linearisation]:
    from mixlap.calibration.members import Member, Members
    from mixlap.calibration.tangent import Tangent

    order = np.argsort(law.weights)
    is_kept = np.cumsum(law.weights[order]) > _NEGLIGIBLE_SHARE * posterior.options.tolerance
    nodes = order[-1:] if law.is_homogeneous else order[is_kept]
    members = Members(problem_of(posterior), posterior.options, monitor, law.nodes[order[-1]])
    members.space = _planned_as(posterior, members.space)
    sizes, axes = np.linalg.eigh(law.cell_covariance)
    for done, node in enumerate(nodes):
        values, center = law.nodes[node], law.means[node, : posterior.mean.size]
        member = Member(values, members.target(values), center, np.nan)
        solver = members.prepare(member.target, center)
        slopes = Tangent(members.curve, member, solver).slopes if spread and sizes.any() else None
        yield Linearisation(
            law.weights[node] / law.weights[nodes].sum(),
            member.target,
            member.row_weights,
            bounded_gaussian(members.space, solver),
            None if slopes is None else slopes @ (axes * np.sqrt(sizes.clip(0))),
        )
        monitor.advance((done + 1) / len(nodes))
