"""The stored block product and its transpose, against MKL and against this machine's limits.

python -m benchmarks.kernels --peer-python PYTHON, where PYTHON has mkl and scipy.
"""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse

from benchmarks.kernels_mkl import least_time
from benchmarks.kernels_roofline import bytes_a_second, flops_a_second
from benchmarks.report import Report, Row, Target, metered, parser
from mixlap.executor import thread_count
from mixlap.operators.base import BLOCK_WIDTH
from mixlap.operators.blocks import kernel_block
from mixlap.operators.joseph import joseph_matrix
from mixlap.operators.sparse import SparseOperator

# The first is compared with MKL; the solver uses the others too.
BLOCKS = ((BLOCK_WIDTH, np.float32), (1, np.float32), (8, np.float64), (BLOCK_WIDTH, np.float64))
# What tiles read for each entry.
ENTRY_BYTES = {np.float32: 6, np.float64: 10}
CHECKED_COLUMNS = [0, -1]


def ct_matrix(rng):
    size, views = rng.integers(200, 300, 2).tolist()
    angles = rng.uniform(0, 180) + np.linspace(0, rng.uniform(120, 360), views, endpoint=False)
    columns = round(size * rng.uniform(1, 1.4))
    return joseph_matrix(size, angles, columns, axis=columns / 2 + rng.uniform(-5, 5))


def unstructured_matrix(rng):
    """Uniformly random places, as many as in a CT matrix of its size or down to a third of that."""
    rows, columns = rng.integers(40_000, 90_000, 2).tolist()
    pointers = np.append(0, rng.poisson(rng.uniform(150, 450), rows).cumsum()).astype(np.int32)
    places = rng.integers(0, columns, pointers[-1], dtype=np.int32)
    matrix = sparse.csr_array((rng.standard_normal(len(places)), places, pointers), (rows, columns))
    matrix.sum_duplicates()
    return matrix


def error(found, matrix, block):
    """Against SciPy in float64, relative to the largest number."""
    exact = matrix @ block[:, CHECKED_COLUMNS].astype(float)
    return float(np.abs(found[:, CHECKED_COLUMNS] - exact).max() / np.abs(exact).max())


def run_mkl(python, matrix, blocks):
    """For each direction: the least time, the setting that gave it, and the product."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sparse.save_npz(folder / "matrix.npz", matrix.astype(np.float32), compressed=False)
        for transposed, block in enumerate(blocks):
            np.save(folder / f"block{transposed}.npy", block.astype(np.float32))
        command = [python, "-m", "benchmarks.kernels_mkl", folder]
        found = metered(command, MKL_NUM_THREADS=str(thread_count())).json()
        return [
            {**best, "product": np.load(folder / f"product{side}.npy")} for side, best in enumerate(found)
        ]


def compare(report, name, matrix, rng, peer_python, limits):
    operator, size = SparseOperator(matrix), "{:,} x {:,}, {:,} entries".format(*matrix.shape, matrix.nnz)
    blocks = [rng.standard_normal((length, BLOCK_WIDTH), np.float32) for length in matrix.shape[::-1]]
    peer = run_mkl(peer_python, matrix, blocks) if peer_python else None
    for transposed, function in enumerate((operator.apply, operator.apply_adjoint)):
        exact, side = (matrix.T, "transposed product") if transposed else (matrix, "product")
        start = time.perf_counter()
        function(blocks[transposed])
        seconds = time.perf_counter() - start
        report.add(Row(work=f"{name}: layout and first {side}", size=size, seconds=seconds))
        for width, kind in BLOCKS:
            block = kernel_block(blocks[transposed][:, :width].astype(kind))
            work, seconds = (
                f"{name}: {side}, {width} x {kind.__name__}",
                least_time(partial(function, block), 12),
            )
            flops = 2 * width * matrix.nnz / seconds * (block.itemsize / 4)
            traffic = (ENTRY_BYTES[kind] * matrix.nnz + sum(matrix.shape) * block[0].nbytes) / seconds
            note = (
                f"{flops / limits[0]:.0%} of the arithmetic peak, {traffic / limits[1]:.0%} of the bandwidth"
            )
            errors = {"product": error(function(block), exact, block)}
            report.add(Row(work=work, size=size, seconds=seconds, errors=errors, note=note))
            if errors["product"] > 100 * np.finfo(kind).eps:
                report.add(
                    Target.at_most(work, "SciPy", errors["product"], 100 * np.finfo(kind).eps, "in error")
                )
            if peer and (width, kind) == BLOCKS[0]:
                best = peer[transposed]
                errors = {"product": error(best["product"], exact, block)}
                theirs = {"program": "MKL", "seconds": best["seconds"], "note": best["setting"]}
                report.add(Row(work=work, size=size, errors=errors, **theirs))
                report.add(Target.at_least(work, "MKL", best["seconds"] / seconds, 1.5))


def main(argv=None):
    options = parser(__doc__).parse_args(argv)
    report, rng = Report("kernels", options), np.random.default_rng(options.seed)
    limits = flops_a_second(), bytes_a_second()
    for work, rate, unit in zip(
        ("arithmetic peak", "memory bandwidth"), limits, ("float32 flop", "bytes"), strict=True
    ):
        note = f"{rate / 1e9:.0f} billion {unit} a second"
        report.add(
            Row(work=work, program="this machine", size=f"a billion {unit}", seconds=1e9 / rate, note=note)
        )
    for name, draw in (("CT matrix", ct_matrix), ("unstructured matrix", unstructured_matrix)):
        compare(report, name, draw(rng), rng, options.peer_python, limits)
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
