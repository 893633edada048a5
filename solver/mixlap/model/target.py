"""The exact marginal of the unknowns, with the operator integrated out."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.linalg.forms import Form
from mixlap.model.covariance import RowCovariance
from mixlap.model.prior import PriorTerm
from mixlap.operators.base import Operator, column_dots
from mixlap.operators.blocks import add_to, by_slabs, dots, shifted
from mixlap.operators.stored import stored_operator
from mixlap.spec.grids import Mask


@dataclass(frozen=True, eq=False)
class Target:
    """The density exp(-U), where, with A the rows' mean, r = data - A x and s_m = noise_variance_m + x'C_m x,

    U(x) = sum_m (r_m**2 / s_m + log s_m) / 2 + (x - x0)'Q(x - x0) / 2.

    The log is taken of s over the noise variance, which keeps U free of the data's units.

    `missing` marks the rows whose noise is so large only because they were not measured. Where correlated
    data were whitened, `log_jacobian` turns the log density of `data` into that of the user's data, and
    `noise_rounding` allows for the relative error of the noise's precision in any direction.
    """

    operator: Operator
    data: FloatArray
    noise_variance: FloatArray
    prior: PriorTerm
    covariance: RowCovariance | None
    missing: Mask | None = None
    log_jacobian: float = 0.0
    noise_rounding: float = 0.0

    @property
    def data_count(self) -> int:
        return len(self.data) - (0 if self.missing is None else int(self.missing.sum()))

    @property
    def unknowns(self) -> int:
        return self.operator.shape[1]

    def residuals(self, points: FloatArray) -> FloatArray:
        return self.data[:, None] - self.operator.apply(points)

    def variances(self, points: FloatArray) -> FloatArray:
        """s for each column, or one column of s for all where it does not depend on x."""
        noise = self.noise_variance[:, None]
        return noise if self.covariance is None else noise + self.covariance.forms(points, points)

    def energy(self, points: FloatArray) -> FloatArray:
        return self._evaluate(points)[0]

    def energy_and_gradient(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        energy, gradient, pushes, weights = self._evaluate(points)
        add_to(gradient, self.operator.apply_adjoint(pushes))
        del pushes
        if self.covariance is not None:
            assert weights is not None
            add_to(gradient, self.covariance.combine(weights, points))
        return energy, gradient

    def _evaluate(self, points: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray | None]:
        """U, the prior's gradient, and the weights of each A_m and C_m x in the rest of the gradient."""
        offsets = shifted(points, -self.prior.mean) if self.prior.mean.any() else points
        prior_gradient = self.prior.operator.apply(offsets)
        twice = dots(offsets, prior_gradient)
        del offsets
        images = self.operator.apply(points)
        forms = None if self.covariance is None else self.covariance.forms(points, points)

        def of_rows(rows: slice) -> FloatArray:
            """Turns the two products into those weights, in place."""
            residuals, noise = self.data[rows, None] - images[rows], self.noise_variance[rows, None]
            variances = noise if forms is None else noise + forms[rows]
            pulls = residuals / variances
            np.negative(pulls, out=images[rows])
            if forms is None:
                return column_dots(residuals, pulls)
            forms[rows] = 1 / variances - np.square(pulls)
            return column_dots(residuals, pulls) + np.log(variances / noise).sum(axis=0)

        twice += np.sum(by_slabs(of_rows, images), axis=0)
        return twice / 2, prior_gradient, images, forms

    def precision(self, row_weights: FloatArray) -> Form:
        """Q + sum_m w_m A_m A_m'."""
        return Form(self.prior, ((self.operator, row_weights),))

    def with_entries(self) -> Target:
        """The same target, with a matrix-free operator replaced by its entries."""
        if self.operator.entries() is not None:
            return self
        operator = stored_operator(self.operator.probe())
        operator.inexactness += self.operator.inexactness
        covariance = None if self.covariance is None else self.covariance.with_entries()
        return replace(self, operator=operator, covariance=covariance)
