"""Cases for each application, with its scales learned as by default; and for calibration and regression."""

from dataclasses import replace
from functools import cache, partial

import numpy as np
from scipy import ndimage, sparse

import mixlap
from benchmarks import speed_problems as problems
from benchmarks.feature_peers import by_liml, by_sandwich
from benchmarks.feature_solves import PIXELS, flags
from benchmarks.interfaces import Case, Peer, solve
from benchmarks.regression import odrpack
from benchmarks.speed_reference import errors_of, kriging, rms, some_pixels
from mixlap.operators.joseph import joseph_matrix
from mixlap.operators.straight_rays import ray_lengths
from tests.support.regressions import SHAPES, simulated


def _given_learned(check_at):
    """A check against the posterior with the scales that were learned. `check_at` takes them as keywords."""
    check_at = cache(check_at)

    def check(found):
        # Every interface learns the same values but for rounding, so one reference serves them all.
        values = {name: float(f"{one.value:.4g}") for name, one in found.learned.values.items()}
        return check_at(**values)(found)

    return check


def _learned_task(task, pixels):
    return _given_learned(
        lambda noise_sd, prior_strength: replace(task, noise_sd=noise_sd, strength=prior_strength).checker(
            pixels
        )
    )


def tomography(rng, side, relative_sd=0.0, pixels=PIXELS):
    geometry = problems.scan_geometry(rng, side)
    task = problems.scan(rng, geometry, relative_sd=relative_sd)
    sinogram, given = task.z.reshape(-1, geometry.pop("bins")), geometry.copy()
    if relative_sd:
        given["uncertainty"] = mixlap.EntrywiseUncertainty(relative_sd=relative_sd)
        geometry["operator_relative_sd"] = relative_sd
    return Case(
        size=task.size,
        entries=task.A.nnz,
        call=partial(mixlap.ct, sinogram, **given),
        command=["ct", sinogram, "--line-integrals", *flags(geometry)],
        check=_learned_task(task, pixels),
    )


def deblurring(rng, side, relative_sd=0.0, pixels=PIXELS):
    taps = problems.blur_taps(rng, 3)
    task = problems.blur(rng, problems.oblong(rng, side), taps, relative_sd=relative_sd)
    image, psf = task.z.reshape(task.grid), np.outer(taps, taps)
    errors = {"uncertainty": mixlap.EntrywiseUncertainty(relative_sd=relative_sd)} if relative_sd else {}
    return Case(
        size=task.size,
        entries=task.A.nnz,
        call=partial(mixlap.deblur, image, psf, edges="zero", **errors),
        command=["deblur", image, *flags({"psf": psf, "edges": "zero", "operator_relative_sd": relative_sd})],
        check=_learned_task(replace(task, prior_mean=image.mean()), pixels),
    )


def _field(rng, grid, length):
    """Rough at every scale up to `length`, with an sd of 1."""
    scales = length / 2.0 ** np.arange(4)
    field = sum(
        ndimage.gaussian_filter(rng.standard_normal(grid), one, mode="wrap") * one**1.5 for one in scales
    )
    return field.ravel() / field.std()


def _kriged(A, z, grid, correlation, prior_mean, pixels):
    chosen = some_pixels(A.shape[1], pixels)

    def check_at(noise_sd, prior_sd, prior_length):
        exact = kriging(
            A, z, noise_sd, lambda r: prior_sd**2 * correlation(r / prior_length), prior_mean, grid, chosen
        )
        return lambda found: errors_of(found.mean[chosen], found.sd[chosen], *exact)

    return check_at


def travel_times(rng, side, pixels=PIXELS):
    """Rays between two boreholes, with one for every three cells of width 1."""
    grid, stations = problems.oblong(rng, side), round(side / 3**0.5)
    depths = np.sort(rng.uniform(0, grid[0], (2, stations)))
    depths[0, [0, -1]] = 0, grid[0]
    sources = np.column_stack([np.zeros(stations**2), np.repeat(depths[0], stations)])
    receivers = np.column_stack([np.full(stations**2, grid[1]), np.tile(depths[1], stations)])
    A = ray_lengths(mixlap.StraightRays(sources[:, ::-1], receivers[:, ::-1], grid=grid))
    times = A @ (7 + 0.5 * _field(rng, grid, side / 8)) + side / 60 * rng.standard_normal(stations**2)
    lengths = np.hypot(*(receivers - sources).T)
    table = dict(zip(("sx", "sz", "rx", "rz", "time"), [*sources.T, *receivers.T, times], strict=True))
    return Case(
        size=f"{grid[0]}x{grid[1]}, {A.nnz:,} entries",
        entries=A.nnz,
        call=partial(mixlap.traveltime, sources, receivers, times, cell=1),
        command=["traveltime", table, "--cell", 1],
        check=_given_learned(
            _kriged(A, times, grid, lambda r: np.exp(-r), lengths @ times / (lengths @ lengths), pixels)
        ),
    )


