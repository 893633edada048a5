"""Operators whose entries follow from a formula, and so are known without being stored."""

from __future__ import annotations

from abc import abstractmethod

from scipy import sparse

from mixlap.arrays import FloatArray
from mixlap.errors import TooLarge
from mixlap.operators.base import Operator
from mixlap.spec.validation import MAX_STORED_ENTRIES

# A matrix that nobody asked for is built up to so many entries: where it only helps, and where it is needed.
_MOST_OPTIONAL, MOST_ON_DEMAND = 40_000_000, MAX_STORED_ENTRIES


class Formula(Operator):
    """It gives what relative errors in the entries need, and a matrix on demand."""

    # At least the number of its nonzero entries.
    entry_bound: int

    @abstractmethod
    def squared(self) -> Formula | None: ...

    @abstractmethod
    def largest_in_rows(self, scales: FloatArray, *, transposed: bool = False) -> FloatArray:
        """max_j entry[i, j] * scales[j] for each row i, where both are nonnegative."""

    @abstractmethod
    def _matrix(self) -> sparse.csr_array: ...

    @property
    def is_storable(self) -> bool:
        return self.entry_bound <= _MOST_OPTIONAL

    def probe(self) -> sparse.csr_array:
        if self.entry_bound > MOST_ON_DEMAND:
            raise TooLarge(
                f"This needs the operator as a matrix, of about {self.entry_bound:,} entries; use a coarser "
                "grid, or the default method and solver, with one relative sd for any errors in the entries."
            )
        return self._matrix()
