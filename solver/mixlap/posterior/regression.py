"""What the posterior of a regression holds besides its coefficients."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # Its `special` loads on first use, and not with `import mixlap`.

from mixlap.arrays import FloatArray, IntArray
from mixlap.posterior.mixture import Parameter
from mixlap.spec import validation as check
from mixlap.spec.regression import INTERCEPT
from mixlap.spec.regression_tables import column


@dataclass(frozen=True, kw_only=True)
class InstrumentCheck:
    """How well the instruments determine one endogenous covariate's slope.

    shape: that of its 95% Anderson-Rubin set: the "interval" from `lower` to `upper`, all that is "outside"
        that interval, "everything", or "empty". With several endogenous covariates it is a projection.
    """

    name: str
    first_stage_f: float
    shape: str
    lower: float | None = None
    upper: float | None = None

    @property
    def wording(self) -> str:
        if self.lower is None:
            return "all values" if self.shape == "everything" else "no value"
        ends = f"{self.lower:.6g} to {self.upper:.6g}"
        return ends if self.shape == "interval" else f"all values outside {ends}"


@dataclass(frozen=True, kw_only=True, eq=False)
class Population:
    """Equally weighted draws, along the first axis, of the law of the true covariates.

    Given the exact covariates w, with a 1 before them, the `noisy` ones are N(loadings @ w, spread).
    `draws` holds the row of the posterior's own draws that each goes with.
    """

    noisy: IntArray
    draws: IntArray
    loadings: FloatArray
    spread: FloatArray


@dataclass(frozen=True, kw_only=True, eq=False)
class RegressionFit:
    """Vectors and matrices run over the intercept and then the slopes, unless they say otherwise.

    kind: "structural", "york", "liml", "sandwich" or "paper".
    row_count, omitted: how many rows were fitted, and the 0-based rows of the table that were not.
    covariance_root: R, with the covariance R'R. It keeps its digits where the intercept is far from the data.
    degrees_of_freedom: of the Student t that gives intervals from sds, where it is one.
    scatter: the root-mean-square sd of a new response about the line, without its stated measurement error.
    least_squares_mean, least_squares_sd: ordinary least squares, with its textbook sds.
    extent: three rows, with each covariate's least, mean and greatest value.
    reliability: for each covariate, the share of its variance, given the others, that is not error.
    instrument_strength: the Cragg-Donald F, which is the first-stage F where one covariate is endogenous.
    """

    kind: str
    names: tuple[str, ...]
    response_name: str
    row_count: int
    omitted: IntArray
    covariance_root: FloatArray
    degrees_of_freedom: float | None
    scatter: float
    least_squares_mean: FloatArray
    least_squares_sd: FloatArray
    extent: FloatArray
    reliability: FloatArray | None = None
    population: Population | None = None
    instrument_strength: float | None = None
    instrument_checks: tuple[InstrumentCheck, ...] = ()

    @property
    def coefficient_names(self) -> tuple[str, ...]:
        return INTERCEPT, *self.names

    @property
    def is_sampled(self) -> bool:
        """If not, the fit is a Gaussian, and the posterior's draws are only drawn from it."""
        return self.kind in ("structural", "paper")

    @property
    def covariance(self) -> FloatArray:
        return self.covariance_root.T @ self.covariance_root

    def sd_of(self, weights: FloatArray) -> FloatArray:
        """Of each row of `weights @ coefficients`."""
        return np.linalg.norm(weights @ self.covariance_root.T, axis=-1)

    def reach(self, level: float) -> float:
        """The sds on each side of a mean that hold the probability `level`."""
        tail, freedom = (1 + level) / 2, self.degrees_of_freedom
        return float(scipy.special.ndtri(tail) if freedom is None else scipy.special.stdtrit(freedom, tail))

    def covariates_of(self, rows: Any) -> FloatArray:
        """New rows, from a table with the covariates' columns or from an array in their order."""
        is_named = getattr(getattr(rows, "dtype", None), "names", None) or hasattr(rows, "columns")
        if is_named or isinstance(rows, Mapping) or hasattr(rows, "numbers"):
            rows = np.column_stack([column(rows, name) for name in self.names])
        values = check.real_array(rows, "The new rows")
        return values.reshape(-1, 1) if len(self.names) == 1 and values.ndim < 2 else values

    def interval(self, parameters: Mapping[str, Parameter], level: float) -> tuple[FloatArray, FloatArray]:
        lower, upper = np.transpose([parameters[name].interval(level) for name in self.coefficient_names])
        return lower, upper

    def table(self) -> dict[str, Any]:
        """The arrays that belong in JSON, by the coefficients' names."""
        plain = zip(self.least_squares_mean.tolist(), self.least_squares_sd.tolist(), strict=True)
        shares = None if self.reliability is None else self.reliability.tolist()
        return {
            "omitted_count": self.omitted.size,
            "least_squares": {
                name: {"mean": mean, "sd": sd}
                for name, (mean, sd) in zip(self.coefficient_names, plain, strict=True)
            },
            "reliability": shares and dict(zip(self.names, shares, strict=True)),
        }


def printable(name: str) -> str:
    """A user's name, without the control characters that would steer a terminal or break a picture."""
    return "".join(one if one.isprintable() else ascii(one)[1:-1] for one in name)
