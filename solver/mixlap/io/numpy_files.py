"""NumPy's .npy and .npz files, and SciPy's sparse .npz. Nothing is ever unpickled."""

from __future__ import annotations

import math
import os
import zipfile
from functools import partial
from pathlib import Path
from typing import IO, Any

from numpy.lib import format as npy

from mixlap.errors import InvalidFile
from mixlap.io.compression import opened
from mixlap.io.contents import pick, require_memory, sparse_from_parts


def read_npy(path: Path) -> Any:
    with opened(path) as stream:
        size = stream.seek(0, os.SEEK_END)
        stream.seek(0)
        return _array(stream, size, str(path))


def read_npz(path: Path, name: str | None) -> Any:
    with opened(path) as stream, zipfile.ZipFile(stream) as archive:
        names = (member.removesuffix(".npy") for member in archive.namelist() if member.endswith(".npy"))
        contents = {key: partial(read_member, archive, path, key) for key in names}
        if name is None and {"format", "shape", "data"} <= contents.keys():
            # Not on threads: NumPy reads each header with Python's parser, which is not safe for them.
            parts = {key: part() for key, part in contents.items()}
            layout = parts["format"].astype(str).item()
            return sparse_from_parts(layout, tuple(parts["shape"].tolist()), parts, str(path))
        return pick(contents, name, str(path))


def read_member(archive: zipfile.ZipFile, path: Path, name: str) -> Any:
    member = archive.getinfo(f"{name}.npy")
    with archive.open(member) as stream:
        return _array(stream, member.file_size, str(path))


def _array(stream: IO[bytes], size: int, label: str) -> Any:
    """NumPy allocates what the header claims, so the claim is checked against the bytes that follow."""
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise InvalidFile(
            f"{label} holds pickled Python objects, which could run code if loaded; "
            "save a numeric array with numpy.save, or a sparse matrix with scipy.sparse.save_npz."
        )
    if math.prod(shape) * dtype.itemsize > size - stream.tell():
        raise InvalidFile(
            f"{label} is truncated: it is too short for its shape {shape}; copy or save it again."
        )
    require_memory(shape, label)
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False)
