"""Cases for each kind of uncertainty, solver, certificate, method and analysis.

A maker takes a generator and an image's side, and returns a Case. Each entry of FEATURES holds a maker and
the usual sides of its small and its large case.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg, sparse

import mixlap
from benchmarks import speed_problems as problems
from benchmarks.feature_peers import by_lapack, by_superlu
from benchmarks.interfaces import Case, Peer, solve
from benchmarks.operator_block import NOISE_SD, RIDGE, STRENGTH, Blur
from benchmarks.speed_reference import errors_of, rms, some_pixels, symmetric_factor, units

PIXELS = 24
_DENSE_PEER_UNKNOWNS = 8000


def flags(options):
    """The command's words for these keywords."""
    pairs = (("--" + name.replace("_", "-"), value) for name, value in options.items())
    return [word for flag, value in pairs for word in ([flag] if value is True else [flag, value])]


def scipy_peer(task):
    """SciPy has nothing for an uncertain operator. A peer gets a copy of the task with nothing cached."""
    if task.entry_variance is not None:
        return None
    if task.A.shape[1] > 600 and task.A.nnz <= 9 * task.A.shape[0]:
        return Peer("SciPy SuperLU, 200 draws", partial(by_superlu, task.exact()))
    return (
        Peer("SciPy LAPACK", partial(by_lapack, task.exact()))
        if task.A.shape[1] <= _DENSE_PEER_UNKNOWNS
        else None
    )


def of_task(task, **options):
    return Case(
        size=task.size,
        entries=task.A.nnz,
        call=partial(solve, task.problem(), **options),
        command=task.command() + flags(options),
        check=task.checker(PIXELS),
        peer=scipy_peer(task),
    )


def scan_task(rng, side, **errors):
    return problems.scan(rng, problems.scan_geometry(rng, side), **errors)


def scanned(rng, side, relative_sd=0.0, **options):
    return of_task(scan_task(rng, side, relative_sd=relative_sd), **options)


def dense_error(rng, side):
    """Its share of each datum's sd does not change with the side."""
    return of_task(scan_task(rng, side, dense_sd=float(rng.uniform(0.002, 0.004))))


def blurred(rng, side, reach=1, relative_sd=0.0, **options):
    grid, taps = problems.oblong(rng, side), problems.blur_taps(rng, reach)
    return of_task(problems.blur(rng, grid, taps, relative_sd=relative_sd), **options)


def read(rng, side, **options):
    return of_task(problems.readings(rng, problems.oblong(rng, side)), **options)


def smooth_rows(rng, side, **options):
    """Checked against closed forms, which leave out terms of rank 2."""
    blur = Blur(side)
    problem, errors = blur.problem, blur.problem.uncertainty

    def check(found):
        mean, sd, p_e, pbar = blur.closed_forms(found.mean)
        own = found.diagnostics
        traces = own and {
            "p_e": abs(own.target_dimension.value / p_e - 1),
            "pbar": abs(own.full_dimension.value / pbar - 1),
        }
        return errors_of(found.mean, found.sd, mean, sd) | (traces or {})

    words = ["solve", "--operator", problem.operator, "--data", problem.data, "--grid", f"{side}x{side}"]
    given = {"noise_sd": NOISE_SD, "prior_strength": STRENGTH, "prior_ridge": RIDGE, "operator_sd": errors.sd}
    words += flags(given | {"row_penalty": errors.penalties[0]} | options)
    return Case(size=f"{side}x{side}", call=partial(solve, problem, **options), command=words, check=check)


def correlated_noise(rng, side):
    """Neighbouring data share noise, as in an autoregression. The check solves the whitened problem."""
    white, share = scan_task(rng, side), rng.uniform(0.3, 0.7)
    rows = white.A.shape[0]
    root = sparse.eye_array(rows, format="csr") - share * sparse.eye_array(rows, k=-1)
    precision = sparse.csr_array(root.T @ root) / white.noise_sd**2
    problem = replace(white.problem(), noise_sd=None, noise_precision=precision)
    whitened = replace(white, A=root @ white.A, z=root @ white.z)
    words = white.command(noise=["--noise-precision", precision])
    return replace(of_task(whitened), size=white.size, call=partial(solve, problem), command=words)


