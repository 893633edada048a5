"""The problems of the speed benchmarks, in a form that mixlap, the peers and the checks can all take."""

import json
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.linalg import aslinearoperator

import mixlap
from benchmarks.speed_reference import Gaussian, errors_of, kept_on_disk, some_pixels, units
from mixlap.applications import reference
from mixlap.operators.joseph import joseph_matrix

_SETTINGS = ("noise_sd", "relative_sd", "dense_sd", "strength", "ridge", "prior_mean")


@dataclass(frozen=True, eq=False)
class Task:
    """A sparse operator, one noise sd and a smoothness prior.

    The operator's error is `relative_sd` of each stored entry, or else `dense_sd` on every entry.
    """

    A: sparse.csr_array
    z: np.ndarray
    grid: tuple
    noise_sd: float
    relative_sd: float = 0.02
    strength: float = 25
    ridge: float = 0.01
    dense_sd: float = 0.0
    prior_mean: float = 0.0

    @cached_property
    def differences(self):
        """D, with D'D the grid's Dirichlet Laplacian."""
        rows, columns = (sparse.eye_array(n + 1, n) - sparse.eye_array(n + 1, n, k=-1) for n in self.grid)
        down = sparse.kron(rows, sparse.eye_array(self.grid[1]))
        return sparse.vstack([down, sparse.kron(sparse.eye_array(self.grid[0]), columns)], format="csr")

    @cached_property
    def prior_root(self):
        ridge = np.sqrt(self.ridge) * sparse.eye_array(self.A.shape[1])
        return np.sqrt(self.strength) * sparse.vstack([self.differences, ridge], format="csr")

    @cached_property
    def precision(self):
        return sparse.csr_array(self.prior_root.T @ self.prior_root)

    @cached_property
    def entry_variance(self):
        """None for an exact operator."""
        if self.relative_sd:
            return sparse.csr_array(
                ((self.relative_sd * self.A.data) ** 2, self.A.indices, self.A.indptr), self.A.shape
            )
        if not self.dense_sd:
            return None
        down, across = (aslinearoperator(np.full((side, 1), self.dense_sd)) for side in self.A.shape)
        return down @ across.T

    @cached_property
    def gaussian(self):
        return Gaussian(self)

    @property
    def size(self):
        return f"{self.grid[0]}x{self.grid[1]}, {self.A.nnz:,} entries"

    def exact(self):
        return replace(self, relative_sd=0.0, dense_sd=0.0)

    def problem(self):
        uncertainty = mixlap.DenseUncertainty(self.dense_sd) if self.dense_sd else mixlap.ExactOperator()
        if self.relative_sd:
            uncertainty = mixlap.EntrywiseUncertainty(relative_sd=self.relative_sd)
        prior = mixlap.SmoothnessPrior(self.grid, strength=self.strength, ridge=self.ridge)
        return mixlap.Problem(self.A, self.z, noise_sd=self.noise_sd, prior=prior, uncertainty=uncertainty)

    def command(self, noise=None):
        """The words of `mixlap`, with arrays in place of their files."""
        words = ["solve", "--operator", self.A, "--data", self.z, *(noise or ["--noise-sd", self.noise_sd])]
        words += ["--grid", "x".join(map(str, self.grid))]
        words += ["--prior-strength", self.strength, "--prior-ridge", self.ridge]
        words += ["--operator-relative-sd", self.relative_sd] * bool(self.relative_sd)
        return words + ["--operator-sd", self.dense_sd] * bool(self.dense_sd)

    def write(self, folder):
        """For the peers."""
        sparse.save_npz(folder / "A.npz", self.A, compressed=False)
        sparse.save_npz(folder / "D.npz", self.differences, compressed=False)
        np.save(folder / "z.npy", self.z)
        settings = {name: getattr(self, name) for name in ("grid", *_SETTINGS)}
        (folder / "settings.json").write_text(json.dumps(settings))

    def content(self):
        """Arrays that tell this task from others, whatever the last digits of its operator."""
        left, right = (np.random.default_rng(0).standard_normal((side, 2)) for side in self.A.shape)
        projections = np.float32([*(left.T @ (self.A @ right)).ravel(), *self.z @ left])
        return [projections, np.array([*self.grid, *(getattr(self, name) for name in _SETTINGS)], float)]

    def checker(self, count, *, on_disk=False):
        """A function from anything that has a `mean` and an `sd` to its errors at `count` random pixels."""
        pixels = some_pixels(self.A.shape[1], count)
        compute = partial(marginals, self, pixels)
        exact = cache(lambda: kept_on_disk([*self.content(), pixels], compute) if on_disk else compute())
        return lambda found: errors_of(found.mean[pixels], found.sd[pixels], *exact())


