"""Builds the declared operators."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from mixlap.operators.base import Operator
from mixlap.operators.composed import Summed
from mixlap.operators.filters import DirectConvolution, convolution_matrix
from mixlap.operators.functions import FunctionOperator
from mixlap.operators.joseph import beam_matrix
from mixlap.operators.projector import Projector
from mixlap.operators.stored import stored_operator
from mixlap.operators.straight_rays import ray_lengths
from mixlap.spec import validation as check
from mixlap.spec.declared import Beam, Convolution, StraightRays
from mixlap.spec.operators import MatrixFree, WeightedSum

# The FFT is faster than a longer sum for each cell.
_MOST_DIRECT_TERMS = 300


def realised(given: Any) -> Any:
    """A declared operator as a matrix where it `has_entries`, and else as an `Operator`; others unchanged.

    A sum that holds a user's functions is a `MatrixFree`, so that its adjoint is checked as theirs is.
    """
    if isinstance(given, Beam):
        return beam_matrix(given) if given.has_entries else Projector(given)
    if isinstance(given, StraightRays):
        return ray_lengths(given)
    if isinstance(given, Convolution):
        return convolution_matrix(given) if given.has_entries else _convolution(given)
    return _sum(given) if isinstance(given, WeightedSum) else given


def as_operator(given: Any) -> Operator:
    """Any result of `linear_map` or `realised`. A user's adjoint is not checked here."""
    built = realised(given)
    if isinstance(built, Operator):
        return built
    return FunctionOperator(built) if isinstance(built, MatrixFree) else stored_operator(built)


def _convolution(given: Convolution) -> Operator:
    if (direct := DirectConvolution(given)).terms <= _MOST_DIRECT_TERMS:
        return direct
    # SciPy's FFT is slow to import.
    from mixlap.operators.convolution import FourierConvolution

    return FourierConvolution(given)


def _sum(given: WeightedSum) -> Any:
    first, weights = given.terms[0], given.weights.tolist()
    if all(isinstance(term, Convolution) and _layout(term) == _layout(first) for term in given.terms):
        kernel = np.tensordot(given.weights, [term.kernel for term in given.terms], 1)
        return realised(replace(first, kernel=kernel, stored=given.has_entries))
    if given.has_entries:
        scaled = (weight * realised(term) for weight, term in zip(weights, given.terms, strict=True))
        return check.matrix(reduce(add, scaled), "The sum")
    terms = [as_operator(term) for term in given.terms]
    total = Summed(terms, weights)
    if any(isinstance(term, FunctionOperator) for term in terms):
        return MatrixFree(total.shape, total.apply, total.apply_adjoint, blocks=True)
    return total


def _layout(term: Convolution) -> tuple[Any, ...]:
    return term.grid, term.edges, term.kernel.shape
