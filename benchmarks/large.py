"""CT of 512x512 and deblurring of 1024x1024, with 2% error on each entry and no matrix, through the command.

python -m benchmarks.large [--case ct|deblurring] [--size N]

The answers are checked at a few pixels by SciPy's float64 solves. The blur of that check is SciPy's too. Its
projector is mixlap's, which is first checked against rays traced in NumPy, since a matrix would take 3 GiB.
"""

import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.linalg import LinearOperator

from benchmarks.projector import product_errors
from benchmarks.report import PROGRAMS, Report, Row, Target, metered, parser
from benchmarks.speed_reference import Gaussian, errors_of, some_pixels, units
from mixlap.applications import reference
from mixlap.operators.declared import as_operator

RELATIVE_SD, STRENGTH, RIDGE = 0.02, 25, 0.01
TOLERANCE, PIXELS, MOST_GIBIBYTES = 0.05, 8, 6
PROVED = ("certified", "locally_certified")


def products(shape, forward, backward, entries):
    """As much of a sparse matrix as the check asks for."""

    def any_rank(product):
        return lambda x: product(x.reshape(-1, 1))

    made = LinearOperator(shape, any_rank(forward), any_rank(backward), forward, float, backward)
    made.nnz, made.sum = entries, lambda axis: made @ np.ones(shape[1])
    return made


def ct(size, seed, folder):
    problem, rng = reference.ct(size, seed=seed, declared=True).problem, np.random.default_rng(seed)
    beam = replace(problem.operator, stored=False)
    projector = as_operator(beam)
    pair = [projector, projector.squared()]
    for power, own in enumerate(pair, 1):
        if max(product_errors(beam, own, rng.standard_normal((size**2, 1)), rng, power).values()) > 1e-10:
            raise RuntimeError("the projector is not Joseph's")
    np.save(folder / "data.npy", problem.data.reshape(size, size))
    command = ["ct", "data.npy", "--size", size, "--axis", beam.axis]
    return problem, command, [products(beam.shape, own.apply, own.apply_adjoint, own.work) for own in pair]


def deblurring(size, seed, folder):
    problem = reference.deblurring(size, seed=seed).problem
    kernel = problem.operator.kernel
    np.save(folder / "data.npy", problem.data.reshape(size, size))
    np.save(folder / "psf.npy", kernel)
    line = sparse.csr_array(ndimage.convolve1d(np.eye(size), kernel.sum(axis=0), axis=0))

    def on_both_axes(matrix):
        def product(block):
            down = (matrix @ block.reshape(size, -1)).reshape(size, size, -1)
            return np.concatenate([matrix @ row for row in down])

        return product

    pair = [
        products(problem.operator.shape, on_both_axes(own), on_both_axes(own.T.tocsr()), line.nnz**2)
        for own in (line, line**2)
    ]
    return problem, ["deblur", "data.npy", "--psf", "psf.npy", "--edges", "reflect"], pair


CASES = {"ct": (ct, 512, "CT"), "deblurring": (deblurring, 1024, "deblurring")}


def checked(problem, pair, found):
    size = problem.prior.grid[0]
    steps, same = (
        sparse.eye_array(size + 1, size) - sparse.eye_array(size + 1, size, k=-1),
        sparse.eye_array(size),
    )
    parts = [sparse.kron(steps, same), sparse.kron(same, steps), RIDGE**0.5 * sparse.eye_array(size**2)]
    root = STRENGTH**0.5 * sparse.vstack(parts, format="csr")
    task = SimpleNamespace(A=pair[0], entry_variance=RELATIVE_SD**2 * pair[1], z=problem.data)
    vars(task).update(noise_sd=problem.noise_sd, grid=(size, size), prior_mean=0.0)
    vars(task).update(prior_root=root, precision=sparse.csr_array(root.T @ root))
    exact, pixels = Gaussian(task), some_pixels(size**2, PIXELS)
    mean, sd = (found[name].ravel()[pixels] for name in ("mean", "sd"))
    return errors_of(mean, sd, exact.mean[pixels], exact.sds(units(size**2, pixels)))


def run(report, case, options):
    build, size, name = CASES[case]
    size, work = options.size or size, f"{name} without a matrix"
    with tempfile.TemporaryDirectory() as path:
        problem, command, pair = build(size, options.seed, folder := Path(path))
        command += ["--noise-sd", problem.noise_sd, "--operator-relative-sd", RELATIVE_SD, "--prior-mean", 0]
        command += ["--prior-strength", STRENGTH, "--prior-ridge", RIDGE, "--out", "found.npz", "--json"]
        used = metered([PROGRAMS / "mixlap", *command], folder)
        certificate = json.loads(used.printed)["certificate"]
        with np.load(folder / "found.npz") as found:
            errors = checked(problem, pair, found)
    status, bound = certificate["status"], certificate["tv_bound"]
    usage = {"seconds": used.seconds, "cpu_seconds": used.cpu_seconds, "gibibytes": used.gibibytes}
    facts = {"errors": errors, "status": status, "note": f"tv_bound {bound:.3f}" if bound else ""}
    report.add(
        Row(work=work, interface="command", size=f"{size}x{size}", entries=pair[0].nnz, **usage, **facts)
    )
    report.add(
        Target(
            work=f"{work}: status",
            against="",
            wanted="locally_certified",
            measured=status,
            met=status in PROVED,
        )
    )
    report.add(Target.at_most(f"{work}: memory", "", used.gibibytes, MOST_GIBIBYTES, "GiB"))
    report.add(Target.at_most(f"{work}: error", "SciPy's solves", max(errors.values()), TOLERANCE, "in sds"))


def main(argv=None):
    arguments = parser(__doc__)
    arguments.add_argument("--case", choices=CASES, help="default: both")
    arguments.add_argument("--size", type=int, help="the image's side, for a quicker run")
    options = arguments.parse_args(argv)
    report = Report("large", options)
    for case in [options.case] if options.case else CASES:
        run(report, case, options)
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
