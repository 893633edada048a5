"""Shares what depends only on a sparse matrix's pattern between the planner and every factorisation."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np
from scipy import sparse

Analysis = TypeVar("Analysis")

_known: WeakValueDictionary[tuple[Any, bytes], Any] = WeakValueDictionary()
_held: WeakKeyDictionary[Any, dict[Any, Any]] = WeakKeyDictionary()


def canonical(matrix: sparse.csr_array) -> sparse.csr_array:
    """With sorted rows, no duplicates, and the types that the kernels are compiled for."""
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    indices, indptr = (np.require(each, np.int32, ["C", "W"]) for each in (matrix.indices, matrix.indptr))
    result = sparse.csr_array((np.require(matrix.data, float, ["C", "W"]), indices, indptr), matrix.shape)
    result.has_canonical_format = True
    return result


def analysed(
    analyse: Callable[[sparse.csr_array], Analysis], matrix: sparse.csr_array, owner: Any = None
) -> Analysis:
    """`analyse(matrix)`, or its result for the same pattern if that is still in use.

    The `owner`, in practice a prior, keeps its latest result in use for as long as it lives.
    """
    matrix = canonical(matrix)
    digest = hashlib.sha256(matrix.indptr)
    digest.update(matrix.indices)
    key = analyse, digest.digest()
    found = _known.get(key) or _known.setdefault(key, analyse(matrix))
    if owner is not None:
        _held.setdefault(owner, {})[analyse] = found
    return found
