"""What the readers of all formats share: named arrays, size checks, and sparse matrices from raw parts."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from mixlap.errors import InvalidFile, TooLarge
from mixlap.spec import validation as check

# A file's numeric arrays by name. Calling one loads it, so the others cost nothing.
Contents: TypeAlias = Mapping[str, Callable[[], Any]]

NUMERIC_KINDS = "biufc"


def pick(contents: Contents, name: str | None, label: str) -> Any:
    """Load the array called `name`, or the only one."""
    if not contents:
        raise InvalidFile(f"{label} holds no numeric array; save the numbers as a plain or sparse array.")
    if name is None:
        if len(contents) > 1:
            raise InvalidFile(
                f"{label} holds {len(contents)} arrays ({listing(contents)}); "
                f"pick one, as in {label}:{next(iter(contents))}."
            )
        (name,) = contents
    key = name.lstrip("/")
    if key not in contents:
        raise InvalidFile(f"{label} has no numeric array called {name!r}; pick one of {listing(contents)}.")
    return contents[key]()


def listing(names: Iterable[str]) -> str:
    shown = list(names)
    return ", ".join(shown[:12]) + (", ..." if len(shown) > 12 else "")


def machine_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def require_memory(shape: Iterable[int], label: str) -> None:
    """Refuse, before any allocation, a float64 array that this machine could never hold."""
    count = math.prod(int(side) for side in shape)
    memory = machine_memory()
    if 8 * count > memory:
        raise TooLarge(
            f"{label} describes {count:,} numbers, more than this machine's {memory / 2**30:.0f} GiB can "
            "hold; check that it is the right file, and store a large operator as a sparse matrix."
        )


def sparse_from_parts(layout: str, shape: Any, parts: Mapping[str, Any], label: str) -> Any:
    """A sparse matrix from arrays named as `scipy.sparse.save_npz` names them.

    SciPy's constructors round fractional indices and drop entries past the pointer's end, and its
    conversions crash on indices out of range, so the raw arrays are checked first.
    """
    rows, columns = shape = check.matrix_shape(shape, label)
    data = check.real_array(parts["data"], label)
    if layout in ("csr", "csc", "bsr"):
        height, width = data.shape[1:] if layout == "bsr" else (1, 1)
        major, minor = (columns, rows) if layout == "csc" else (rows // height, columns // width)
        indices, indptr = parts["indices"], parts["indptr"]
        check.check_compressed(indptr, indices, len(data), major, minor, label)
        if len(data) <= check.MAX_STORED_ENTRIES:
            # Narrowed now, or SciPy would copy and convert them at twice the width.
            indices, indptr = (part.astype(np.int32, copy=False) for part in (indices, indptr))
        return getattr(sparse, f"{layout}_array")((data, indices, indptr), shape=shape)
    if layout not in ("coo", "dia"):
        raise InvalidFile(f"{label} has the unknown sparse format {layout!r}; save it as CSR.")
    if layout == "dia":
        places = np.asarray(parts["offsets"])
    else:
        places = np.asarray(parts["coords"] if "coords" in parts else (parts["row"], parts["col"]))
    least, beyond = (1 - rows, columns) if layout == "dia" else (0, [[rows], [columns]])
    if places.dtype.kind not in "iu" or np.any(places < least) or np.any(places >= beyond):
        raise InvalidFile(
            f"{label} is a broken sparse matrix: its indices must be integers within its shape {shape}; "
            "check that they count from 0, and save it again."
        )
    return getattr(sparse, f"{layout}_array")((data, places), shape=shape)
