"""The numerical bounds, on seeded problems with an exact operator, over every solver.

    python -m benchmarks.soundness_numerical

Exits with 1 if a target is missed. Seed n is tests.oracles.families.exact(n).
"""

import argparse
import importlib.util
import sys
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

import mixlap
from tests.oracles import families
from tests.oracles.dense import dense_model

DEFAULTS = mixlap.Options()
SOLVERS = ("dense", "sparse", "cg", "amg", *(("cholmod",) if importlib.util.find_spec("sksparse") else ()))


@dataclass(frozen=True)
class Outcome:
    """`width` is the widest bound: of a mean in sds, or of an sd, relative. `fault` is for no certificate."""

    case: str
    solver: str
    violations: tuple = ()
    width: float = 0.0
    fault: str = ""


def trial(seed, solver, failure_probability):
    case = families.exact(seed)
    model = dense_model(case.problem)
    mean, covariance = model.gaussian()
    sd = np.sqrt(np.diag(covariance))
    # An average, a contrast and a random direction, each in the unknowns' own sds.
    size, rng = sd.size, np.random.default_rng(seed)
    weights = np.array([np.ones(size), np.eye(size)[0] - np.eye(size)[-1], rng.standard_normal(size)]) / sd
    try:
        posterior = mixlap.solve(
            case.problem,
            solver=solver,
            failure_probability=failure_probability,
            seed=seed,
            functionals=weights,
        )
    except Exception as error:  # one crash must not hide the rest of a campaign
        return Outcome(str(case), solver, fault=repr(error))

    condition = np.linalg.cond(covariance / np.outer(sd, sd))
    rounding = 20 * np.finfo(float).eps * (size + condition + np.sqrt(condition) * np.abs(mean / sd).max())
    violations, widths = [], []
    for name, found, true_mean, true_sd in (
        ("unknown", posterior.unknowns, mean, sd),
        (
            "functional",
            posterior.functionals,
            weights @ mean,
            np.sqrt(np.diag(weights @ covariance @ weights.T)),
        ),
    ):
        excesses = {
            "mean_error": np.abs(found.mean - true_mean) - found.mean_error,
            "sd_lower": found.sd_lower - true_sd,
            "sd_upper": true_sd - found.sd_upper,
        }
        for bound, excess in excesses.items():
            if not np.all(excess / true_sd <= rounding):
                violations.append(f"{name} {bound} by {np.max(excess / true_sd):.2g} sd")
        widths.append(
            np.max([found.mean_error, found.sd_upper - found.sd, found.sd - found.sd_lower] / found.sd)
        )
    status = posterior.certificate.status
    fault = "" if status == "certified" else f"{status}: {posterior.certificate.explanation}"
    return Outcome(str(case), solver, tuple(violations), float(np.max(widths)), fault)


def campaign(count, failure_probability, *, offset=0, solvers=SOLVERS):
    # The solver changes once for each pass through the families, so that it meets them all.
    return [
        trial(seed, solvers[seed // len(families.FAMILIES) % len(solvers)], failure_probability)
        for seed in range(offset, offset + count)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--offset", type=int, default=0, help="the first seed")
    parser.add_argument("--solver", action="append", help=f"default: {', '.join(SOLVERS)}")
    options = parser.parse_args()
    solvers, passed = options.solver or SOLVERS, True
    for probability, allowed in ((1e-6, 0), (0.1, 0.1), (DEFAULTS.failure_probability, None)):
        with threadpool_limits(1):
            outcomes = campaign(options.count, probability, offset=options.offset, solvers=solvers)
        print(f"\n## Failure probability {probability:g}\n")
        for solver in solvers:
            own = [outcome for outcome in outcomes if outcome.solver == solver]
            widest = max((outcome.width for outcome in own), default=0) / DEFAULTS.tolerance
            violated = sum(bool(outcome.violations) for outcome in own)
            print(f"{solver}: {violated} of {len(own)} runs violated; widest bound {widest:.2g} tolerances")
        for outcome in outcomes:
            if outcome.violations or outcome.fault:
                print(f"[{outcome.solver}] {outcome.case}:", *outcome.violations, outcome.fault)
        if allowed is None:
            figure = np.max([outcome.width for outcome in outcomes]) / DEFAULTS.tolerance
            met, line = figure <= 6, f"widest bound: {figure:.2g} tolerances (target at most 6)"
        else:
            figure = np.mean([bool(outcome.violations) for outcome in outcomes])
            met, line = (
                figure <= allowed,
                f"runs with a violation: {figure:.1%} (target at most {allowed:.0%})",
            )
        faults = sum(bool(outcome.fault) for outcome in outcomes)
        print(f"{line}; not certified: {faults}{'' if met and not faults else ' MISSED'}")
        passed = passed and met and not faults
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
