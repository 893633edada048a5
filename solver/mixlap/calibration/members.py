"""The ordinary problem that a family gives at each value of its parameters."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from mixlap.arrays import FloatArray
from mixlap.calibration.kinds import curve_of
from mixlap.computing import with_plan, workspace_of
from mixlap.errors import NotConverged, TooLarge
from mixlap.inference.descent import ROUGH_SHARE, averaged, descend, first_guess, weights_at
from mixlap.inference.workspace import Workspace
from mixlap.linalg.planner import Plan
from mixlap.linalg.solver import Solver
from mixlap.model.building import build
from mixlap.model.target import Target
from mixlap.operators.base import SPARSE_GRAM_COST, gram_work
from mixlap.progress import Monitor
from mixlap.spec.options import Options
from mixlap.spec.problem import Problem

# In BLAS multiplications: a factor that is worth making at every node, and all of a solve's optional nodes.
_CHEAP_FACTOR, _BUDGET = 2.5e9, 4e10
# What a node costs however small it is.
_OVERHEAD = 2e7
_MAX_SLOPE_ENTRIES = 250_000_000
_DESCENTS = 10


@dataclass(frozen=True, eq=False)
class Member:
    """The family at `values`. `center` is x_a, and `energy` is -phi_a plus a constant, the prior included."""

    values: FloatArray
    target: Target
    center: FloatArray
    energy: float

    @property
    def row_weights(self) -> FloatArray:
        return weights_at(self.target, self.center)


class Members:
    """All members share one plan, one ledger and one set of random streams, which are those of `space`."""

    def __init__(
        self, problem: Problem, options: Options, monitor: Monitor, start: FloatArray | None
    ) -> None:
        self.curve = curve = curve_of(problem.operator)
        if curve.count * sum(problem.operator.shape) > _MAX_SLOPE_ENTRIES:
            raise TooLarge(
                f"{curve.count:,} parameters need over {_MAX_SLOPE_ENTRIES:,} derivatives of the data and "
                "the unknowns; bin the data, or fix some parameters."
            )
        self.problem, self._start = problem, curve.mean if start is None else start
        monitor.stage("preparing", 0.03)
        built = build(replace(problem, operator=curve.member(self._start)), options.solver, monitor)
        if curve.has_own_operator and built.target.covariance is None:
            built = replace(built, target=replace(built.target, operator=curve.operator(self._start)))
        self.space = workspace_of(built, options, monitor)
        if np.ptp(self.space.target.prior.mean):
            # An image as the prior's mean says where the object lies.
            curve.held = curve.held[:, :0]
        work = _factor_work(self.space)
        self.has_cheap_factors = self.space.plan.is_direct and work <= _CHEAP_FACTOR
        if not self.has_cheap_factors:
            work = 10 * SPARSE_GRAM_COST * self.space.target.operator.work
        # How many nodes take a second or two.
        self.affordable = int(_BUDGET / (work + _OVERHEAD))

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (self.problem, self.space.options, self._start, self.space.plan)

    def target(self, values: FloatArray) -> Target:
        self.space.monitor.tick()
        first = self.space.target
        if values is self._start:
            return first
        if first.covariance is None:
            return replace(first, operator=self.curve.operator(values))
        # The rows' covariance may depend on their entries.
        problem = replace(self.problem, operator=self.curve.member(values))
        return build(problem, self.space.options.solver).target

    def prepare(self, target: Target, point: FloatArray, plan: Plan | None = None) -> Solver:
        """The solver for F_a = Q + A'WA, with the rows weighed as at `point`."""
        plan = plan or self.space.plan
        target = target.with_entries() if plan.is_direct else target
        return plan.prepare(target.precision(weights_at(target, point)), self.space.monitor)

    def first_point(self) -> FloatArray:
        target = self.space.target
        return target.prior.mean if target.covariance is None else first_guess(self.space)

    def settled(
        self, values: FloatArray, start: FloatArray, accuracy: float, plan: Plan | None = None
    ) -> tuple[Member, Solver]:
        """The member at `values`, with a solver of its own."""
        target = self.target(values)
        solver = self.prepare(target, start, plan)
        member = self.solve(values, target, start, solver, accuracy)
        return member, solver if target.covariance is None else self.prepare(target, member.center, plan)

    def solve(
        self, values: FloatArray, target: Target, start: FloatArray, solver: Solver, accuracy: float
    ) -> Member:
        """x_a to about `accuracy` sds, from `start`. `solver` may be a nearby member's."""
        objective = averaged(target, np.zeros((1, 1)))
        for _ in range(_DESCENTS):
            start, converged = descend(objective, start, solver, accuracy, ROUGH_SHARE)
            if converged:
                energy = float(target.energy(start[:, None])[0]) + self.curve.energy(values)
                return Member(values, target, start, energy)
            solver = self.prepare(target, start)
        raise NotConverged(
            f"The solution at the parameters {np.array2string(values, threshold=6)} did not converge; "
            "strengthen the prior on the unknowns, or narrow that on the parameters."
        )


def _rebuilt(problem: Problem, options: Options, start: FloatArray, plan: Plan) -> Members:
    members = Members(problem, options, Monitor(), start)
    members.space = with_plan(members.space, plan)
    return members


def _factor_work(space: Workspace) -> float:
    operator, unknowns = space.target.operator, space.target.unknowns
    entries = operator.entries()
    if not isinstance(entries, sparse.csr_array):
        return operator.work_if_dense + unknowns**3
    # A sparse factor is taken to cost what a grid's does.
    factoring = unknowns**3 if space.plan.solver == "dense" else 10 * SPARSE_GRAM_COST * unknowns**1.5
    return min(operator.work_if_dense, SPARSE_GRAM_COST * gram_work(entries)) + factoring
