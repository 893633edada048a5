"""Dense steps in tiles on the thread pool. Each works in place, on float64 arrays stored by columns.

BLAS's own threads spin while they wait, which makes a solve several times slower on a busy machine. Tiles
do not, and since their size is fixed, the number of threads changes no result.
"""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Any

from scipy.linalg import cython_blas, cython_lapack

from mixlap.arrays import FloatArray
from mixlap.executor import thread_map

_TILE = 128
# A third of a millisecond. Less does not pay for waking a thread.
_TILES_FROM_MULTIPLICATIONS = 8e6


def add_gram(total: FloatArray, scale: float, root: FloatArray) -> None:
    """Add `scale * root' root` to the upper triangle of `total`."""
    depth, size = root.shape
    assert total.shape == (size, size)

    def add(band: slice) -> None:
        above, own = slice(band.start), root[:, band]
        _call("dsyrk", "U", "T", own.shape[1], depth, float(scale), own, 1.0, total[band, band])
        if band.start:
            sides = band.start, own.shape[1], depth
            _call("dgemm", "T", "N", *sides, float(scale), root[:, above], own, 1.0, total[above, band])

    # The tallest bands first, so that the threads end together.
    thread_map(add, reversed(_bands(size, root.size * size / 2)))


def substitute(upper: FloatArray, block: FloatArray, *, transposed: bool) -> None:
    """Replace `block` by inv(upper) block, or by inv(upper') block. It may also be stored by rows."""
    size, width = block.shape
    assert upper.shape == (size, size)

    def solve(band: slice) -> None:
        own = block[:, band]
        if block.flags.c_contiguous:
            _call("dtrsm", "R", "U", "N" if transposed else "T", "N", *own.T.shape, 1.0, upper, own.T)
        else:
            _call("dtrsm", "L", "U", "T" if transposed else "N", "N", *own.shape, 1.0, upper, own)

    thread_map(solve, _bands(width, block.size * size / 2))


def factor(matrix: FloatArray) -> bool:
    """Replace the upper triangle by its Cholesky factor. False where `matrix` is not positive definite."""
    size, status = len(matrix), ctypes.c_int()
    assert matrix.shape == (size, size)
    for band in _bands(size, size**3 / 6):
        corner, rest = matrix[band, band], slice(band.stop, None)
        _call("dpotrf", "U", len(corner), corner, status)
        if status.value:
            return False
        if band.stop < size:
            substitute(corner, matrix[band, rest], transposed=True)
            add_gram(matrix[rest, rest], -1.0, matrix[band, rest])
    return True


def invert(upper: FloatArray, identity: FloatArray) -> None:
    """Replace `identity` by inv(upper), skipping the zeros below the diagonal."""

    def solve(band: slice) -> None:
        top = slice(band.stop)
        substitute(upper[top, top], identity[top, band], transposed=False)

    thread_map(solve, reversed(_bands(len(upper), len(upper) ** 3 / 6)))


def _bands(size: int, multiplications: float) -> list[slice]:
    step = _TILE if multiplications >= _TILES_FROM_MULTIPLICATIONS else max(size, 1)
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def _call(name: str, *arguments: Any) -> None:
    """A Fortran routine. An array stands for itself and its leading dimension."""
    references: list[Any] = []
    for value in arguments:
        if isinstance(value, str):
            references.append(value.encode())
        elif isinstance(value, int):
            references.append(ctypes.byref(ctypes.c_int(value)))
        elif isinstance(value, float):
            references.append(ctypes.byref(ctypes.c_double(value)))
        elif isinstance(value, ctypes.c_int):
            references.append(ctypes.byref(value))
        else:
            references += ctypes.c_void_p(value.ctypes.data), ctypes.byref(ctypes.c_int(_leading(value)))
    _routine(name)(*references)


def _leading(array: FloatArray) -> int:
    rows, columns = array.shape
    leading = array.strides[1] // 8 if rows and columns > 1 else max(rows, 1)
    assert array.dtype == float and array.flags.aligned and leading >= rows
    assert rows <= 1 or array.strides[0] == 8
    return leading


@cache
def _routine(name: str) -> Any:
    """From SciPy's table for Cython, because its Python wrappers hold the GIL and copy a tile."""
    capsule = (cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__)[name]
    pointer = ctypes.c_void_p
    name_of = ctypes.PYFUNCTYPE(pointer, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    address_of = ctypes.PYFUNCTYPE(pointer, ctypes.py_object, pointer)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return ctypes.CFUNCTYPE(None)(address_of(capsule, name_of(capsule)))
