"""imate's least time on a saved matrix, at given errors. logdet.py runs it with the peer's interpreter."""

import json
import math
import sys
import time
from functools import partial

import imate
import numpy as np
from scipy import sparse

DEGREES = (3, 4, 5, 6, 8, 10, 12, 15, 19, 24, 30, 38, 48, 60, 80, 110)
TIMED_PROBES = 32


def timed(function, *arguments, **keywords):
    start = time.perf_counter()
    return function(*arguments, **keywords), time.perf_counter() - start


def quadrature(function, matrix, degree, probes, threads):
    """The value, the spread of one probe, and the seconds."""
    counts = {"min_num_samples": probes, "max_num_samples": probes, "outlier_significance_level": 0}
    (value, info), seconds = timed(
        function,
        matrix,
        method="slq",
        lanczos_degree=degree,
        num_threads=threads,
        seed=1,
        return_info=True,
        **counts,
    )
    return float(value), np.std(info["convergence"]["samples"], ddof=1), seconds


def cheapest(function, matrix, errors, threads):
    """For each root-mean-square error. imate is not charged for finding its settings."""
    run = partial(quadrature, function)
    # On one thread a seed fixes the probes, so the change with the degree is the quadrature's bias.
    converged, trials = run(matrix, 160, 2, 1)[0], []
    for typed in (matrix, matrix.astype(np.float32)):
        for degree in DEGREES:
            value, _, seconds = run(typed, degree, 2, 1)
            trials.append((abs(value - converged), seconds, typed, degree))
            if trials[-1][0] < min(errors) / 3:
                break
        if typed is matrix:
            spread = run(matrix, degree, TIMED_PROBES, threads)[1]
    for error in errors:
        settings = [
            (max(math.ceil(spread**2 / (error**2 - bias**2)), 2), seconds, typed, degree)
            for bias, seconds, typed, degree in trials
            if bias < error
        ]
        probes, _, typed, degree = min(settings, key=lambda setting: setting[0] * setting[1])
        used = min(probes, TIMED_PROBES)
        seconds = run(typed, degree, used, threads)[2] * probes / used
        note = f"Lanczos quadrature, {probes} probes of degree {degree}, {typed.dtype.name}"
        yield {"seconds": seconds, "note": note + (f", extrapolated from {used}" if used < probes else "")}


def main(path, settings):
    matrix, found = sparse.csr_matrix(sparse.load_npz(path)), {}
    for name, errors in settings["errors"].items():
        found[name] = list(cheapest(getattr(imate, name), matrix, errors, settings["threads"]))
    # Its exact trace of the inverse takes a solve for each row, so only this factor can compete.
    if settings["factors"]:
        seconds = min(
            timed(imate.logdet, matrix.tocsc(), method="cholesky", cholmod=True)[1] for _ in range(2)
        )
        exact = {"seconds": seconds, "note": "exact, by CHOLMOD"}
        found["logdet"] = [min(each, exact, key=lambda run: run["seconds"]) for each in found["logdet"]]
    print(json.dumps(found))


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
