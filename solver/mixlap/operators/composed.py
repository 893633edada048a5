"""Operators made of others, without copies."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import add

import numpy as np
from scipy import sparse

from mixlap.arrays import FloatArray, IntArray, Matrix
from mixlap.operators.base import Operator
from mixlap.operators.blocks import scale_rows
from mixlap.operators.stored import stored_operator


class ColumnScaled(Operator):
    """`inner @ diag(scales)`, without a copy of `inner`."""

    def __init__(self, inner: Operator, scales: FloatArray) -> None:
        self.shape = inner.shape
        self._inner, self._scales = inner, scales
        self.inexactness = inner.inexactness

    @property
    def work(self) -> int:
        return self._inner.work

    def apply(self, block: FloatArray, /) -> FloatArray:
        return self._inner.apply(scale_rows(self._scales, block))

    def apply_adjoint(self, block: FloatArray, /) -> FloatArray:
        product = self._inner.apply_adjoint(block)
        return scale_rows(self._scales, product, product)

    def normal(self, weights: FloatArray, block: FloatArray, /) -> FloatArray:
        product = self._inner.normal(weights, scale_rows(self._scales, block))
        return scale_rows(self._scales, product, product)

    def entries(self) -> Matrix | None:
        entries = self._inner.entries()
        if isinstance(entries, sparse.csr_array):
            values = entries.data * self._scales[entries.indices]
            return sparse.csr_array((values, entries.indices, entries.indptr), entries.shape)
        return None if entries is None else entries * self._scales


class Summed(Operator):
    """`sum_k weights[k] * terms[k]`."""

    def __init__(self, terms: Sequence[Operator], weights: Sequence[float]) -> None:
        self.shape = terms[0].shape
        self._parts = list(zip(terms, map(float, weights), strict=True))
        self.inexactness = sum(term.inexactness for term in terms)

    @property
    def work(self) -> int:
        return sum(term.work for term, _ in self._parts)

    def apply(self, block: FloatArray, /) -> FloatArray:
        return reduce(np.add, (weight * term.apply(block) for term, weight in self._parts))

    def apply_adjoint(self, block: FloatArray, /) -> FloatArray:
        return reduce(np.add, (weight * term.apply_adjoint(block) for term, weight in self._parts))

    def probe(self) -> sparse.csr_array:
        def matrix(term: Operator) -> sparse.csr_array:
            return term.probe() if (entries := term.entries()) is None else sparse.csr_array(entries)

        return reduce(add, (weight * matrix(term) for term, weight in self._parts))


class PlusRowScaled(Operator):
    """`inner + mixing @ other`, which may be dense and so is not formed. `mixing` is sparse."""

    def __init__(self, inner: Operator, mixing: sparse.csr_array, other: Operator) -> None:
        self.shape = inner.shape
        self._inner, self._mixing, self._other = inner, mixing, other
        self.inexactness = inner.inexactness

    @property
    def work(self) -> int:
        return self._inner.work + self._other.work

    def apply(self, block: FloatArray, /) -> FloatArray:
        total = self._inner.apply(block)
        total += self._mixing @ self._other.apply(block)
        return total

    def apply_adjoint(self, block: FloatArray, /) -> FloatArray:
        mixed = (self._mixing.T @ block).astype(block.dtype)
        return self._inner.apply_adjoint(block) + self._other.apply_adjoint(mixed)

    def gram(self, weights: FloatArray) -> FloatArray:
        weighted, rows = sparse.diags_array(weights) @ self._mixing, self._other.entries()
        assert rows is not None
        cross = sum(slab.T @ weighted[part] for part, slab in self._inner.slabs())
        cross = (cross + rows.T @ (self._mixing.T @ weighted) / 2) @ rows
        return self._inner.gram(weights) + cross + cross.T


class RowSmoothed(Operator):
    """Row m of `inner` times the symmetric `smoothers[groups[m]]`."""

    def __init__(self, inner: Operator, groups: IntArray, smoothers: Sequence[Operator]) -> None:
        self.shape = inner.shape
        self._inner, self._smoothers = inner, smoothers
        self.inexactness = inner.inexactness + max(smoother.inexactness for smoother in smoothers)
        self._rows = [np.flatnonzero(groups == group) for group in range(len(smoothers))]
        entries = inner.entries() if len(smoothers) > 1 else None
        self._parts = None if entries is None else [stored_operator(entries[rows]) for rows in self._rows]

    @property
    def work(self) -> int:
        return self._inner.work + sum(smoother.work for smoother in self._smoothers)

    def apply(self, block: FloatArray, /) -> FloatArray:
        out = np.empty((self.shape[0], block.shape[1]), block.dtype)
        for group, rows in enumerate(self._rows):
            smooth = self._smoothers[group].apply(block)
            out[rows] = (
                self._inner.apply(smooth)[rows] if self._parts is None else self._parts[group].apply(smooth)
            )
        return out

    def apply_adjoint(self, block: FloatArray, /) -> FloatArray:
        total = np.zeros((self.shape[1], block.shape[1]), block.dtype)
        for group, rows in enumerate(self._rows):
            if self._parts is None:
                masked = np.zeros_like(block)
                masked[rows] = block[rows]
                rough = self._inner.apply_adjoint(masked)
            else:
                rough = self._parts[group].apply_adjoint(block[rows])
            total += self._smoothers[group].apply(rough)
        return total
