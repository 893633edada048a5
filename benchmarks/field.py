"""The sds of a large field with a sparse precision, to 1%, beside 5,000 draws through CHOLMOD.

python -m benchmarks.field [--side N]

The peer needs the cholmod extra. It is given the assembled precision, its best order and block width, and
every core for its BLAS. Its draws are extrapolated from a few blocks. Its solves also check mixlap's answer.
"""

import json
import sys
import time

import numpy as np
from scipy import sparse

import mixlap
from benchmarks.field_problems import PRIORS, field, posterior_precision
from benchmarks.report import Report, Row, Target, metered, parser

DRAWS, WIDTHS, CELLS = 5000, (4, 16, 64), 16


def cells(side, seed):
    return np.random.default_rng(seed).choice(side**2, CELLS, replace=False)


def ours(kind, side, seed):
    """A small solve comes first, so that loading the kernels is left out, as the peer's import is."""
    mixlap.solve(field(kind, 280, seed)[0], tolerance=0.01)
    problem, _, note = field(kind, side, seed)
    start = time.perf_counter()
    posterior = mixlap.solve(problem, tolerance=0.01)
    found = {"seconds": time.perf_counter() - start, "status": posterior.certificate.status, "note": note}
    return found | {name: getattr(posterior, name)[cells(side, seed)].tolist() for name in ("mean", "sd")}


def theirs(kind, side, seed):
    """Minimum degree is quick to find, and METIS's factor is quicker to draw from, so both are tried."""
    from sksparse.cholmod import cholesky

    problem, prior, _ = field(kind, side, seed)
    matrix, runs = sparse.csc_matrix(posterior_precision(problem, prior)), []
    for ordering in ("amd", "metis"):
        factor, start = None, time.perf_counter()
        factor = cholesky(matrix, mode="supernodal", ordering_method=ordering)
        factored = time.perf_counter() - start
        for width in WIDTHS:
            seconds = factored + DRAWS * min(draw_seconds(factor, side**2, width) for _ in range(2))
            runs.append((seconds, f"{ordering} order, extrapolated from blocks of {width} draws"))
    picks = np.zeros((side**2, CELLS))
    picks[cells(side, seed), range(CELLS)] = 1
    columns = factor(picks)
    assert np.abs(matrix @ columns - picks).max() < 1e-6
    mean = columns.T @ (problem.operator.T @ problem.data) / problem.noise_sd**2
    sd = np.sqrt(np.sum(columns * picks, axis=0))
    return {"seconds": min(runs)[0], "note": min(runs)[1], "mean": mean.tolist(), "sd": sd.tolist()}


def draw_seconds(factor, size, width):
    """For one draw. The squares are summed in the factor's order, which is undone only once."""
    rng, start = np.random.Generator(np.random.SFC64(0)), time.perf_counter()
    draws = factor.solve_Lt(rng.standard_normal((width, size)).T, use_LDLt_decomposition=False)
    np.einsum("ij,ij->i", draws, draws)
    return (time.perf_counter() - start) / width


def child(program, kind, side, seed):
    used = metered(
        [sys.executable, "-m", "benchmarks.field", "--child", program, kind, "--side", side, "--seed", seed]
    )
    return used.json(), used.gibibytes


def compare(report, kind, side, seed):
    work, size = f"sds of a field, {kind} prior", f"{side}x{side}"
    (found, memory), (peer, peer_memory) = (
        child(program, kind, side, seed) for program in ("ours", "theirs")
    )
    errors = {
        "mean": float(np.max(np.abs(np.subtract(found["mean"], peer["mean"])) / peer["sd"])),
        "sd": float(np.max(np.abs(np.divide(found["sd"], peer["sd"]) - 1))),
    }
    told = {name: found[name] for name in ("seconds", "status", "note")}
    report.add(Row(work=work, size=size, gibibytes=memory, errors=errors, **told))
    told = {name: peer[name] for name in ("seconds", "note")}
    report.add(
        Row(work=work, program=f"{DRAWS:,} draws by CHOLMOD", size=size, gibibytes=peer_memory, **told)
    )
    ratio = peer["seconds"] / found["seconds"] if max(errors.values()) <= 0.01 else 0.0
    report.add(Target.at_least(work, f"{DRAWS:,} draws by CHOLMOD", ratio, 20))
    tenth = round(side / 10**0.5)
    small, small_memory = child("ours", kind, tenth, seed)
    report.add(
        Row(
            work=f"{work}, a tenth", size=f"{tenth}x{tenth}", seconds=small["seconds"], gibibytes=small_memory
        )
    )
    work = f"ten times the field, {kind} prior"
    report.add(Target.at_most(f"{work}: time", "itself", found["seconds"] / small["seconds"], 15))
    report.add(Target.at_most(f"{work}: memory", "itself", memory / small_memory, 11, "times the memory"))


def main(argv=None):
    made = parser(__doc__)
    made.add_argument("--side", type=int, default=1000)
    made.add_argument("--priors", nargs="+", choices=PRIORS, default=PRIORS)
    made.add_argument("--child", nargs=2, metavar=("PROGRAM", "PRIOR"), help="run one side, and print JSON")
    options = made.parse_args(argv)
    if options.child:
        program, kind = options.child
        print(json.dumps({"ours": ours, "theirs": theirs}[program](kind, options.side, options.seed)))
        return 0
    report = Report("field", options)
    for kind in options.priors:
        compare(report, kind, options.side, options.seed)
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
