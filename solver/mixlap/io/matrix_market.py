"""Matrix Market files.

SciPy's reader takes "1,5", "1D+05" and "1.0-100" for 1, so it gets only large files seen to be plain.
"""

from __future__ import annotations

import itertools
import re
import warnings
from collections.abc import Iterator
from io import BytesIO, TextIOWrapper
from typing import Any

import numpy as np
from scipy import sparse

from mixlap.arrays import FloatArray
from mixlap.errors import InvalidFile
from mixlap.spec import validation as check

_BANNER = re.compile(
    r"%%?matrixmarket (matrix|vector) (array|coordinate)"
    r" (real|double|integer|unsigned-integer|pattern|complex) (general|symmetric|skew-symmetric|hermitian)\b"
)
_PLAIN = re.compile(
    rb"%%MatrixMarket matrix coordinate real general\r?\n(?:%[ -~]*+\r?\n)*+"
    rb" *+[0-9]{1,8} ++[0-9]{1,8} ++([0-9]{1,10})\r?\n"
    rb"(?:[0-9]{1,9}+ ++[0-9]{1,9}+ ++-?+[0-9]++(?:\.[0-9]++|)(?:[eE][-+]?+[0-9]{1,3}+|)\r?+\n)*+"
)
# A smaller file is read in less time than importing SciPy's reader takes.
_PLAIN_FROM_BYTES = 2**23


def parse_matrix_market(raw: bytes, label: str) -> Any:
    if len(raw) >= _PLAIN_FROM_BYTES and (plain := _read_plain(raw)) is not None:
        return plain
    _, banner = next(_lines(raw), (1, ""))
    if (stated := _BANNER.match(" ".join(banner.lower().split()))) is None:
        raise InvalidFile(
            f"{label} starts with {banner[:60]!r}, which is no Matrix Market banner; start it with one like "
            "'%%MatrixMarket matrix coordinate real general'."
        )
    kind, layout, field, symmetry = stated.groups()
    if field == "complex":
        raise InvalidFile(f"{label} is complex; stack its real and imaginary parts into a real problem.")
    axes, is_sparse = 1 + (kind == "matrix"), layout == "coordinate"
    line, text = next(_content(raw), (1, ""))
    if len(text.split()) != axes + is_sparse or not all(map(str.isdecimal, text.split())):
        raise _bad_line(line, text, label, f"its sizes belong; give {axes + is_sparse} whole numbers there")
    sizes = [int(word) for word in text.split()]
    shape = rows, columns = check.matrix_shape((*sizes[:axes], 1)[:2], label)
    if symmetry != "general" and rows != columns:
        raise InvalidFile(f"{label} is called {symmetry} but is {rows}x{columns}; call it general.")
    is_skew = symmetry == "skew-symmetric"
    in_array = rows * columns if symmetry == "general" else rows * (rows - 1 if is_skew else rows + 1) // 2
    table = _entries(raw, line, axes + (field != "pattern") if is_sparse else 1, label)
    if len(table) != (promised := sizes[-1] if is_sparse else in_array):
        raise InvalidFile(
            f"{label} holds {len(table):,} entries where its header promises {promised:,}, so it is "
            "truncated or its header is wrong; copy or save it again."
        )
    values = np.ones(len(table)) if field == "pattern" and is_sparse else table[:, -1]
    _refuse(~np.isfinite(values), raw, label, "an entry belongs; give a finite number")
    if "integer" in field:
        _refuse(values % 1 != 0, raw, label, "the banner promises integers; call the field real")
    if not is_sparse and symmetry == "general":
        return values.reshape(shape, order="F")
    if is_sparse:
        indices = table[:, :axes]
        is_outside = ((indices < 1) | (indices > sizes[:axes]) | (indices != np.floor(indices))).any(axis=1)
        _refuse(is_outside, raw, label, f"an index is out of bounds; count from 1, within {rows}x{columns}")
        row = indices[:, 0].astype(np.int32) - 1
        column = indices[:, 1].astype(np.int32) - 1 if axes == 2 else np.zeros_like(row)
    else:
        column, row = np.array(np.triu_indices(rows, is_skew), np.int32)
    matrix = sparse.coo_array((values, (row, column)), shape=shape)
    if symmetry == "general":
        return matrix
    if np.any(row > column) and np.any(row < column):
        raise InvalidFile(
            f"{label} is called {symmetry} but lists both triangles, which would be added together; "
            "list the lower one alone, or call it general."
        )
    mirror = sparse.coo_array((np.where(row == column, 0, values), (column, row)), shape=shape)
    matrix = matrix - mirror if is_skew else matrix + mirror
    return matrix if is_sparse else matrix.toarray()


def _read_plain(raw: bytes) -> Any:
    """In half the time. None for any other file, whose faults the general reader then names."""
    found = _PLAIN.fullmatch(raw)
    # SciPy allocates what the header claims.
    if found is None or raw.count(b"\n", found.end(1)) != int(found[1]) + 1:
        return None
    from scipy.io import mmread

    try:
        matrix = mmread(BytesIO(raw), spmatrix=False)
    except ValueError:
        return None
    return matrix if np.isfinite(matrix.data).all() else None


def _text(raw: bytes) -> TextIOWrapper:
    # Only a comment can hold bytes that are not UTF-8: in a number, the replacement is refused by line.
    return TextIOWrapper(BytesIO(raw), "utf-8-sig", errors="replace")


def _lines(raw: bytes) -> Iterator[tuple[int, str]]:
    return ((number, line.strip()) for number, line in enumerate(_text(raw), 1) if line.strip())


def _content(raw: bytes) -> Iterator[tuple[int, str]]:
    """The line of sizes, and then the entries."""
    return ((number, line.partition("%")[0]) for number, line in _lines(raw) if line[0] != "%")


def _entries(raw: bytes, header_lines: int, width: int, label: str) -> FloatArray:
    """Memory follows the file's length, whatever its header claims."""

    def parsed(source: Any, skipped: int = 0) -> FloatArray | None:
        try:
            with warnings.catch_warnings(action="ignore"):
                table = np.loadtxt(source, comments="%", skiprows=skipped, ndmin=2)
        except ValueError:
            return None
        return table.reshape(-1, width) if table.shape[1] == width or not table.size else None

    # Fortran writes its exponents with a D.
    numbers = raw.translate(bytes.maketrans(b"Dd", b"ee"))
    if (table := parsed(_text(numbers), header_lines)) is not None:
        return table
    entries = itertools.islice(zip(_content(raw), _content(numbers), strict=True), 1, None)
    while batch := list(itertools.islice(entries, 4096)):
        if parsed([line for _, (_, line) in batch]) is None:
            line, text = next(given for given, (_, line) in batch if parsed([line]) is None)
            remedy = "one number a line, column after column" if width == 1 else f"{width} numbers a line"
            raise _bad_line(line, text, label, f"an entry belongs; write {remedy}, like -1.5e-3")
    raise ValueError("its entries cannot be read")


def _refuse(is_bad: Any, raw: bytes, label: str, complaint: str) -> None:
    if is_bad.any():
        raise _bad_line(*next(itertools.islice(_content(raw), 1 + is_bad.argmax(), None)), label, complaint)


def _bad_line(number: int, text: str, label: str, complaint: str) -> InvalidFile:
    return InvalidFile(f"Line {number} of {label} is {text[:60]!r}, where {complaint}.")
