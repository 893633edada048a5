"""The description of an inverse problem."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.errors import InvalidProblem
from mixlap.spec import noise
from mixlap.spec import validation as check
from mixlap.spec.families import BlurFamily, Family
from mixlap.spec.layouts import Coordinate, Layout
from mixlap.spec.operators import MatrixFree, linear_map
from mixlap.spec.priors import GaussianPrior, Prior, SmoothnessPrior
from mixlap.spec.uncertainty import ExactOperator, Uncertainty

# A missing datum keeps its row, with a noise this many times the others' noise and values: no weight that
# float64 can see.
_MISSING_NOISE = 1e25
_LEARNED_RIDGE = GaussianPrior()


@dataclass(frozen=True, eq=False)
class Problem:
    """`data = A x + noise`, where A scatters around `operator` as `uncertainty` says.

    `operator` is a SciPy sparse matrix, a 2-D array, a SciPy or PyLops LinearOperator, a `MatrixFree` or a
    declared operator. It may also be a family of operators, whose parameters are then found with x.
    Arrays are not copied, so leave them unchanged while the problem is in use.

    noise_sd: one sd, or one for each datum. With no noise given at all, one sd is learned.
    noise_covariance: a dense covariance, which adds to the independent noise of `noise_sd`, if any.
    noise_precision: instead of both, the sparse inverse of the noise's covariance.
    learn_noise_scale: the noise is known only up to a factor, which is learned.
    missing: true for each datum that was not measured, as a masked array of data also says.
    prior: left out, it is a `SmoothnessPrior` on the operator's grid, if it has one, and else a
        `GaussianPrior`. Its strength is then learned.
    layout, data_layout: the coordinates and units of the unknowns and of the data, for pictures and files.
    """

    operator: Any
    data: FloatArray
    _: KW_ONLY
    noise_sd: Any = None
    noise_covariance: Any = None
    noise_precision: Any = None
    learn_noise_scale: bool = False
    missing: Any = None
    prior: Prior = _LEARNED_RIDGE
    uncertainty: Uncertainty = field(default_factory=ExactOperator)
    layout: Layout | None = None
    data_layout: Layout | None = None

    def __post_init__(self) -> None:
        operator = self.operator if self.has_family else linear_map(self.operator, "The operator")
        rows, columns = operator.shape
        data, missing = noise.data_and_missing(self.data, self.missing, rows)
        prior = self.prior
        if prior is None or prior is _LEARNED_RIDGE:
            grid = _grid_of(operator)
            prior = GaussianPrior() if grid is None else SmoothnessPrior(grid)
        if not isinstance(prior, Prior):
            raise InvalidProblem(
                "The prior is of an unknown kind; give a Gaussian-, Smoothness-, Difference-, Matern-, "
                "Kernel- or BasisPrior."
            )
        prior.require_size(columns)
        uncertainty = ExactOperator() if self.uncertainty is None else self.uncertainty
        if not isinstance(uncertainty, Uncertainty):
            raise InvalidProblem(
                "The uncertainty is of an unknown kind; give a Dense-, Entrywise- or SmoothRowUncertainty."
            )
        uncertainty.require_fit(operator.shape, not isinstance(operator, MatrixFree | BlurFamily))
        for name, layout, size in (("layout", self.layout, columns), ("data layout", self.data_layout, rows)):
            if layout is not None and not (isinstance(layout, Layout) and layout.size == size):
                raise InvalidProblem(f"The {name} does not fit; give a Layout of {size:,} values.")
        check.store(self, operator=operator, data=data, missing=missing, prior=prior, uncertainty=uncertainty)
        self._check_noise(rows)

    def _check_noise(self, rows: int) -> None:
        is_added = self.noise_covariance is not None
        if self.noise_precision is not None and (is_added or self.noise_sd is not None):
            raise InvalidProblem("A noise precision describes all the noise; give no sd or covariance too.")
        if self.has_correlated_noise and not isinstance(self.uncertainty, ExactOperator):
            raise InvalidProblem(
                "Correlated noise couples the rows, which an operator's error needs independent; take the "
                "operator as exact, and add its error's effect on the data to the noise covariance."
            )
        if self.has_correlated_noise and self.has_family:
            raise InvalidProblem(
                "Correlated noise needs a fixed operator; find the parameters with independent noise, then "
                "solve again with them fixed."
            )
        if self.noise_sd is not None:
            check.store(self, noise_sd=noise.sds(self.noise_sd, self.missing, rows, zero_allowed=is_added))
        if is_added:
            check.store(self, noise_covariance=noise.covariance(self.noise_covariance, rows))
        if self.noise_precision is not None:
            check.store(self, noise_precision=noise.precision(self.noise_precision, rows))
        is_scaled = check.switch(self.learn_noise_scale, "learn_noise_scale")
        is_given = self.noise_sd is not None or self.has_correlated_noise
        check.store(self, learn_noise_scale=is_scaled and is_given)

    @property
    def has_family(self) -> bool:
        return isinstance(self.operator, Family)

    @property
    def has_correlated_noise(self) -> bool:
        return self.noise_covariance is not None or self.noise_precision is not None

    def row_sds(self, sds: Any = None) -> FloatArray:
        """`noise_sd`, or else `sds`, for each row. A missing datum's is so large that it has no weight."""
        sds = np.broadcast_to(self.noise_sd if sds is None else sds, len(self.data))
        if self.missing is None:
            return sds
        size = sds[~self.missing].max()
        if not isinstance(self.uncertainty, ExactOperator):
            # The operator's error may be all the noise there is, and then the sds give no scale.
            size = max(size, np.abs(self.data).max())
        return np.where(self.missing, _MISSING_NOISE * size, sds)

    @property
    def frame(self) -> Layout | None:
        """`layout`, or else what the prior's grid, mask and spacing give beyond a plain image."""
        prior = self.prior
        spacing = getattr(prior, "spacing", 1.0)
        if self.layout is not None or prior.grid is None or (prior.mask is None and np.all(spacing == 1)):
            return self.layout
        cells = None if prior.mask is None else np.flatnonzero(prior.mask)
        plain = Layout.of_shape(prior.grid, cells=cells)
        if np.all(spacing == 1):
            return plain
        axes = zip(
            "zyx"[-len(prior.grid) :], prior.grid, np.broadcast_to(spacing, len(prior.grid)), strict=True
        )
        centres = tuple(Coordinate(name, (np.arange(side) + 0.5) * step) for name, side, step in axes)
        return Layout(centres, cells=cells)


def _grid_of(operator: Any) -> tuple[int, ...] | None:
    """Declared operators and families name a `grid`, or the `size` of a square image."""
    if not type(operator).__module__.startswith("mixlap."):
        return None
    size = getattr(operator, "size", None)
    return getattr(operator, "grid", None) or (None if size is None else (size, size))
