"""The data's covariance as a sum of parts, each with a log variance to be learned.

    Cov(data) = exp(t_noise) N + exp(t_operator) diag(v) + exp(t_prior) A inv(Q(exp(t_length))) A'

N is the noise as described, and v_m the posterior mean of x'C_m x. A part that the problem states has t = 0.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mixlap.arrays import FloatArray, Matrix
from mixlap.learning.seen import can_be_cut, cut_down
from mixlap.linalg import planner
from mixlap.linalg.solver import Solver
from mixlap.model.building import build, plan_for
from mixlap.model.fields import FieldRoots
from mixlap.model.precisions import from_root
from mixlap.model.prior import PriorTerm
from mixlap.progress import Monitor
from mixlap.spec.fields import Field
from mixlap.spec.options import Options
from mixlap.spec.priors import GaussianPrior, Prior
from mixlap.spec.problem import Problem
from mixlap.spec.scales import filled, left_out

NOISE, OPERATOR, PRIOR, LENGTH = range(4)
PARTS = {
    "noise_sd": NOISE,
    "noise_scale": NOISE,
    "operator_sd": OPERATOR,
    "operator_relative_sd": OPERATOR,
    "prior_strength": PRIOR,
    "prior_sd": PRIOR,
    "prior_length": LENGTH,
}
# A value is exp(t) to this power.
POWERS = dict.fromkeys(PARTS, 0.5) | {"prior_strength": -1.0, "prior_length": 1.0}
# The step in a log variance or a log length for a finite difference.
STEP = 1e-3


@dataclass(frozen=True, eq=False)
class Shape:
    """Q at one length. It is `exp(log_scale)` times the precision of a field with unit variance."""

    prior: PriorTerm
    root: Matrix | None = None
    log_scale: float = 0.0


class Model:
    """`names` says, by part, what is learned. `fitted` parameters of the operator have used up some data."""

    def __init__(self, problem: Problem, options: Options, monitor: Monitor, fitted: int = 0) -> None:
        self.problem, self.monitor, self.fitted = problem, monitor, fitted
        self.names = {PARTS[name]: name for name in left_out(problem)}
        self.free = sorted(self.names)
        field, provisional = problem.prior, filled(problem, dict.fromkeys(self.names.values(), 1.0))
        if isinstance(field, Field):
            # A field is dear to build, so a stand-in serves until it is known how much of it is needed.
            provisional = replace(provisional, prior=GaussianPrior(1.0, mean=field.mean), layout=None)
        built = build(provisional, options.solver, monitor, is_provisional=True)
        self.target = built.target
        self._last: tuple[float, Shape] | None = None
        if isinstance(field, Field):
            self._take_field(field, may_cut=options.solver in ("auto", "dense"))
        self.parts = sorted(
            {NOISE, PRIOR, *self.names, *([] if self.target.covariance is None else [OPERATOR])}
        )
        self.replan(plan_for(replace(built, target=self.target), options))
        self.seen = np.ones(len(problem.data), bool) if problem.missing is None else ~problem.missing

    def _take_field(self, field: Field, may_cut: bool) -> None:
        self.roots: FieldRoots
        if may_cut and can_be_cut(field, self.target):
            self.target, self.roots = cut_down(field, self.target)
            self._about: Prior = GaussianPrior(1.0)
        else:
            self.roots, self._about = FieldRoots(field), self.problem.prior
        first = self.length_prior[0] if LENGTH in self.names else 0.0
        self.target = replace(self.target, prior=self.shape(first).prior)

    def replan(self, plan: planner.Plan) -> None:
        self.plan = plan
        if plan.is_direct:
            self.target = self.target.with_entries()

    @cached_property
    def offsets(self) -> FloatArray:
        """The data less what the prior's mean predicts."""
        return self.seen * self.target.residuals(self.target.prior.mean[:, None])[:, 0]

    @cached_property
    def length_prior(self) -> tuple[float, float]:
        """The mean and sd of the log length: two sds reach from the unknowns' spacing to their extent."""
        places = self.roots.places
        extent = float(np.linalg.norm(places.max(axis=0))) or 1.0
        reach = math.log(len(places)) / max(int(np.count_nonzero(places.max(axis=0))), 1)
        return math.log(extent) - reach / 2, max(reach / 4, 1.0)

    def shape(self, log_length: float) -> Shape:
        """A length that is given has the log 0."""
        field = self.problem.prior
        if not isinstance(field, Field):
            return Shape(self.target.prior)
        if self._last is None or self._last[0] != log_length:
            root, log_determinant, log_scale = self._root(field, log_length)
            built = from_root(root, log_determinant, is_upper=True)
            self._last = (
                log_length,
                Shape(PriorTerm(self._about, root.shape[0], built=built), root, log_scale),
            )
        return self._last[1]

    def log_scale(self, log_length: float) -> float:
        """That of the shape, for less work."""
        assert isinstance(self.problem.prior, Field)
        return self._root(self.problem.prior, log_length)[2]

    def _root(self, field: Field, log_length: float) -> tuple[Matrix, float, float]:
        """With log det Q, and the log scale.

        Where the sd is learned with the length, Q keeps its determinant: the data fix that far better.
        """
        root = self.roots.at(math.exp(log_length) if LENGTH in self.names else field.length)
        size, sd = root.shape[0], field.sd or 1.0
        log_determinant = float(2 * np.log(root.diagonal() / sd).sum())
        log_scale = -log_determinant / size if {PRIOR, LENGTH} <= self.names.keys() else 0.0
        root *= math.exp(log_scale / 2) / sd
        return root, log_determinant + size * log_scale, log_scale

    def prepare(self, prior: PriorTerm, weights: FloatArray) -> Solver:
        """For Q + A' diag(weights) A."""
        form = replace(self.target, prior=prior).precision(weights)
        if self.plan.solver == "dense" and self.target.covariance is None:
            # The weights change only by a factor, so one Gram matrix serves every step.
            dense = self._gram * (weights[0] * self.target.noise_variance[0])
            entries = prior.operator.entries()
            if isinstance(entries, np.ndarray):
                dense += entries
            else:
                pattern = prior.matrix.tocoo()
                dense[pattern.coords] += pattern.data
            vars(form)["dense"] = dense
        return self.plan.prepare(form, self.monitor)

    @cached_property
    def _gram(self) -> FloatArray:
        return self.target.operator.gram(1 / self.target.noise_variance)
