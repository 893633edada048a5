"""The log determinant and the trace of the inverse of random sparse matrices, beside imate at the same error.

python -m benchmarks.logdet --peer-python PYTHON

The peer needs imate, and scikit-sparse for its exact method. It is allowed the root-mean-square error that
mixlap's 95% interval stands for; where mixlap is exact, that of the interval that was asked for.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import sparse

import mixlap
from benchmarks.logdet_problems import KINDS, matrix_and_truths
from benchmarks.report import Report, Row, Target, metered, parser
from mixlap.executor import thread_count

# Half-widths: in a log determinant for each row, and in a trace relative to it. The target is on the first.
LEVELS = {"": (1e-4, 1e-3), ", rough": (1e-3, 1e-2)}
WORKS = {"logdet": "log determinant", "traceinv": "trace of the inverse"}


def ours(name, matrix, width, truth, seed):
    """The better of two runs, so that loading the kernels is left out, as the peer's import is."""
    times = []
    for _ in range(2):
        start = time.perf_counter()
        if name == "logdet":
            found = mixlap.log_determinant(matrix, accuracy=width, seed=seed)
        else:
            found = mixlap.trace_of_inverse(matrix, relative_accuracy=width / truth, seed=seed)
        times.append(time.perf_counter() - start)
    return found, min(times)


def theirs(python, kind, matrix, widths):
    errors = {name: [width / 1.96 for width in own] for name, own in widths.items()}
    settings = {"errors": errors, "threads": thread_count(), "factors": kind not in ("volume", "network")}
    with tempfile.TemporaryDirectory() as folder:
        sparse.save_npz(path := Path(folder, "matrix.npz"), matrix, compressed=False)
        return metered(
            [python, Path(__file__).with_name("logdet_peer.py"), path, json.dumps(settings)]
        ).json()


def compare(report, kind, options):
    rng = np.random.default_rng([options.seed, KINDS.index(kind)])
    matrix, truths = matrix_and_truths(kind, options.rows or int(rng.integers(120_000, 270_000)), rng)
    rows, widths = {name: [] for name in WORKS}, {name: [] for name in WORKS}
    for index, ((name, title), truth) in enumerate(zip(WORKS.items(), truths, strict=True)):
        for level, shares in LEVELS.items():
            work, width = f"{title}, {kind}{level}", shares[index] * (matrix.shape[0], truth)[index]
            found, seconds = ours(name, matrix, width, truth, options.seed)
            width = width if found.grounds == "proved" else (found.upper - found.lower) / 2
            size, off = f"{matrix.shape[0]:,} rows, to {width:.3g}", abs(found.value - truth)
            row = Row(
                work=work, size=size, seconds=seconds, errors={"off by": off}, status=str(found.grounds)
            )
            rows[name].append(report.add(row))
            widths[name].append(width)
            if off > 3 * width:
                report.add(Target.at_most(f"{work}: error", "the truth", off / width, 3, "half-widths"))
    if options.peer_python:
        for name, runs in theirs(options.peer_python, kind, matrix, widths).items():
            for row, run in zip(rows[name], runs, strict=True):
                report.add(Row(work=row.work, program="imate", size=row.size, **run))
            row = rows[name][0]
            report.add(Target.at_least(row.work, "imate", runs[0]["seconds"] / row.seconds, 3))


def main(argv=None):
    made = parser(__doc__)
    made.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    made.add_argument("--rows", type=int, help="default: drawn from the seed")
    options = made.parse_args(argv)
    report = Report("logdet", options)
    for kind in options.kinds:
        compare(report, kind, options)
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