def marginals(task, pixels, *, exact_operator=False):
    """Means and sds at `pixels`."""
    gaussian = (task.exact() if exact_operator else task).gaussian
    return gaussian.mean[pixels], gaussian.sds(units(task.A.shape[1], pixels))


def ct(n):
    problem = reference.ct(n).problem
    return Task(problem.operator, problem.data, (n, n), problem.noise_sd)


def scan_geometry(rng, side):
    """The keywords of a `ParallelBeam` with uneven angles, a wide detector and an axis off its centre."""
    views, bins = (round(side * share) for share in rng.uniform([0.7, 1.0], [1.1, 1.3]))
    angles = (np.arange(views) + rng.random(views)) * 180 / views
    return {"size": side, "angles": angles, "bins": bins, "axis": (bins - 1) / 2 + rng.uniform(-1, 1)}


def scan(rng, geometry, **errors):
    side = geometry["size"]
    A = joseph_matrix(side, geometry["angles"], geometry["bins"], axis=geometry["axis"])
    return simulated(rng, A, (side, side), noise_sd=0.15 * side / 32, **errors)


def oblong(rng, side):
    """A grid with about side**2 cells."""
    rows = round(side * rng.uniform(0.8, 1.25))
    return rows, round(side**2 / rows)


def blur_taps(rng, reach):
    taps = np.exp(-0.5 * (np.arange(-reach, reach + 1) / (reach * rng.uniform(0.35, 0.5))) ** 2)
    return taps / taps.sum()


def blur(rng, grid, taps, **errors):
    """A separable blur of a scene that is zero beyond its edges."""
    offsets = np.arange(len(taps)) - len(taps) // 2
    lines = [sparse.diags_array(taps, offsets=offsets, shape=(side, side)) for side in grid]
    return simulated(rng, sparse.kron(*lines, format="csr"), grid, noise_sd=0.02, **errors)


def readings(rng, grid, **errors):
    """A plain sparse problem: bilinear readings at random places, one for every two cells."""
    count = grid[0] * grid[1] // 2
    places = rng.random((count, 2)) * (np.array(grid) - 1)
    corners, shares = places.astype(int), places % 1
    steps = np.array([(0, 0), (0, 1), (1, 0), (1, 1)])
    values = np.where(steps, shares[:, None], 1 - shares[:, None]).prod(axis=2)
    cells = ((corners[:, None] + steps) @ [grid[1], 1]).astype(np.int32)
    starts = 4 * np.arange(count + 1, dtype=np.int32)
    A = sparse.csr_array((values.ravel(), cells.ravel(), starts), (count, grid[0] * grid[1]))
    return simulated(rng, A, grid, noise_sd=0.05, **errors)


def scene(rng, grid):
    """Flat blobs with a faint texture, which fade to 0 at the edges."""
    blobs = ndimage.gaussian_filter(rng.standard_normal(grid), min(8, min(grid) / 8))
    window = np.outer(*(np.sin(np.pi * (np.arange(side) + 0.5) / side) ** 0.5 for side in grid))
    return (window * (0.5 + 0.5 * (blobs > 0) + blobs / blobs.std() / 10)).ravel()


def simulated(rng, A, grid, *, noise_sd, relative_sd=0.0, dense_sd=0.0):
    truth, noise_sd = scene(rng, grid), float(noise_sd * rng.uniform(0.8, 1.25))
    task = Task(A, A @ truth, grid, noise_sd, relative_sd, float(rng.uniform(20, 50)), dense_sd=dense_sd)
    variance = noise_sd**2 + (0 if task.entry_variance is None else task.entry_variance @ truth**2)
    return replace(task, z=task.z + np.sqrt(variance) * rng.standard_normal(A.shape[0]))
