"""Each kind of family as a curve."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mixlap.arrays import FloatArray
from mixlap.calibration import separable
from mixlap.calibration.curves import Curve, Derivative
from mixlap.calibration.scans import ScanCurve
from mixlap.calibration.surveys import SurveyCurve
from mixlap.errors import InvalidProblem
from mixlap.operators.base import EPS, Operator
from mixlap.operators.convolution import gaussian_blur
from mixlap.operators.declared import as_operator
from mixlap.spec.declared import Convolution, Declared
from mixlap.spec.families import (
    BlurFamily,
    Family,
    FanBeamFamily,
    FunctionFamily,
    LinearFamily,
    ParallelBeamFamily,
)
from mixlap.spec.operators import MatrixFree, WeightedSum, linear_map
from mixlap.spec.surveys import StraightRayFamily


class BlurCurve(Curve):
    def __init__(self, family: BlurFamily) -> None:
        super().__init__(family.shape[0], {"width": (family.width, family.width_sd)})
        self._grid, self.lowest = family.grid, np.zeros(1)
        self.cosine_grid = None if family.trust_prior else family.grid
        self.has_own_operator = separable.suits(family.grid)

    def member(self, values: FloatArray) -> Convolution | MatrixFree:
        return gaussian_blur(self._grid, values[0])

    def operator(self, values: FloatArray) -> Operator:
        member = self.member(values)
        # A narrow kernel on a large grid is faster by its own sums.
        if isinstance(member, Convolution) or not self.has_own_operator:
            return as_operator(member)
        factors = [as_operator(gaussian_blur((side,), values[0])).apply(np.eye(side)) for side in self._grid]
        # What is below the transform's rounding is noise, and its products would underflow in float32.
        return separable.Separable([np.where(factor > 4 * EPS, factor, 0) for factor in factors])


def _named(family: LinearFamily | FunctionFamily) -> dict[str, tuple[Any, float]]:
    return {name: (family.mean[k], family.sd[k]) for k, name in enumerate(family.names)}


class LinearCurve(Curve):
    def __init__(self, family: LinearFamily) -> None:
        super().__init__(family.shape[0], _named(family))
        self._family = family
        self._terms = [as_operator(term) for term in family.terms]

    def member(self, values: FloatArray) -> WeightedSum:
        return WeightedSum([self._family.base, *self._family.terms], [1.0, *values])

    def derivatives(self, values: FloatArray, here: Operator) -> list[Derivative]:
        return [Derivative(term, np.full(self.rows, k)) for k, term in enumerate(self._terms)]


class FunctionCurve(Curve):
    def __init__(self, family: FunctionFamily) -> None:
        super().__init__(family.shape[0], _named(family))
        self._family = family

    def member(self, values: FloatArray) -> Any:
        where = f"The family's operator at {np.array2string(values, threshold=6)}"
        operator = linear_map(self._family.function(values.copy()), where)
        if operator.shape != self._family.shape:
            raise InvalidProblem(
                f"{where} has shape {operator.shape}; return one of shape {self._family.shape} everywhere."
            )
        # The function may fill one array anew at each call.
        return operator if isinstance(operator, MatrixFree | Declared) else operator.copy()


# A new kind of family needs a line here, and its place in the union `Family`.
_CURVES: dict[type, Callable[[Any], Curve]] = {
    ParallelBeamFamily: ScanCurve,
    FanBeamFamily: ScanCurve,
    BlurFamily: BlurCurve,
    StraightRayFamily: SurveyCurve,
    LinearFamily: LinearCurve,
    FunctionFamily: FunctionCurve,
}


def curve_of(family: Family) -> Curve:
    return _CURVES[type(family)](family)


def member_at(family: Family, parameters: Mapping[str, Any]) -> Any:
    """The fixed operator at the named values. The other parameters stay at their prior means."""
    curve = curve_of(family)
    values = curve.mean.copy()
    for name, value in parameters.items():
        values[curve.places[name]] = value
    return curve.member(values)
