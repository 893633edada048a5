"""MATLAB files. A struct's fields are named `struct.field`."""

from __future__ import annotations

import math
import mmap
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from scipy.io import matlab

from mixlap.errors import InvalidFile
from mixlap.io.compression import opened
from mixlap.io.contents import NUMERIC_KINDS, Contents, pick

# Element types and array classes of MathWorks' "MAT-File Format", tables 1-1 and 1-3.
_MATRIX, _COMPRESSED = 14, 15
_PRIMITIVES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_CHAR, _SPARSE, _LAST_NUMERIC = 4, 5, 15
_COMPLEX_FLAG = 0x800


def read_matlab(path: Path, name: str | None) -> Any:
    with matlab_contents(path) as contents:
        return pick(contents, name and name.lstrip("/").replace("/", "."), str(path))


@contextmanager
def matlab_contents(path: Path) -> Iterator[Contents]:
    with opened(path) as stream:
        start = stream.read(128)
        if b"\0" not in start and not start.startswith(b"MAT"):
            raise InvalidFile(
                f"{path} is text, as from save -ascii or Octave; save it with -v7, or rename a plain "
                "table of numbers to .txt."
            )
        stream.seek(0)
        version = matlab.matfile_version(stream)[0]
        if version == 2:
            from mixlap.io.hdf5 import hdf5_contents

            with hdf5_contents(path) as contents:
                yield {key.replace("/", "."): load for key, load in contents.items()}
            return
        if version == 1:
            # Mapped, since the check reads little but the tags.
            _check_version_5(
                stream.getvalue()
                if isinstance(stream, BytesIO)
                else mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
            )
        variables = matlab.loadmat(stream, spmatrix=False)
    yield dict(
        found for key, value in variables.items() if not key.startswith("__") for found in _arrays(key, value)
    )


def _check_version_5(raw: bytes | mmap.mmap) -> None:
    """SciPy indexes a table by an element's type unchecked, so a damaged tag would crash the process."""
    order = "<" if raw[126:128] == b"IM" else ">"

    def elements(view: memoryview) -> Iterator[tuple[int, memoryview]]:
        while len(view) >= 8:
            kind, size = struct.unpack_from(order + "II", view)
            # A small element packs its size into the type's upper half, and its data into the size's place.
            kind, size, start = (kind & 0xFFFF, kind >> 16, 4) if kind >> 16 else (kind, size, 8)
            yield kind, view[start : start + size]
            view = view[start + size + (0 if kind == _COMPRESSED else -(start + size) % 8) :]

    def check(view: memoryview) -> None:
        for kind, body in elements(view):
            if kind == _COMPRESSED:
                check(memoryview(zlib.decompress(body)))
            elif kind == _MATRIX and body:
                (flags,) = struct.unpack_from(order + "I", body, 8)
                array_class = flags & 0xFF
                kinds, parts = zip(*elements(body), strict=True)
                # SciPy allocates a cell or struct array by its stated shape, before reading what is in it.
                if array_class < _CHAR and math.prod(np.frombuffer(parts[1], order + "u4").tolist()) > len(
                    body
                ):
                    raise ValueError("a cell or struct array is too short for its shape")
                # Flags, shape, name and values; a sparse array adds two index arrays.
                needed = 4 + 2 * (array_class == _SPARSE) + bool(flags & _COMPLEX_FLAG)
                if _CHAR <= array_class <= _LAST_NUMERIC and (len(kinds) < needed or _MATRIX in kinds):
                    raise ValueError("an array lacks some of its parts")
                check(body)
            elif kind not in _PRIMITIVES and kind != _MATRIX:
                raise ValueError(f"unknown element type {kind}")

    check(memoryview(raw)[128:])


def _arrays(name: str, value: Any) -> Iterator[tuple[str, Callable[[], Any]]]:
    if sparse.issparse(value):
        yield name, lambda: value
    elif isinstance(value, np.ndarray) and value.size:
        if value.dtype.kind in NUMERIC_KINDS:
            yield name, lambda: value
        elif value.dtype.names and value.size == 1:
            for field in value.dtype.names:
                yield from _arrays(f"{name}.{field}", value[field].item())
