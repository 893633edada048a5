"""Operators whose entries follow from a formula, and so are known without being stored."""

from __future__ import annotations

from abc import abstractmethod

from mixlap.arrays import FloatArray
from mixlap.errors import TooLarge
from mixlap.operators.base import Operator

# A matrix that nobody asked for is built up to this many entries.
MOST_ON_DEMAND = 40_000_000


class Formula(Operator):
    """What relative errors in the entries need of an operator. `probe` builds the matrix directly."""

    @abstractmethod
    def squared(self) -> Formula | None: ...

    @abstractmethod
    def largest_in_rows(self, scales: FloatArray, *, transposed: bool = False) -> FloatArray:
        """max_j entry[i, j] * scales[j] for each row i, where both are nonnegative."""


def require_storable(entries: int) -> None:
    if entries > MOST_ON_DEMAND:
        raise TooLarge(
            f"This needs the operator as a matrix, of about {entries:,} entries; declare it with "
            "stored=True, or use the default method and solver, and one relative sd for errors in entries."
        )
