"""Reads a vector or matrix from a user's file, given as `FILE` or `FILE:NAME`.

Each format's library is imported only when a file needs it, since start-up time counts.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from scipy import sparse

from mixlap.arrays import FloatArray, Matrix
from mixlap.errors import InvalidFile, MixlapError
from mixlap.io.compression import format_suffix
from mixlap.io.contents import require_memory
from mixlap.spec import validation as check

Source: TypeAlias = str | os.PathLike[str]

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5", ".nxs")
_IMAGE_SUFFIXES = (".tif", ".tiff", ".png")
_UNREAD_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".dcm", ".fits", ".nii")


def read_matrix(source: Source) -> Matrix:
    """A finite float64 matrix: CSR where the file is sparse."""
    values = read_array(source)
    return values if sparse.issparse(values) else check.matrix(values, str(source))


def read_vector(source: Source) -> FloatArray:
    """A finite float64 vector, from one row or one column."""
    values = read_dense(source, vector=True)
    if sum(side != 1 for side in values.shape) > 1:
        raise InvalidFile(
            f"{source} has shape {values.shape}, but a vector is needed; save one row or column, "
            "or pick a text table's column by its heading, as in FILE:NAME."
        )
    return check.vector(values, str(source))


def read_dense(source: Source, *, vector: bool = False) -> Any:
    """As `read_array`, with a sparse matrix filled in."""
    values = read_array(source, vector=vector)
    if not sparse.issparse(values):
        return values
    require_memory(values.shape, str(source))
    return values.toarray()


def read_array(source: Source, *, vector: bool = False) -> Any:
    """A checked CSR matrix, or an array as it was stored, NaNs included.

    `vector` says that one row or column is likely, so that in a text file "1,5" is one number.
    """
    path, name = locate(source)
    with explaining_failure(path):
        values = _read(path, name, vector)
        return check.matrix(values, str(source)) if sparse.issparse(values) else values


def locate(source: Source) -> tuple[Path, str | None]:
    """The file that `source` means, and the name of the array in it. A colon in a file's name is kept."""
    text = os.fspath(source)
    for at in reversed(range(0 if os.path.exists(text) else len(text) - 1)):
        if text[at] == ":" and os.path.exists(text[:at]):
            return Path(text[:at]), text[at + 1 :]
    return Path(text), None


@contextmanager
def explaining_failure(path: Path) -> Iterator[None]:
    """Turn whatever a format's library raises on a bad file into one sentence."""
    try:
        with path.open("rb") as stream:
            if path.is_file() and not stream.read(1):
                raise InvalidFile(f"{path} is empty; copy or save it again.")
    except OSError as error:
        raise InvalidFile(f"{path} cannot be opened ({error.strerror}); check the path.") from None
    try:
        yield
    except MixlapError:
        raise
    except Exception as error:  # These libraries document no set of errors, and raise a dozen kinds.
        detail = " ".join(str(error).split()).rstrip(".")[:160] or type(error).__name__
        raise InvalidFile(
            f"{path} is truncated, damaged or not what its suffix says ({detail}); copy or save it again."
        ) from error


def _read(path: Path, name: str | None, vector: bool) -> Any:
    suffix = format_suffix(path)
    if suffix in _IMAGE_SUFFIXES and suffix != path.suffix.lower():
        raise InvalidFile(f"{path} is a compressed {suffix} file; decompress it first.")
    if name is not None and suffix in (".npy", ".mtx", *_IMAGE_SUFFIXES):
        raise InvalidFile(f"{path} holds one array, which has no name; leave out ':{name}'.")
    if suffix in (".npy", ".npz"):
        from mixlap.io.numpy_files import read_npy, read_npz

        return read_npy(path) if suffix == ".npy" else read_npz(path, name)
    if suffix == ".mat":
        from mixlap.io.matlab import read_matlab

        return read_matlab(path, name)
    if suffix in (".zip", ".tar", ".tgz", ".7z"):
        raise InvalidFile(f"{path} is an archive; unpack it, and give the file that is in it.")
    if suffix in HDF5_SUFFIXES:
        from mixlap.io.hdf5 import read_hdf5

        return read_hdf5(path, name)
    if suffix in _IMAGE_SUFFIXES:
        from mixlap.io.images import read_image

        return read_image(path)
    if suffix in _UNREAD_IMAGE_SUFFIXES:
        raise InvalidFile(
            f"{path} is a {suffix} image, which is not read; save it as a grey TIFF or PNG file."
        )
    from mixlap.io.tables import WORKBOOK_SUFFIXES, read_bytes

    sheet = None
    if name is not None and path.suffix.lower() in WORKBOOK_SUFFIXES:
        from mixlap.io.workbooks import sheet_and_column

        sheet, name = sheet_and_column(path, name)
    raw = read_bytes(path, sheet)
    # Under another suffix, the banner would pass for a comment and the triplets for a table.
    if suffix == ".mtx" or b"%matrixmarket" in raw[:32].lower():
        from mixlap.io.matrix_market import parse_matrix_market

        return parse_matrix_market(raw, str(path))
    from mixlap.io.text import parse_text

    return parse_text(raw, name, str(path), vector=vector)
