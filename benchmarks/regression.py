"""Regression: `python -m benchmarks.regression coverage|speed`."""

import argparse
import itertools
import time
import warnings
from types import SimpleNamespace

import numpy as np

import mixlap
from tests.support.regressions import SHAPES, simulated

ROWS = (30, 200, 2000)


def coverage(replicates, unequal, scatter, sizes, shapes):
    """Of the slope's 95% interval, by the default and by least squares."""
    print("rows  reliability  covariate  default  least squares  unreliable  median ms")
    cells = itertools.product(ROWS, (0.5, 0.8, 0.95), SHAPES)
    for cell, (rows, reliability, shape) in enumerate(cells):
        if rows not in sizes or shape not in shapes:
            continue
        results = []
        for seed in range(replicates):
            table = simulated(
                (cell, seed), rows, reliability=reliability, shape=shape, unequal=unequal, scatter=scatter
            )
            start = time.process_time()
            posterior = mixlap.solve(table, seed=seed, allow_unreliable=True)
            seconds, fit = time.process_time() - start, posterior.regression
            lower, upper = posterior.parameters["x1"].interval()
            plain = abs(fit.least_squares_mean[1] - 1) <= 1.96 * fit.least_squares_sd[1]
            results.append(
                (lower <= 1 <= upper, plain, posterior.certificate.status == "unreliable", seconds)
            )
        covered, plain, failed, _ = np.mean(results, axis=0)
        print(
            f"{rows:4}  {reliability:11}  {shape:9}  {covered:7.1%}  {plain:13.1%}  {failed:10.1%}  "
            f"{1000 * np.median(results, axis=0)[-1]:9.1f}",
            flush=True,
        )


def odrpack(table):
    """At its fastest: with exact derivatives that it does not check, and from the least-squares start."""
    with warnings.catch_warnings(action="ignore"):
        from scipy import odr

    columns, sd = table.covariates.T.copy(), table.model.sd
    constant = np.ones((1, table.response.size))
    model = odr.Model(
        lambda beta, x: beta[0] + beta[1:] @ x,
        fjacb=lambda beta, x: np.vstack([constant, x]),
        fjacd=lambda beta, x: beta[1:, None] * constant,
    )
    sd = (sd * constant.T).T
    start = np.linalg.lstsq(np.vstack([constant, columns]).T, table.response)[0]
    solver = odr.ODR(odr.RealData(columns, table.response, sx=sd[:-1], sy=sd[-1]), model, beta0=start)
    solver.set_job(deriv=3)
    found = solver.run()
    return SimpleNamespace(mean=found.beta, sd=np.sqrt(found.cov_beta.diagonal()))


def speed(repeats=3):
    """100,000 rows with 5 noisy covariates. Each time is the least of a few, in CPU seconds."""
    print("errors   fit         seconds  share of ODRPACK's  mean slope (truth 1)")
    for unequal in (False, True):
        tables = [simulated(0, 100_000, noisy=5, unequal=unequal, fit=fit) for fit in ("structural", "york")]
        fits = {
            "ODRPACK": lambda table=tables[0]: odrpack(table).mean,
            "default": lambda table=tables[0]: mixlap.solve(table).mean,
            "york": lambda table=tables[1]: mixlap.solve(table).mean,
        }
        times = {}
        for name, fit in fits.items():
            for _ in range(repeats):
                start = time.process_time()
                found = fit()
                times[name] = min(times.get(name, np.inf), time.process_time() - start)
            print(
                f"{'unequal' if unequal else 'shared':7}  {name:10}  {times[name]:7.3f}  "
                f"{times[name] / times['ODRPACK']:18.2f}  {found[1:].mean():.4f}",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("coverage", "speed"))
    parser.add_argument("--replicates", type=int, default=1000)
    parser.add_argument("--unequal", action="store_true", help="each row has its own sds")
    parser.add_argument("--scatter", type=float, default=0.5)
    parser.add_argument("--rows", type=int, nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    asked = parser.parse_args()
    if asked.part == "speed":
        speed()
    else:
        coverage(asked.replicates, asked.unequal, asked.scatter, asked.rows, asked.shapes)
