"""How often the 95% intervals from probes cover: `python -m benchmarks.logdet_coverage [SEEDS]`."""

import sys
from unittest.mock import patch

import numpy as np
from scipy import sparse

import mixlap
from benchmarks.logdet_problems import KINDS, matrix_and_truths
from benchmarks.report import heading, line
from mixlap.computing import numerics
from mixlap.estimators import logdet, probing, spectral
from mixlap.linalg.forms import Form
from mixlap.linalg.planner import Plan
from mixlap.model.prior import PriorTerm


def covered(estimates, truth):
    return str(sum(each.lower <= truth <= each.upper for each in estimates))


def of_a_matrix(matrix, truths, seeds):
    """As for a large matrix: with no factor, and in blocks of 8."""
    with (
        patch.object(spectral, "DENSE_SIZE", 0),
        patch.object(spectral.SpectralSum, "afford"),
        patch.object(probing, "_LARGE", 0),
    ):
        yield covered((mixlap.log_determinant(matrix, accuracy=4, seed=each) for each in seeds), truths[0])
        traces = (mixlap.trace_of_inverse(matrix, relative_accuracy=0.1, seed=each) for each in seeds)
        yield covered(traces, truths[1])


def of_solvers(matrix, truth, seeds, monitor):
    prior = PriorTerm(mixlap.GaussianPrior(matrix), matrix.shape[0])
    shift = 0.02 * matrix.diagonal() * np.random.default_rng(0).random(matrix.shape[0])
    solvers = [Plan("cg", "").prepare(form, monitor) for form in (Form(prior), Form(prior, shift=shift))]
    change = np.linalg.slogdet((matrix + sparse.diags_array(shift)).toarray())[1] - truth
    generators = [np.random.default_rng(seed) for seed in seeds]
    yield covered(
        (logdet.log_determinant(solvers[0], generator=each, accuracy=4) for each in generators), truth
    )
    found = (
        logdet.log_determinant_differences(solvers, 0, generator=each, accuracy=1) for each in generators
    )
    yield covered((each[1] for each in found), change)


def main():
    seeds = range(int(sys.argv[1]) if len(sys.argv) > 1 else 200)
    print(heading(["Matrix", "`log_determinant`", "`trace_of_inverse`", "A solver's", "A difference"]))
    for kind in KINDS:
        matrix, truths = matrix_and_truths(kind, 400, np.random.default_rng(0))
        cells = list(of_a_matrix(matrix, truths, seeds))
        with numerics(None) as monitor:
            print(line([kind, *cells, *of_solvers(matrix, truths[0], seeds, monitor)]), flush=True)


if __name__ == "__main__":
    main()
