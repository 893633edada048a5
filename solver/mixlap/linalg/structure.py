"""What a sparse Cholesky factorisation needs of its pattern. Importing this module loads numba."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mixlap.arrays import IntArray
from mixlap.executor import free_threads, thread_map
from mixlap.linalg import symbolic
from mixlap.linalg.dissection import dissection_order
from mixlap.linalg.patterns import canonical
from mixlap.progress import tick

Ordering = Callable[[sparse.csr_array], IntArray]

# A front takes about as long as its multiplications, this many more for each of its entries, and a call.
_ENTRY_WORK, _CALL_WORK = 20, 30_000
# Over all fronts, those two come to about this much for each entry of the factor.
_FILL_WORK = 150
_THREADS_FROM_ENTRIES = 200_000
# A 2-D mesh in a good order stays below these, for each stored entry of the matrix.
_MESH_FILL, _MESH_WORK = 15, 10_000


class Tree(NamedTuple):
    """Supernode s has the unknowns `order[starts[s]:starts[s + 1]]`, and its range of `rows` below them.

    `relative` places each of those rows in the parent's front. `children` and `siblings` are linked lists.
    """

    order: IntArray
    places: IntArray
    starts: IntArray
    row_starts: IntArray
    rows: IntArray
    relative: IntArray
    children: IntArray
    siblings: IntArray


@dataclass(frozen=True, eq=False)
class Schedule:
    """Ranges of supernodes that can run side by side, and stack slots for their rows and for squares."""

    waves: list[list[tuple[int, int]]]
    row_slots: IntArray
    row_room: int
    square_slots: IntArray
    square_room: int

    def run(self, work: Callable[[tuple[int, int]], Any], *, downwards: bool = False) -> bool:
        """Stops, and says so, once some `work` returns False."""
        for wave in self.waves[::-1] if downwards else self.waves:
            tick()
            if False in thread_map(work, wave):
                return False
        return True


class Structure:
    """`entries` and `multiplications` are the factor's. Finding them takes time in the matrix's own size."""

    def __init__(self, matrix: sparse.csr_array, ordering: Ordering = dissection_order) -> None:
        matrix, size = canonical(matrix), matrix.shape[0]
        if not symbolic.is_symmetric(matrix.indptr, matrix.indices, matrix.indptr.copy()):
            # An entry may have cancelled on one side only.
            ones = sparse.csr_array((np.ones(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape)
            matrix = canonical(ones + ones.T)
        self._pattern = matrix.indptr, matrix.indices
        order = ordering(matrix).astype(np.int32)
        parents, shortcuts = np.full((2, size), -1, np.int32)
        symbolic.elimination_tree(*self._pattern, order, _inverse(order), parents, shortcuts)
        sizes, heaviest, ends, numbers = (np.full(size + 1, start, np.int32) for start in (1, -1, 0, 0))
        symbolic.postorder(parents, sizes, heaviest, ends, numbers)
        numbers[-1] = -1
        moved = _inverse(numbers[:-1])
        self.order, parents, sizes = order[moved], numbers[parents[moved]], sizes[moved]
        self._places, counts = _inverse(self.order), np.zeros(size, np.int64)
        spare = np.full((3, size), -1, np.int32)
        symbolic.column_counts(*self._pattern, self.order, self._places, parents, sizes, counts, spare)
        self.entries, self.multiplications = (
            int(counts.sum()),
            float(np.square(counts, dtype=float).sum()) / 2,
        )
        is_last = np.zeros(size, bool)
        symbolic.mark_supernodes(parents, sizes, counts, is_last)
        lasts = np.flatnonzero(is_last)
        self.widths, self.rests = np.diff(lasts, prepend=-1), counts[lasts] - 1
        self._parents = np.where(parents[lasts] < 0, -1, np.searchsorted(lasts, parents[lasts]))
        self.panel_sizes = self.widths * (self.widths + self.rests)
        self.offsets = _starts(self.panel_sizes)
        self._schedules: dict[int, Schedule] = {}

    @property
    def work(self) -> float:
        """The BLAS multiplications that take as long as a factorisation."""
        return self.multiplications + _FILL_WORK * self.entries

    @property
    def is_thin(self) -> bool:
        """Whether the factor is so cheap that a search for a better order would not pay."""
        stored = len(self._pattern[1])
        return self.entries <= _MESH_FILL * stored and self.multiplications <= _MESH_WORK * stored

    @cached_property
    def tree(self) -> Tree:
        starts, row_starts, parents = _starts(self.widths), _starts(self.rests), self._parents
        nodes = np.arange(len(parents))
        owners = np.repeat(nodes.astype(np.int32), self.widths)[self._places]
        rows, relative = np.empty((2, row_starts[-1]), np.int32)
        symbolic.fill_rows(
            *self._pattern, self.order, owners, starts, parents, row_starts, row_starts.copy(), rows, relative
        )
        by_parent = np.argsort(parents, kind="stable")
        is_sibling = np.diff(parents[by_parent], prepend=-2) == 0
        children, siblings = np.full((2, len(nodes) + 1), -1)
        np.maximum.at(children, parents, nodes)
        siblings[by_parent] = np.where(is_sibling, np.roll(by_parent, 1), -1)
        return Tree(self.order, self._places, starts, row_starts, rows, relative, children, siblings)

    def schedule(self) -> Schedule:
        """It depends on the number of threads, but no sum's order does."""
        threads = free_threads() if self.entries >= _THREADS_FROM_ENTRIES else 1
        if threads not in self._schedules:
            self._schedules[threads] = self._scheduled(threads)
        return self._schedules[threads]

    def _scheduled(self, threads: int) -> Schedule:
        parents, count = self._parents, len(self._parents)
        work = (self.widths / 2 + _ENTRY_WORK) * np.square(self.widths + self.rests) + _CALL_WORK
        sums, waves, is_last = _starts(work), np.zeros(count, np.int64), np.zeros(count, bool)
        most = 1.01 * sums[-1] / (2 * threads - 1)
        symbolic.divide(parents, work, most, np.zeros(count, np.int64), waves, is_last)
        stops = np.flatnonzero(is_last) + 1
        ranges = list(zip([0, *stops[:-1].tolist()], stops.tolist(), strict=True))
        ranges.sort(key=lambda nodes: sums[nodes[0]] - sums[nodes[1]])
        stacks: list[Any] = []
        for sizes in (self.rests, np.square(self.rests)):
            sides, taken, slots = np.zeros((3, count), np.int64)
            stacks += slots, symbolic.stack_slots(parents, sizes, is_last, sides, taken, slots)
        grouped = [[nodes for nodes in ranges if waves[nodes[0]] == wave] for wave in range(waves.max() + 1)]
        return Schedule(grouped, *stacks)


def _inverse(order: IntArray) -> IntArray:
    places = np.empty_like(order)
    places[order] = np.arange(len(order), dtype=order.dtype)
    return places


def _starts(sizes: Any) -> Any:
    return np.concatenate([[0], np.cumsum(sizes)])
