"""Picks the order of elimination: nested dissection for a mesh, minimum degree for an irregular graph."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from mixlap.arrays import IntArray
from mixlap.linalg.patterns import analysed

if TYPE_CHECKING:
    from mixlap.linalg.structure import Structure

# SuperLU's order takes time in proportion to the fill, which may be this many times the matrix's entries.
_SUPERLU_FILL = 100


def best_structure(pattern: sparse.csr_array, owner: Any = None) -> Structure:
    """`owner` is as in `analysed`."""
    return analysed(_best, pattern, owner)


def quick_structure(pattern: sparse.csr_array, owner: Any = None) -> Structure:
    """As `best_structure`, for a caller that can do without a factor, and so should not wait long for one."""
    from mixlap.linalg import cholmod
    from mixlap.linalg.structure import Structure

    if not cholmod.is_installed():
        dissected = analysed(Structure, pattern, owner)
        if dissected.entries > _SUPERLU_FILL * pattern.nnz:
            return dissected
    return best_structure(pattern, owner)


def _best(pattern: sparse.csr_array) -> Structure:
    from mixlap.linalg.structure import Structure

    dissected = analysed(Structure, pattern)
    if dissected.is_thin:
        return dissected
    return min(dissected, Structure(pattern, _minimum_degree), key=lambda structure: structure.work)


def _minimum_degree(pattern: sparse.csr_array) -> IntArray:
    from mixlap.linalg import cholmod

    if cholmod.is_installed():
        return cholmod.minimum_degree(pattern)
    from scipy.sparse.linalg import spilu

    # SciPy gives SuperLU's order only with a factor, so this one drops every entry.
    size = pattern.shape[0]
    ones = sparse.csc_array((np.ones(pattern.nnz), pattern.indices, pattern.indptr), pattern.shape)
    dominant = ones + size * sparse.eye_array(size, format="csc")
    settings = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
    return np.argsort(spilu(dominant, drop_tol=1, fill_factor=1, **settings).perm_c)