def also(case, check):
    """With further errors. A peer does not give what they are errors of."""
    return replace(case, check=lambda found: case.check(found) | check(found), peer=None)


def evidence(rng, side, **options):
    task = problems.readings(rng, problems.oblong(rng, side))

    def log_determinant(matrix):
        return np.log(symmetric_factor(sparse.csc_array(matrix)).U.diagonal()).sum()

    def check(found):
        A, Q, variance = task.A, task.precision, task.noise_sd**2
        twice = task.z @ (task.z - A @ task.gaussian.mean) / variance + len(task.z) * np.log(
            2 * np.pi * variance
        )
        twice += log_determinant(Q + A.T @ A / variance) - log_determinant(Q)
        return {"log evidence": abs(found.learned.log_evidence + twice / 2)}

    return also(of_task(task, evidence=True, **options), check)


def compared(rng, side):
    task = scan_task(rng, side, relative_sd=0.02)
    as_exact = task.exact().checker(PIXELS)

    def check(found):
        return {f"pilot's {name}": one for name, one in as_exact(found.comparison.alternatives[-1]).items()}

    return also(of_task(task, compare=True), check)


def credible_set(rng, side):
    """The ball for a few pixels, against the quantile of many draws from their covariance."""
    task = scan_task(rng, side, relative_sd=0.02)
    rows = units(side**2, some_pixels(side**2, 8)).T

    def check(found):
        spectrum = linalg.eigvalsh(rows @ task.gaussian.solve(rows.T, 1e-2))
        lengths = np.sqrt(np.random.default_rng(0).chisquare(1, (200_000, len(rows))) @ spectrum)
        return {"radius": abs(found.credible_sets[0].radius / np.quantile(lengths, 0.95) - 1)}

    case = of_task(task, credible_sets=mixlap.CredibleSetRequest(rows))
    return also(replace(case, command=[*task.command(), "--credible-set", rows]), check)


def corrected(rng, side):
    """The mean of the true operator times an image, against its average over the reference's draws."""
    task = scan_task(rng, side, relative_sd=0.02)
    vector = problems.scene(rng, task.grid)

    def check(found):
        gaussian, V = task.gaussian, task.entry_variance
        offsets = gaussian.solve(gaussian.pulls(8), 1e-2)
        x = gaussian.mean[:, None] + np.hstack([offsets, -offsets])
        moves = (V @ (vector[:, None] * x)) * (task.z[:, None] - task.A @ x) / (task.noise_sd**2 + V @ x**2)
        sds = found.correction.product_sds[0]
        misses = found.correction.products[0] - task.A @ vector - moves.mean(axis=1)
        return {"product": rms(misses[sds > 0] / sds[sds > 0])}

    case = of_task(task, correction=mixlap.CorrectionRequest(vectors=vector))
    return also(replace(case, command=[*task.command(), "--corrected-products", vector]), check)


_UNCERTAIN = partial(scanned, relative_sd=0.02)
FEATURES = {
    "exact operator": (scanned, 20, 64),
    "entrywise error": (_UNCERTAIN, 20, 64),
    "dense error": (dense_error, 20, 56),
    "smooth rows": (smooth_rows, 20, 56),
    "correlated noise": (correlated_noise, 20, 52),
    "solver dense": (partial(scanned, solver="dense"), 20, 48),
    "solver sparse": (partial(blurred, solver="sparse"), 24, 200),
    "solver cholmod": (partial(blurred, solver="cholmod"), 24, 200),
    "solver cg": (partial(blurred, reach=3, solver="cg"), 24, 80),
    "solver amg": (partial(read, solver="amg"), 24, 160),
    "certificate whole": (partial(_UNCERTAIN, certificate="whole"), 16, 56),
    "method exact": (partial(_UNCERTAIN, method="exact"), 14, 40),
    "method laplace": (partial(_UNCERTAIN, method="laplace"), 14, 40),
    "method mixture": (partial(_UNCERTAIN, method="mixture"), 12, 20),
    "evidence, by a factor": (evidence, 24, 160),
    "evidence, by probes": (partial(evidence, solver="cg"), 24, 80),
    "diagnostics": (partial(smooth_rows, diagnostics=True), 20, 48),
    "comparison": (compared, 16, 44),
    "credible set": (credible_set, 16, 48),
    "corrected operator": (corrected, 16, 48),
}
