"""MKL's sparse product at its best, for `benchmarks.kernels`. Runs in the peers' interpreter.

Its argument is a folder with a CSR matrix and one block for each direction. It saves each direction's product
there, and prints the least time and the setting that gave it.
"""

import ctypes
import itertools
import json
import sys
import time
from importlib.metadata import files
from pathlib import Path

import numpy as np
from scipy import sparse

# The enumerations of mkl_spblas.h.
PLAIN, TRANSPOSED, GENERAL, AGGRESSIVE_MEMORY = 10, 11, 20, 81
LAYOUTS = {"C": 101, "F": 102}


class Description(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int) for name in ("type", "mode", "diagonal")]


def least_time(function, repeats):
    """By the clock on the wall, since threads count."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def on_cache_lines(array, order):
    raw = np.empty(array.size + 16, np.float32)
    start = -raw.ctypes.data % 64 // 4
    copy = raw[start : start + array.size].reshape(array.shape, order=order)
    copy[:] = array
    return copy


def require_success(status):
    if status:
        raise RuntimeError(f"MKL returned the status {status}.")


def timed(mkl, matrix, operation, block, order, rival):
    """The least time of one setting, and its product. A setting far behind `rival` is not repeated."""
    handle, kind, width = ctypes.c_void_p(), Description(GENERAL, 0, 0), block.shape[1]
    arrays = (matrix.indptr, matrix.indptr[1:], matrix.indices, matrix.data)
    require_success(
        mkl.mkl_sparse_s_create_csr(ctypes.byref(handle), 0, *matrix.shape, *(a.ctypes for a in arrays))
    )
    require_success(mkl.mkl_sparse_set_mm_hint(handle, operation, kind, LAYOUTS[order], width, 100_000))
    require_success(mkl.mkl_sparse_set_memory_hint(handle, AGGRESSIVE_MEMORY))
    require_success(mkl.mkl_sparse_optimize(handle))
    block = on_cache_lines(block, order)
    out = on_cache_lines(np.zeros((matrix.shape[operation == TRANSPOSED], width)), order)
    given, returned = (width, width) if order == "C" else (len(block), len(out))
    arguments = (operation, ctypes.c_float(1), handle, kind, LAYOUTS[order], block.ctypes, width, given)

    def product():
        require_success(mkl.mkl_sparse_s_mm(*arguments, ctypes.c_float(0), out.ctypes, returned))

    seconds = least_time(product, 2)
    if seconds < 2 * rival:
        seconds = min(seconds, least_time(product, 10))
    mkl.mkl_sparse_destroy(handle)
    return seconds, out


def main(folder):
    mkl = ctypes.CDLL(next(str(file.locate()) for file in files("mkl") if file.name.startswith("libmkl_rt")))
    matrix = sparse.load_npz(folder / "matrix.npz")
    copies, found = (matrix, sparse.csr_array(matrix.T)), []
    for transposed in (False, True):
        block, best = np.load(folder / f"block{transposed:d}.npy"), {"seconds": np.inf}
        for order, operation in itertools.product(LAYOUTS, (PLAIN, TRANSPOSED)):
            is_copy = transposed != (operation == TRANSPOSED)
            seconds, out = timed(mkl, copies[is_copy], operation, block, order, best["seconds"])
            if seconds < best["seconds"]:
                layout = "row-major" if order == "C" else "column-major"
                best = {"seconds": seconds, "setting": layout + (", transposed copy" if is_copy else "")}
                np.save(folder / f"product{transposed:d}.npy", out)
        found.append(best)
    print(json.dumps(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
