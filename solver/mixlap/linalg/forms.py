"""Symmetric matrices held as sums of terms, so that none needs to be formed."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import sparse

from mixlap.arrays import FloatArray, IntArray
from mixlap.operators.base import Operator, sparse_gram

Term = tuple[Operator, FloatArray]


class Base(Protocol):
    """A sparse positive semidefinite matrix Q that can be drawn from: in practice, the prior's precision."""

    matrix: sparse.csr_array
    operator: Operator
    grid: tuple[int, ...] | None
    # The draws' covariance may exceed Q by this much times diag(Q).
    draw_excess: float

    def draw(self, generator: np.random.Generator, width: int) -> FloatArray:
        """Columns from N(0, Q)."""


@dataclass(frozen=True, eq=False)
class Form:
    """`base_weight * Q + diag(shift) + sum of B' diag(w) B` over the `terms` (B, w), plus the sum of
    c E over the `symmetric` (E, c)."""

    base: Base
    terms: tuple[Term, ...] = ()
    shift: FloatArray | None = None
    base_weight: float = 1.0
    symmetric: tuple[tuple[Operator, float], ...] = ()

    @property
    def size(self) -> int:
        return int(self.base.matrix.shape[0])

    @property
    def work(self) -> int:
        rest = sum(2 * term[0].work for term in self.terms) + sum(part[0].work for part in self.symmetric)
        return self.base.operator.work + rest

    def apply(self, block: FloatArray) -> FloatArray:
        kind = block.dtype.type
        total = self.base.operator.apply(block) if self.base_weight else np.zeros_like(block)
        if self.base_weight not in (0, 1):
            total *= kind(self.base_weight)
        if self.shift is not None:
            total += self.shift.astype(kind)[:, None] * block
        for operator, weights in self.terms:
            total += operator.normal(weights, block)
        for operator, coefficient in self.symmetric:
            total += kind(coefficient) * operator.apply(block)
        return total

    def times(self, vector: FloatArray) -> FloatArray:
        return self.apply(vector[:, None])[:, 0]

    def norm(self, vector: FloatArray) -> float:
        return math.sqrt(max(float(vector @ self.times(vector)), 0.0))

    def projected(self, basis: FloatArray, images: dict[Operator, FloatArray]) -> FloatArray:
        """basis' form basis. `images` keeps the products, for other forms with the same operators."""
        total = (
            np.zeros((basis.shape[1], basis.shape[1]))
            if self.shift is None
            else basis.T @ (self.shift[:, None] * basis)
        )
        for operator, weights in self.terms:
            if operator not in images:
                images[operator] = operator.apply(basis)
            total += images[operator].T @ (weights[:, None] * images[operator])
        for operator, coefficient in ((self.base.operator, self.base_weight), *self.symmetric):
            if operator not in images:
                images[operator] = basis.T @ operator.apply(basis)
            total += coefficient * images[operator]
        return total

    def with_terms(self, *terms: Term, base_weight: float = 0.0) -> Form:
        return replace(self, terms=(*terms, *self.terms), base_weight=self.base_weight + base_weight)

    @cached_property
    def sum_of_squares(self) -> Form:
        """The base and the terms that are added: what can be drawn from, to guide a preconditioner."""
        added = tuple(term for term in self.terms if term[1].min() >= 0)
        is_all = len(added) == len(self.terms) and self.shift is None and not self.symmetric
        return self if is_all else Form(self.base, added, base_weight=self.base_weight)

    def draw(self, generator: np.random.Generator, width: int) -> FloatArray:
        """Columns from N(0, the base and the terms), whose weights must be nonnegative."""
        total = np.sqrt(self.base_weight) * self.base.draw(generator, width)
        for operator, weights in self.terms:
            noise = generator.standard_normal((operator.shape[0], width))
            noise *= np.sqrt(weights)[:, None]
            total += operator.apply_adjoint(noise)
        return total

    def combined(self, factor: float, other: Form, other_factor: float) -> Form:
        """`factor * self + other_factor * other`. Terms that share an operator share its products."""
        weights: dict[Operator, FloatArray] = {}
        coefficients: dict[Operator, float] = {}
        shift = np.zeros(self.size)
        for form, scale in ((self, factor), (other, other_factor)):
            for operator, own in form.terms:
                weights[operator] = weights.get(operator, 0.0) + scale * own
            for operator, coefficient in form.symmetric:
                coefficients[operator] = coefficients.get(operator, 0.0) + scale * coefficient
            if form.shift is not None:
                shift += scale * form.shift
        base_weight = factor * self.base_weight + other_factor * other.base_weight
        return Form(self.base, tuple(weights.items()), shift, base_weight, tuple(coefficients.items()))

    @cached_property
    def diagonal(self) -> FloatArray | None:
        """None where a term's entries are unknown."""
        if self.symmetric:
            return None
        total = self._sparse_part().diagonal()
        for operator, weights in self.terms:
            squared = operator.squared()
            if squared is None:
                return None
            total = total + squared.adjoint_times(weights)
        return total

    def bands(self, distances: IntArray) -> FloatArray | None:
        """The entries (j, j + distance), one column for each distance. None where a term's are costly."""
        if self.symmetric:
            return None
        part = self._sparse_part()
        total = np.column_stack([np.pad(part.diagonal(distance), (0, distance)) for distance in distances])
        for operator, weights in self.terms:
            bands = operator.gram_bands(weights, distances)
            if bands is None:
                return None
            total += bands
        return total

    @cached_property
    def dense(self) -> FloatArray:
        total = self._sparse_part().toarray()
        for operator, weights in self.terms:
            total += operator.gram(weights)
        for operator, coefficient in self.symmetric:
            entries = operator.entries()
            assert entries is not None
            total += coefficient * entries
        return total

    def assembled(self) -> sparse.csr_array:
        assert not self.symmetric
        total = self._sparse_part()
        for operator, weights in self.terms:
            entries = operator.entries()
            assert entries is not None
            total = total + sparse_gram(entries, weights)
        return sparse.csr_array(total)

    def _sparse_part(self) -> sparse.csr_array:
        total = self.base_weight * self.base.matrix
        return total if self.shift is None else total + sparse.diags_array(self.shift)
