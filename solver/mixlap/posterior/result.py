"""A posterior: its summaries, and the Gaussian, the mixture or the draws that they came from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.posterior.analyses import Comparison, Correction, Diagnostics
from mixlap.posterior.asking import Asking
from mixlap.posterior.credible_sets import CredibleSet
from mixlap.posterior.learned import Learned
from mixlap.posterior.mixture import Mixture, Parameter
from mixlap.posterior.operator_mixture import OperatorMixture
from mixlap.posterior.places import flattened
from mixlap.posterior.regression import RegressionFit
from mixlap.posterior.report import Certificate, Note
from mixlap.progress import ProgressCallback
from mixlap.spec import validation as check
from mixlap.spec.layouts import Coordinate, Layout
from mixlap.spec.options import Options
from mixlap.spec.problem import Problem
from mixlap.spec.questions import AnalysisQuestion, Question

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, kw_only=True, eq=False)
class Marginals:
    """Means and sds, in the units of x, with bounds on numerical and approximation error together.

    The exact mean is within `mean_error` of `mean`, and the exact sd between `sd_lower` and `sd_upper`.
    """

    mean: FloatArray
    sd: FloatArray
    mean_error: FloatArray
    sd_lower: FloatArray
    sd_upper: FloatArray

    def part(self, outputs: slice | int) -> Marginals:
        return Marginals(**{name: values[outputs] for name, values in vars(self).items()})


@dataclass(frozen=True, kw_only=True, eq=False)
class GaussianFit:
    """The Gaussian centred on the posterior's `mean`, by the terms of its precision.

    That is `Q + sum_m row_weights[m] d_m d_m' + spread_weights[m] c_m c_m' + covariance_weights[m] C_m`,
    where A_m and C_m are the mean and covariance of the operator's row m, `c_m = C_m mean` and
    `d_m = A_m + tilts[m] c_m`. The last three fields are all set or all None, which stands for zero.
    """

    row_weights: FloatArray
    tilts: FloatArray | None = None
    spread_weights: FloatArray | None = None
    covariance_weights: FloatArray | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Draws:
    """Draws of x, one in each row, with weights that sum to 1 and their effective number."""

    values: FloatArray
    weights: FloatArray
    effective_count: float


@dataclass(frozen=True, kw_only=True, eq=False)
class Posterior(Asking):
    """The answer to a problem.

    method: what gave it: "gaussian", "reweighted", "exact", "laplace" or "mixture".
    solver: "dense", "sparse", "cholmod", "cg" or "amg"; `plan` says why, in a sentence.
    grid: the shape of the image that the unknowns fill, where the prior has one.
    parameters: the posterior of each parameter of a family of operators, by its name.
    learned: the scales that the problem left out, with their intervals, and the evidence.
    operator_mixture: the components of method="mixture".
    diagnostics, comparison, correction, credible_sets: the analyses that were asked for.
    regression: what a regression adds, whose unknowns are its intercept and slopes.
    layout, data_layout: the coordinates and units of the unknowns and of the data, where they are known.
    notes: what else a reader should know, such as what the sds leave out or an analysis that failed.

    The last three fields never travel to or from a server.

    problem: needed by the questions that compute something new.
    asker: answers those questions in its place, as the server that holds this posterior does.
    fingerprint: recognises the problem of a posterior that was saved without it.
    """

    unknowns: Marginals
    functionals: Marginals | None
    certificate: Certificate
    law: GaussianFit | Draws | Mixture
    method: str
    solver: str
    plan: str
    options: Options
    grid: tuple[int, ...] | None
    parameters: dict[str, Parameter] = field(default_factory=dict)
    learned: Learned | None = None
    operator_mixture: OperatorMixture | None = None
    diagnostics: Diagnostics | None = None
    comparison: Comparison | None = None
    correction: Correction | None = None
    credible_sets: tuple[CredibleSet, ...] = ()
    regression: RegressionFit | None = None
    layout: Layout | None = None
    data_layout: Layout | None = None
    notes: tuple[Note, ...] = ()
    problem: Problem | None = field(default=None, repr=False)
    asker: Callable[[Question, ProgressCallback | None], Any] | None = field(default=None, repr=False)
    fingerprint: str | None = field(default=None, repr=False)

    def __repr__(self) -> str:
        """Short, since a notebook shows it after every solve."""
        shape = "x".join(map(str, self.frame.shape))
        return f"<Posterior of {shape} unknowns: {self.certificate.status.value}, method {self.method}>"

    @property
    def frame(self) -> Layout:
        """`layout`, or else the unknowns by their indices."""
        return self.layout or Layout.of_shape(self.grid or (self.mean.size,))

    @property
    def data_frame(self) -> Layout:
        """`data_layout`, or else the data by their indices."""
        misfit = self.certificate.misfit
        count = misfit.data_count if misfit.residuals is None else misfit.residuals.size
        return self.data_layout or Layout((Coordinate("datum", np.arange(count)),))

    def image(self, values: Any) -> FloatArray:
        """Values over the unknowns, such as `mean` or draws, in the grid's shape. A masked cell is NaN."""
        return self.frame.image(values)

    @property
    def mean(self) -> FloatArray:
        return self.unknowns.mean

    @property
    def sd(self) -> FloatArray:
        return self.unknowns.sd

    @property
    def mean_error(self) -> FloatArray:
        return self.unknowns.mean_error

    @property
    def sd_lower(self) -> FloatArray:
        return self.unknowns.sd_lower

    @property
    def sd_upper(self) -> FloatArray:
        return self.unknowns.sd_upper

    def ask(self, question: Question, progress: ProgressCallback | None = None) -> Any:
        """The answer to a question that is given as data."""
        from mixlap.posterior.lookups import looked_up

        if (known := looked_up(self, question)) is not None:
            return known
        if self.asker is None:
            from mixlap.queries import answer

            return answer(self, question, progress)
        found = self.asker(question, progress)
        if isinstance(question, AnalysisQuestion):
            # The server knows nothing of what was added here since the solve.
            asked = question.options
            wanted = {
                "diagnostics": asked.diagnostics,
                "comparison": asked.compare,
                "correction": asked.correction,
                "credible_sets": asked.credible_sets,
            }
            return replace(self, **{name: getattr(found, name) for name in wanted if wanted[name]})
        return found

    def _place(self, given: Any) -> Any:
        if self.regression is None or not isinstance(given, str):
            return given
        names = self.regression.coefficient_names
        check.require_choice(given, names, "The coefficient")
        return names.index(given)

    def _new_rows(self, rows: Any) -> Any:
        return flattened(self.frame, rows) if self.regression is None else self.regression.covariates_of(rows)

    def _as_number(self) -> Posterior:
        """A posterior of one unknown, with numbers in place of its arrays."""
        law = self.law
        if isinstance(law, Draws):
            law = replace(law, values=law.values[:, 0])
        elif isinstance(law, Mixture):
            law = law.part(0)
        return replace(self, unknowns=self.unknowns.part(0), law=law)

    def summary(self) -> dict[str, Any]:
        """Everything but the arrays, ready for JSON."""
        from mixlap.posterior.summary import summary

        return summary(self)

    def plot(self, path: str | PathLike[str] | None = None, *, through: Any = None) -> Figure:
        """Draw the posterior, and write the picture to `path` if one is given.

        `through` is the pixel that the profiles cross, and that a volume's slice holds. None: the middle one.
        """
        from mixlap.posterior.pictures import plot

        return plot(self, path, through=through)

    def save(
        self, path: str | PathLike[str], *, problem: bool | None = None, draws: int | None = None
    ) -> None:
        """Write an .npz or NetCDF .nc file, which `mixlap.load` opens whole.

        problem: whether the file holds the problem, with its data. None: unless it is large or has functions.
        draws: how many a NetCDF file holds for ArviZ. None: from 32 to 1,000, by their cost.
        """
        from mixlap.io.results import save

        save(self, path, problem, draws)
