"""The wait at the start: small problems through the command, and a first run's compilation.

    python -m benchmarks.startup [--seed N] [--repeats N]

Each small command alternates with `python -c "import numpy, scipy.sparse"`, after one run that writes
bytecode, and the medians are compared. The first run has an empty folder for its kernels. Errors are root
mean squares against SciPy's float64 solves, at the learned scales where there are any: of the means in sds,
and of the sds, relative.
"""

import sys
import tempfile
from dataclasses import replace
from itertools import count
from pathlib import Path
from statistics import median

import numpy as np

import mixlap
from benchmarks import speed_problems
from benchmarks.interfaces import server, written
from benchmarks.report import PROGRAMS, Report, Row, Target, metered, parser
from mixlap.applications import reference

IMPORTS = [sys.executable, "-c", "import numpy, scipy.sparse"]
AGAINST = "importing NumPy and scipy.sparse"
MOST_TIMES = 3


def small_cases(rng, address):
    """By work: the size, the command's words, and a function from its posterior to its errors, if any."""
    geometry = speed_problems.scan_geometry(rng, 10)
    kinds = {"exact": {}, "entrywise error": {"relative_sd": 0.02}, "dense error": {"dense_sd": 0.002}}
    tasks = {kind: speed_problems.scan(rng, geometry, **errors) for kind, errors in kinds.items()}
    cases = {kind: (task.size, task.command(), task.checker(100)) for kind, task in tasks.items()}
    task = tasks["entrywise error"]

    def at_learned_scales(found):
        learned = replace(task, noise_sd=found.problem.noise_sd, strength=found.problem.prior.strength)
        return learned.checker(100)(found)

    words = ["solve", "--operator", task.A, "--data", task.z, "--grid", "10x10"]
    cases["learned scales"] = task.size, [*words, "--operator-relative-sd", 0.02], at_learned_scales
    cases["through a server"] = task.size, [*task.command(), "--server", address], task.checker(100)
    sinogram = reference.ct(10, seed=int(rng.integers(2**31))).problem.data.reshape(10, 10)
    cases["mixlap ct"] = "10x10", ["ct", sinogram, "--angles", "0:180"], None
    x, errors = rng.standard_normal(100), rng.standard_normal((2, 100))
    table = {"x": x + 0.2 * errors[0], "y": 1 + 2 * x + 0.3 * errors[1]}
    cases["mixlap regress"] = "100 rows", ["regress", table, "--y", "y", "--x", "x", "--sd", "x=0.2"], None
    return {f"small problem, {kind}": case for kind, case in cases.items()}


def command(words, folder):
    return [PROGRAMS / "mixlap", *written(words, folder), "--out", "r.npz"]


def row(work, size, runs, check, folder):
    found = mixlap.load(folder / "r.npz")
    return Row(
        work=work,
        interface="command",
        size=size,
        seconds=median(run.seconds for run in runs),
        gibibytes=max(run.gibibytes for run in runs),
        errors=check(found) if check else {},
        status=str(found.certificate.status),
    )


def small_problems(report, rng, folder, repeats):
    # A seed for each run, so that no answer that the server keeps can stand in for a solve.
    seeds = count()
    with server(folder) as (address, _):
        for work, (size, words, check) in small_cases(rng, address).items():
            ours = command(words, folder)
            pairs = [
                (metered([*ours, "--seed", next(seeds)], folder), metered(IMPORTS))
                for _ in range(repeats + 1)
            ]
            runs, imports = zip(*pairs[1:], strict=True)
            seconds = report.add(row(work, size, runs, check, folder)).seconds
            floor = median(run.seconds for run in imports)
            report.add(Row(work=work, program=AGAINST, interface="command", size="", seconds=floor))
            report.add(Target.at_most(work, AGAINST, seconds / floor, MOST_TIMES))


def first_run(report, folder):
    task = speed_problems.ct(64)
    ours, check = command(task.command(), folder), task.checker(16)
    for work in ("first run, which compiles the kernels", "second run"):
        used = metered(ours, folder, NUMBA_CACHE_DIR=str(folder / "kernels"))
        report.add(row(f"ct(64), {work}", task.size, [used], check, folder))


def main(argv=None):
    made = parser(__doc__)
    made.add_argument("--repeats", type=int, default=5, help="timed runs of each small command")
    options = made.parse_args(argv)
    report = Report("startup", options)
    with tempfile.TemporaryDirectory() as folder:
        small_problems(report, np.random.default_rng(options.seed), Path(folder), options.repeats)
        first_run(report, Path(folder))
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
