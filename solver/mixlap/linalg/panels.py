"""Sparse Cholesky on the thread pool, with BLAS on each front. Importing this module loads numba."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from mixlap.arrays import FloatArray
from mixlap.linalg import fronts
from mixlap.linalg.patterns import canonical
from mixlap.linalg.solver import NotDefinite
from mixlap.linalg.structure import Structure


class Panels:
    """L with L L' = (matrix + diag(shift))[order][:, order]. Any number of threads may use it at once."""

    def __init__(
        self,
        matrix: sparse.csr_array,
        structure: Structure,
        shift: FloatArray | None = None,
        *,
        keep: bool = True,
    ) -> None:
        """Without `keep` only `diagonal` is left, L's entry for each unknown, and little memory is used."""
        matrix, size = canonical(matrix), matrix.shape[0]
        self.structure, self.diagonal = structure, np.empty(size)
        self._values = np.empty(structure.offsets[-1] if keep else 0)
        tree, schedule = structure.tree, structure.schedule()
        stack, offsets = np.empty(schedule.square_room), structure.offsets * keep
        given = (matrix.indptr, matrix.indices, matrix.data), np.zeros(size) if shift is None else shift

        def factor(nodes: tuple[int, int]) -> bool:
            values = self._values if keep else np.empty(structure.panel_sizes[slice(*nodes)].max())
            results = values, offsets, self.diagonal, np.empty(size, np.int32)
            return fronts.factor(tree, nodes, stack, schedule.square_slots, *given, *results)

        if not (schedule.run(factor) and np.isfinite(self.diagonal).all()):
            raise NotDefinite

    @property
    def log_determinant(self) -> float:
        return float(2 * np.log(self.diagonal).sum())

    def forward(self, block: FloatArray) -> FloatArray:
        """inv(L) block[order]."""
        (block, out), tree, schedule = self._with_room(block), self.structure.tree, self.structure.schedule()
        stack = np.empty(schedule.row_room * block.shape[1])
        arguments = stack, schedule.row_slots, self._values, self.structure.offsets, block, out
        if out.size:
            schedule.run(lambda nodes: fronts.forward(tree, nodes, *arguments))
        return out

    def backward(self, block: FloatArray) -> FloatArray:
        """The transpose of `forward`."""
        (block, out), structure = self._with_room(block), self.structure
        room = int((structure.widths + structure.rests).max()) * block.shape[1]
        arguments = self._values, structure.offsets, block, out
        if out.size:
            structure.schedule().run(
                lambda nodes: fronts.backward(structure.tree, nodes, *arguments, np.empty(room)),
                downwards=True,
            )
        return out

    def inverse_diagonal(self) -> FloatArray:
        structure, schedule, out = self.structure, self.structure.schedule(), np.empty_like(self.diagonal)
        arguments = (
            np.empty(schedule.square_room),
            schedule.square_slots,
            self._values,
            structure.offsets,
            out,
        )

        def invert(nodes: tuple[int, int]) -> None:
            spare = np.empty(2 * structure.panel_sizes[slice(*nodes)].max())
            fronts.invert(structure.tree, nodes, *arguments, spare)

        schedule.run(invert, downwards=True)
        return out

    def lower(self) -> sparse.csc_array:
        """L, without the zeros that its panels store."""
        structure, size = self.structure, len(self.diagonal)
        room = int(np.sum(structure.panel_sizes - structure.widths * (structure.widths - 1) // 2))
        values, indices, indptr = np.empty(room), np.empty(room, np.int32), np.zeros(size + 1, np.int64)
        fronts.unpack(structure.tree, self._values, structure.offsets, indptr, indices, values)
        count = indptr[-1]
        indptr = indptr.astype(sparse.get_index_dtype(maxval=count))
        return sparse.csc_array((values[:count], indices[:count], indptr), (size, size))

    def _with_room(self, block: FloatArray) -> tuple[FloatArray, FloatArray]:
        assert block.ndim == 2 and len(block) == len(self.diagonal) and self._values.size
        return np.require(block, float, ["C", "A", "W"]), np.empty(block.shape)
