"""Symmetric matrices held as sums of terms, so that none needs to be formed."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import sparse

from mixlap.arrays import FloatArray, IntArray
from mixlap.operators.base import Operator, sparse_gram
from mixlap.operators.blocks import add_to, scale_rows, weighted_gram, white_noise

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
    def rows(self) -> int:
        """Of the tallest block that a product makes."""
        return max([self.size, *(operator.shape[0] for operator, _ in self.terms)])

    @property
    def work(self) -> int:
        rest = sum(2 * term[0].work for term in self.terms) + sum(part[0].work for part in self.symmetric)
        return self.base.operator.work + rest

    def apply(self, block: FloatArray) -> FloatArray:
        parts = self._parts(block)
        total = next(parts, None)
        if total is None:
            return np.zeros_like(block)
        for part in parts:
            add_to(total, part)
        return total

    def _parts(self, block: FloatArray) -> Iterator[FloatArray]:
        for operator, weights in self.terms:
            yield operator.normal(weights, block)
        for operator, coefficient in ((self.base.operator, self.base_weight), *self.symmetric):
            if coefficient:
                part = operator.apply(block)
                yield part if coefficient == 1 else np.multiply(part, float(coefficient), out=part)
        if self.shift is not None:
            yield scale_rows(self.shift, block)

    def times(self, vector: FloatArray) -> FloatArray:
        return self.apply(vector[:, None])[:, 0]

    def norm(self, vector: FloatArray) -> float:
        return math.sqrt(max(float(vector @ self.times(vector)), 0.0))

    def projected(self, basis: FloatArray, images: dict[Operator, FloatArray]) -> FloatArray:
        """basis' form basis. `images` keeps the products, for other forms with the same operators."""
        total = np.zeros((basis.shape[1], basis.shape[1]))
        if self.shift is not None:
            total += weighted_gram(self.shift, basis)
        for operator, weights in self.terms:
            if operator not in images:
                images[operator] = operator.apply(basis)
            total += weighted_gram(weights, images[operator])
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
        total = self.base.draw(generator, width)
        if self.base_weight != 1:
            total *= math.sqrt(self.base_weight)
        for operator, weights in self.terms:
            noise = white_noise(generator, operator.shape[0], width)
            add_to(total, operator.apply_adjoint(scale_rows(np.sqrt(weights), noise, noise)))
        return total

    def mismatch(self, other: Form) -> float:
        """At least the condition number of one form against the other, where they differ only in weights."""
        if len(self.terms) != len(other.terms) or not self.is_plain or not other.is_plain:
            return math.inf
        ratios = [1.0]
        for (operator, weights), (other_operator, others) in zip(self.terms, other.terms, strict=True):
            if operator is not other_operator or not min(weights.min(), others.min()) > 0:
                return math.inf
            ratios += [(weights / others).min(), (weights / others).max()]
        return float(np.max(ratios) / np.min(ratios)) if self.base is other.base else math.inf

    @property
    def is_plain(self) -> bool:
        return self.shift is None and not self.symmetric and self.base_weight == 1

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
        total = self.base.matrix.toarray()
        total *= self.base_weight
        if self.shift is not None:
            total.flat[:: self.size + 1] += self.shift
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
        total = self.base.matrix if self.base_weight == 1 else self.base_weight * self.base.matrix
        return total if self.shift is None else total + sparse.diags_array(self.shift)