def matern(rng, side):
    """A field that is seen at half of its cells, with its sd, its length and the noise learned."""
    grid = problems.oblong(rng, side)
    seen = rng.permutation(grid[0] * grid[1])[: side**2 // 2]
    A = sparse.eye_array(grid[0] * grid[1], format="csr")[seen]
    z = A @ _field(rng, grid, side / 6) + rng.uniform(0.1, 0.3) * rng.standard_normal(len(seen))
    check_at = _kriged(A, z, grid, lambda r: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r), 0.0, PIXELS)
    arrays = {"places": np.indices(grid, float).reshape(2, -1).T, "seen": seen, "z": z}
    return Case(
        size=f"{grid[0]}x{grid[1]}",
        call=partial(solve, mixlap.Problem(A, z, prior=mixlap.MaternPrior(grid))),
        command=[
            "solve",
            "--operator",
            A,
            "--data",
            z,
            "--grid",
            f"{grid[0]}x{grid[1]}",
            "--prior",
            "matern",
        ],
        check=_given_learned(check_at),
        peer=Peer(
            "scikit-learn", foreign=("process", arrays), check=lambda found: check_at(*found.scales)(found)
        ),
    )


def _calibrated(task, name, truth, task_at):
    """The unknowns against three Gauss-Hermite nodes of the parameter's reported law, and that against the
    truth, from which it should be about one sd away."""
    chosen = some_pixels(task.A.shape[1], 8)

    @cache
    def mixed(center, spread):
        nodes, weights = center + spread * 3**0.5 * np.arange(-1, 2), np.array([1, 4, 1]) / 6
        means, sds = np.swapaxes([problems.marginals(task_at(node), chosen) for node in nodes], 0, 1)
        return weights @ means, np.sqrt(weights @ (sds**2 + (means - weights @ means) ** 2))

    def check(found):
        own = found.parameters[name]
        exact = mixed(*(round(float(one), 5) for one in (own.mean, own.model_sd)))
        return errors_of(found.mean[chosen], found.sd[chosen], *exact) | {
            f"{name}, in sds": float(abs(own.mean - truth) / own.sd)
        }

    return check


def _scan_family(task, geometry, check, **doubts):
    sinogram, given = (
        task.z.reshape(-1, geometry.pop("bins")),
        geometry | doubts | {"noise_sd": task.noise_sd},
    )
    return Case(
        size=task.size,
        call=partial(mixlap.ct, sinogram, prior=task.problem().prior, **given),
        command=["ct", sinogram, "--line-integrals", *flags(given), "--prior-strength", task.strength],
        check=check,
    )


def axis(rng, side):
    geometry = problems.scan_geometry(rng, side)
    task, angles, bins = problems.scan(rng, geometry), geometry["angles"], geometry["bins"]
    check = _calibrated(
        task, "axis", geometry["axis"], lambda at: replace(task, A=joseph_matrix(side, angles, bins, axis=at))
    )
    return _scan_family(task, geometry, check, axis=(bins - 1) / 2, axis_sd=2)


def angles(rng, side):
    geometry = problems.scan_geometry(rng, side)
    task, truth = problems.scan(rng, geometry), geometry["angles"]

    def check(found):
        return {
            "angles, in sds": rms((found.parameters["angles"].mean - truth) / found.parameters["angles"].sd)
        }

    return _scan_family(task, geometry, check, angles=rng.normal(truth, 0.5), angle_sd=0.5)


