"""What is asked of a solve."""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

from scipy import sparse

from mixlap.arrays import Matrix
from mixlap.errors import InvalidProblem
from mixlap.spec import validation as check
from mixlap.spec.analyses import CorrectionRequest, DiagnosticsRequest
from mixlap.spec.credible_sets import CredibleSetRequest
from mixlap.spec.problem import Problem
from mixlap.spec.regression import Regression

METHODS = ("auto", "gaussian", "exact", "laplace", "mixture")
SOLVERS = ("auto", "dense", "sparse", "cholmod", "cg", "amg")
CERTIFICATES = ("auto", "whole")
# Each costs about as much as a solve, and a request names them in a few bytes.
MAX_CREDIBLE_SETS = 64


@dataclass(frozen=True, kw_only=True, eq=False)
class Options:
    """The keywords of `solve`.

    tolerance: the root-mean-square error asked for: of means, in posterior sds, and of sds, relative.
    failure_probability: the chance, over the solver's own random numbers, that any proved bound is wrong.
    seed: the same seed gives the same answer.
    method: "gaussian" is the self-consistent Gaussian and "exact" the exact sampler; "auto" gives the
        Gaussian unless its error is above the tolerance. "laplace" is the paper's Laplace approximation at
        the joint mode, and "mixture" its Gaussian mixture over draws of the whole operator.
    solver: "auto" lets the planner pick.
    certificate: "whole" tries to prove the bounds for the whole posterior at any cost.
    functionals: weights on the unknowns, one functional in each row, reported under the same certificate.
    evidence: report the marginal likelihood even where nothing is learned, and spend more on its accuracy.

    The rest ask for analyses with the solve. Each is also a method of the posterior.

    diagnostics: True, or a `DiagnosticsRequest`: the paper's effective dimensions and ratios.
    compare: set the answer beside the Laplace approximation and the operator taken as exact.
    correction: a `CorrectionRequest` for rows and products of the operator's posterior.
    credible_sets: one `CredibleSetRequest`, or several.
    """

    tolerance: float = 0.05
    failure_probability: float = 1e-3
    seed: int = 0
    method: str = "auto"
    solver: str = "auto"
    certificate: str = "auto"
    functionals: Any = None
    evidence: bool = False
    diagnostics: DiagnosticsRequest | None = None
    compare: bool = False
    correction: CorrectionRequest | None = None
    credible_sets: tuple[CredibleSetRequest, ...] = ()

    def __post_init__(self) -> None:
        for name, least, most in (("tolerance", 1e-10, 0.5), ("failure_probability", 1e-12, 0.5)):
            value = check.number(getattr(self, name), name)
            if not least <= value <= most:
                raise InvalidProblem(f"{name} is {value:g}; give a number from {least:g} to {most:g}.")
            check.store(self, **{name: value})
        if not isinstance(self.seed, Integral) or not 0 <= int(self.seed) < 2**63:
            raise InvalidProblem(f"seed is {self.seed!r}; give a whole number from 0 to 2**63 - 1.")
        check.require_choice(self.method, METHODS, "method")
        check.require_choice(self.solver, SOLVERS, "solver")
        check.require_choice(self.certificate, CERTIFICATES, "certificate")
        check.store(self, seed=int(self.seed), evidence=check.switch(self.evidence, "evidence"))
        if self.functionals is not None:
            check.store(self, functionals=functional_rows(self.functionals))
        self._check_analyses()

    def _check_analyses(self) -> None:
        if isinstance(self.diagnostics, bool):
            check.store(self, diagnostics=DiagnosticsRequest() if self.diagnostics else None)
        sets: Any = self.credible_sets or ()
        check.store(self, credible_sets=tuple(sets) if isinstance(sets, list | tuple) else (sets,))
        for name, values, kind, remedy in (
            ("diagnostics", [self.diagnostics], DiagnosticsRequest | None, "True or a DiagnosticsRequest"),
            ("compare", [self.compare], bool, "True or False"),
            ("correction", [self.correction], CorrectionRequest | None, "a CorrectionRequest"),
            ("credible_sets", self.credible_sets, CredibleSetRequest, "a CredibleSetRequest, or a list"),
        ):
            if not all(isinstance(value, kind) for value in values):
                raise InvalidProblem(f"{name} is of the wrong type; give {remedy}.")
        if len(self.credible_sets) > MAX_CREDIBLE_SETS:
            raise InvalidProblem(f"There are over {MAX_CREDIBLE_SETS} credible sets; ask for fewer at once.")

    @property
    def analysis_count(self) -> int:
        return sum(map(bool, (self.diagnostics, self.compare, self.correction, *self.credible_sets)))

    def without_analyses(self) -> Options:
        return replace(
            self, evidence=False, diagnostics=None, compare=False, correction=None, credible_sets=()
        )

    def require_fit(self, problem: Problem | Regression) -> None:
        """Refuse, before any work, what cannot be done for this problem."""
        if isinstance(problem, Regression):
            return problem.require_options(self)
        shape = problem.operator.shape
        if problem.has_family and self.method not in ("auto", "mixture"):
            raise InvalidProblem(
                f"The method {self.method} needs a fixed operator, and an operator with uncertain parameters "
                "gives a mixture; leave the method out, or fix the parameters."
            )
        if problem.has_family and (self.diagnostics or self.compare or self.correction):
            raise InvalidProblem(
                "Diagnostics, the comparison and the corrected operator need a fixed operator; "
                "find the parameters without them, then solve again with the parameters fixed."
            )
        if self.functionals is not None:
            require_functional_width(self.functionals, shape[1])
        for request in (self.diagnostics, self.correction):
            if request is not None:
                request.require_fit(shape)
        for ball in self.credible_sets:
            ball.require_width(shape[1])


def functional_rows(weights: Any) -> Matrix:
    """Weights as a matrix with one functional in each row."""
    if not sparse.issparse(weights):
        weights = check.real_array(weights, "The functionals")
    rows = check.matrix(weights.reshape(1, -1) if weights.ndim == 1 else weights, "The functionals")
    sizes = abs(rows).sum(axis=1)
    # A variance squares them, and could underflow to a bound of zero.
    check.require_positive(sizes[sizes > 0], "A functional's total weight")
    return rows


def require_functional_width(functionals: Matrix, unknowns: int) -> None:
    if functionals.shape[1] != unknowns:
        raise InvalidProblem(
            f"The functionals have {functionals.shape[1]} weights each, but there are {unknowns} unknowns; "
            "give one functional in each row, with one weight for each unknown."
        )
