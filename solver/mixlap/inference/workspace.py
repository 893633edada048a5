"""What the stages of one solve share."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mixlap.arrays import FloatArray, Matrix
from mixlap.ledger import Ledger
from mixlap.linalg.dense import DenseFactor
from mixlap.linalg.forms import Form
from mixlap.linalg.planner import Plan
from mixlap.linalg.ratio import Ratio, bound_floor, bound_ratio
from mixlap.linalg.solver import Factor, Solver
from mixlap.model.target import Target
from mixlap.progress import Monitor
from mixlap.randomness import Streams
from mixlap.spec.options import Options

_DENSE_AID = 4096


@dataclass(frozen=True, eq=False)
class Workspace:
    target: Target
    plan: Plan
    options: Options
    monitor: Monitor
    # Why nothing can be proved about this problem; else empty.
    void_proofs: str = ""

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.options.failure_probability)

    @cached_property
    def streams(self) -> Streams:
        return Streams(self.options.seed)

    @property
    def tolerance(self) -> float:
        return self.options.tolerance

    @property
    def functionals(self) -> Matrix | None:
        return self.options.functionals

    def outputs(self, block: FloatArray) -> FloatArray:
        """All that is reported: the unknowns, then the functionals."""
        return block if self.functionals is None else np.concatenate([block, self.functionals @ block])

    def replanned(self, plan: Plan, target: Target) -> Workspace:
        """A second try goes on from the failure probability and random numbers that the first used."""
        return self._continued(replace(self, plan=plan, target=target))

    def with_method(self, method: str) -> Workspace:
        return self._continued(replace(self, options=replace(self.options, method=method)))

    def _continued(self, other: Workspace) -> Workspace:
        vars(other).update(ledger=self.ledger, streams=self.streams)
        return other

    def prepare(self, form: Form, like: Solver | None = None) -> Solver:
        """`like` is a solver for a form that may be near enough to share its preparation."""
        return (like and like.adapted(form)) or self.plan.prepare(form, self.monitor)

    @property
    def can_factor(self) -> bool:
        return self.plan.is_direct or (
            self.target.unknowns <= _DENSE_AID and self.target.operator.entries() is not None
        )

    def factor(self, source: Form | Solver) -> Factor:
        """For the rare steps that need a determinant, whatever the plan. Requires `can_factor`."""
        solver = self.prepare(source) if isinstance(source, Form) and self.plan.is_direct else source
        if isinstance(solver, Factor):
            return solver
        return DenseFactor(solver if isinstance(solver, Form) else solver.form)

    def floor(self, solver: Solver, start: FloatArray | None = None) -> Ratio:
        return bound_floor(solver, self.streams.fresh("ratio"), self.ledger.spend("ratios"), start)

    def ratio(
        self,
        numerator: Form,
        solver: Solver,
        slack: float,
        start: FloatArray | None = None,
        useless: float = 1e300,
    ) -> Ratio:
        generator, failure = self.streams.fresh("ratio"), self.ledger.spend("ratios")
        return bound_ratio(numerator, solver, generator, failure, slack=slack, start=start, useless=useless)

    def affordable(self, multiplications: float, least: int, most: int) -> int:
        """How many evaluations of the density fit in this much work."""
        target = self.target
        each = 4 * target.operator.work + target.prior.operator.work + 40 * sum(target.operator.shape)
        return int(np.clip(multiplications / each, least, most))
