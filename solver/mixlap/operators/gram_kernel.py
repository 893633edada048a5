"""The kernel for a sparse matrix's dense Gram matrix. Importing this module loads numba."""

from __future__ import annotations

from typing import Any

import numpy as np

from mixlap.operators.compiled import kernel


@kernel
def add_lower_gram(
    indptr: Any, indices: Any, values: Any, weights: Any, out: Any, first: int, last: int
) -> None:
    """Add the rows `first` to `last` of the lower triangle of A' diag(weights) A, for a canonical CSR A."""
    for row in range(len(indptr) - 1):
        if weights[row] == 0:
            continue
        # Unsigned, so that numba does not test each index for a negative one.
        begin = np.uint64(indptr[row])
        for position in range(begin, np.uint64(indptr[row + 1])):
            column = indices[position]
            if first <= column < last:
                scale = weights[row] * values[position]
                for other in range(begin, position + np.uint64(1)):
                    out[np.uint32(column), np.uint32(indices[other])] += scale * values[other]
