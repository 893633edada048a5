"""The built-in sparse Cholesky solver."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from mixlap.arrays import FloatArray
from mixlap.errors import TooLarge
from mixlap.linalg.forms import Form
from mixlap.linalg.orders import best_structure
from mixlap.linalg.solver import Factor, require_positive_diagonal
from mixlap.linalg.substitution import Substitution

if TYPE_CHECKING:
    from mixlap.linalg.panels import Panels

# Five times what the planner would choose by itself.
_MOST_ENTRIES = 2_000_000_000
# The allowance for rounding at a condition number near 10,000.
_SINGLE_ROUNDING = 1e-10


class SupernodalFactor(Factor):
    def __init__(self, form: Form) -> None:
        matrix = form.assembled()
        self.form, self.metric = form, matrix.diagonal()
        require_positive_diagonal(self.metric)
        self._factorise(matrix)

    def _factorise(self, matrix: sparse.csr_array) -> None:
        from mixlap.linalg.panels import Panels

        structure = best_structure(matrix, self.form.base)
        if structure.entries > _MOST_ENTRIES:
            raise TooLarge(f"The sparse factor would hold {structure.entries:,} entries; choose cg or amg.")
        self._stored = Panels(matrix, structure)

    def _panels(self) -> Panels:
        return self._stored

    def __reduce__(self) -> tuple[type, tuple[Form]]:
        """It is quicker to make again than to send."""
        return type(self), (self.form,)

    def whiten(self, block: FloatArray) -> FloatArray:
        return self._stored.forward(block)

    def colour(self, block: FloatArray) -> FloatArray:
        return self._stored.backward(block)

    @cached_property
    def inverse_diagonal(self) -> FloatArray:
        return self._panels().inverse_diagonal()

    @cached_property
    def log_determinant(self) -> float:
        return self._stored.log_determinant

    def substitution(self) -> Substitution:
        """For many solves on blocks. Float32 blocks stay so where the condition number allows it."""
        kinds = (np.float64, np.float32) if self.rounding < _SINGLE_ROUNDING else (np.float64,)
        panels = self._panels()
        return Substitution(sparse.csr_array(panels.lower()), panels.structure.order, kinds)