def blur_width(rng, side):
    grid, width = problems.oblong(rng, side), rng.uniform(1, 1.5)

    def matrix(width):
        lines = (ndimage.gaussian_filter1d(np.eye(one), width, axis=0) for one in grid)
        return sparse.kron(*map(sparse.csr_array, lines), format="csr")

    task = problems.simulated(rng, matrix(width), grid, noise_sd=0.01)
    task = replace(
        task, z=task.A @ _field(rng, grid, 2) + task.noise_sd * rng.standard_normal(task.z.size), strength=2
    )
    problem = replace(task.problem(), operator=mixlap.BlurFamily(grid, width=1.25, width_sd=0.3))
    return Case(
        size=task.size,
        call=partial(solve, problem),
        command=["solve", "--blur", 1.25, 0.3, *task.command()[3:]],
        check=_calibrated(task, "width", width, lambda at: replace(task, A=matrix(at))),
    )


def _regression(table, columns, words, peer, is_same_fit):
    """Where the peer does not make the same fit, the check is the distance from the truth, which is all 1."""
    names = [f"x{place}" for place in range(table.covariates.shape[1])]
    columns = dict(zip(names, table.covariates.T, strict=True)) | {"y": table.response} | columns
    exact = cache(peer.call)

    def check(found):
        if is_same_fit:
            return errors_of(found.mean, found.sd, exact().mean, exact().sd)
        return {"slopes, in sds": rms((found.mean - 1) / found.sd)}

    return Case(
        size=f"{len(table.response):,} rows, {len(names)} covariates",
        entries=table.covariates.size,
        call=partial(solve, table),
        command=["regress", columns, "--y", "y", "--x", ",".join(names), *words],
        check=check,
        peer=peer,
    )


def measurement_errors(rng, side, fit="structural", unequal=False):
    """It has side**2 rows. York's fit has no scatter, so its data have none."""
    noisy, shape = int(rng.integers(2, 6)), rng.choice(list(SHAPES))
    scatter = 0.0 if fit == "york" else 0.5
    table = simulated(rng, side**2, noisy=noisy, shape=shape, unequal=unequal, scatter=scatter, fit=fit)
    sds = dict(zip([*(f"x{place}" for place in range(noisy)), "y"], table.model.sd.T, strict=True))
    words = [
        word for name, sd in sds.items() for word in ("--sd", f"{name}={'d' + name if unequal else sd[0]}")
    ]
    columns = {"d" + name: sd for name, sd in sds.items() if unequal}
    return _regression(
        table, columns, [*words, "--fit", fit], Peer("ODRPACK", partial(odrpack, table)), fit == "york"
    )


def instruments(rng, side):
    values, exact, shared = (rng.standard_normal((side**2, count)) for count in (3, rng.integers(1, 5), 1))
    covariates = np.hstack([values.sum(axis=1, keepdims=True) + shared, exact])
    response = 1 + covariates.sum(axis=1) + shared[:, 0] + rng.standard_normal(side**2)
    table = mixlap.Regression(covariates, response, model=mixlap.Instruments(values, [0]))
    words = ["--endogenous", "x0", "--instruments", "a,b,c"]
    return _regression(
        table, dict(zip("abc", values.T, strict=True)), words, Peer("NumPy", partial(by_liml, table)), True
    )


def random_design(rng, side):
    covariates = rng.standard_normal((side**2, rng.integers(3, 9)))
    table = mixlap.Regression(
        covariates, 1 + covariates.sum(axis=1) + covariates[:, 0] * rng.standard_normal(side**2)
    )
    return _regression(table, {}, [], Peer("NumPy", partial(by_sandwich, table)), True)


FEATURES = {
    "CT": (tomography, 20, 64),
    "deblurring": (deblurring, 24, 96),
    "travel times": (travel_times, 20, 40),
    "Matern field": (matern, 16, 36),
    "calibration of the axis": (axis, 16, 52),
    "calibration of the angles": (angles, 16, 36),
    "calibration of a blur": (blur_width, 20, 52),
    "regression, shared errors": (measurement_errors, 15, 300),
    "regression, unequal errors": (partial(measurement_errors, unequal=True), 15, 300),
    "regression, York's fit": (partial(measurement_errors, fit="york", unequal=True), 15, 300),
    "regression, instruments": (instruments, 15, 300),
    "regression, random design": (random_design, 15, 300),
}
