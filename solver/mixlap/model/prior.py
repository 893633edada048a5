"""A prior built into a sparse precision Q and a way to draw from N(0, Q)."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import sparse

from mixlap.arrays import FloatArray, Matrix
from mixlap.errors import InvalidProblem
from mixlap.model.precisions import Precision, precision_of
from mixlap.model.roots import difference_root, semidefinite_root
from mixlap.operators.base import Operator
from mixlap.operators.blocks import white_noise
from mixlap.operators.dense import DenseOperator
from mixlap.operators.sparse import SparseOperator
from mixlap.spec.priors import Prior

# Added to the scaled diagonal before factoring, so that a singular precision has a factor too.
_FACTOR_SHIFT = 1e-12
# From this size, a full precision is multiplied by BLAS.
_DENSE_FROM = 64


class PriorTerm:
    """`log_determinant` is that of Q where building it gave that, and else None. `rounding` is as in
    `Precision`."""

    def __init__(
        self,
        prior: Prior,
        unknowns: int,
        *,
        compiled: bool | None = None,
        name: str = "The prior precision",
        built: Precision | None = None,
    ) -> None:
        """`built` stands in for the prior's own precision."""
        self.mean: FloatArray = np.broadcast_to(prior.mean, unknowns).astype(np.float64)
        built = built or precision_of(prior, unknowns)
        self.matrix, self.log_determinant = built.matrix, built.log_determinant
        self.rounding = built.rounding
        self._factor: Matrix | Callable[[], Matrix] | None = built.root
        self._nullity, self._compiled = built.nullity, compiled
        self.operator = self._as_operator(self.matrix)
        self.grid = (prior.grid if prior.mask is None else None) or _stencil_grid(self.matrix)
        self.draw_excess = _FACTOR_SHIFT
        if self._factor is not None:
            return
        self._slack = 2 * self.matrix.diagonal() - abs(self.matrix).sum(axis=1)
        if self._slack.min() >= 0:
            self.draw_excess = 0.0
        elif not np.all(self._slack >= -_FACTOR_SHIFT * self.matrix.diagonal()):
            self._eliminate(name)

    def _eliminate(self, name: str) -> None:
        found = semidefinite_root(self.matrix, _FACTOR_SHIFT, self)
        if found is None:
            raise InvalidProblem(
                f"{name} is indefinite: it has a negative eigenvalue; check its signs, and that it is "
                "positive semidefinite in float64."
            )
        self._factor, pivots = found
        # A free direction's pivot is the shift, summed over the unknowns that it moves.
        self._nullity = int(np.sum(pivots < 10 * _FACTOR_SHIFT * len(pivots)))
        if not self._nullity:
            self.log_determinant = float(np.log(pivots * self.matrix.diagonal()).sum())

    def _as_operator(self, matrix: Matrix) -> Operator:
        if isinstance(matrix, np.ndarray):
            return DenseOperator(matrix)
        if matrix.shape[0] >= _DENSE_FROM and matrix.nnz == matrix.shape[0] * matrix.shape[1]:
            return DenseOperator(matrix.data.reshape(matrix.shape))
        return SparseOperator(matrix, compiled=self._compiled)

    @cached_property
    def nullity(self) -> int:
        """How many directions the prior leaves free."""
        if self._nullity is not None:
            return self._nullity
        from scipy.sparse.csgraph import connected_components

        # Differences hold a connected piece only up to its level, unless one of its unknowns is tied down.
        count, pieces = connected_components(self.matrix != 0, directed=False)
        return int(count - np.unique(pieces[self._slack > _FACTOR_SHIFT * self.matrix.diagonal()]).size)

    @cached_property
    def _root(self) -> Operator:
        if self._factor is None:
            return self._as_operator(difference_root(self.matrix, self._slack))
        return self._as_operator(self._factor() if callable(self._factor) else self._factor)

    def draw(self, generator: np.random.Generator, width: int) -> FloatArray:
        return self._root.apply(white_noise(generator, self._root.shape[1], width))


def _stencil_grid(matrix: sparse.csr_array) -> tuple[int, ...] | None:
    """The grid on which `matrix` is a nearest-neighbour stencil, if any. It only guides preconditioning."""
    size = matrix.shape[0]
    if matrix.nnz > 7 * size:
        return None
    entries = matrix.tocoo()
    strides = [*np.unique((entries.col - entries.row)[entries.col > entries.row]).tolist(), size]
    if not 2 <= len(strides) <= 4 or strides[0] != 1 or np.any(np.mod(strides[1:], strides[:-1])):
        return None
    return tuple(np.floor_divide(strides[1:], strides[:-1])[::-1].tolist())
