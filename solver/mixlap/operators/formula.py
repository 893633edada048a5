"""Operators whose entries follow from a formula, and so are known without being stored."""

from __future__ import annotations

from abc import abstractmethod

from scipy import sparse

from mixlap.arrays import FloatArray
from mixlap.errors import TooLarge
from mixlap.operators.base import Operator

# A matrix that nobody asked for is built up to this many entries.
MOST_ON_DEMAND = 40_000_000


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
        return self.entry_bound <= MOST_ON_DEMAND

    def probe(self) -> sparse.csr_array:
        if not self.is_storable:
            raise TooLarge(
                f"This needs the operator as a matrix, of about {self.entry_bound:,} entries; declare it "
                "with stored=True, or use the default method and solver, and one relative sd for any errors "
                "in the entries."
            )
        return self._matrix()
