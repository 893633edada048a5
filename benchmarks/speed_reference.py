"""The checks of the speed benchmarks: posteriors by SciPy's float64 solves, with no code of the solver's."""

import hashlib

import numpy as np
from scipy import fft, linalg, ndimage, sparse
from scipy.sparse.linalg import splu

from benchmarks.report import RESULTS

_DENSE_UNKNOWNS, _SHORT_ROW = 1500, 9


class Gaussian:
    """A task's posterior. With an uncertain operator it is the self-consistent Gaussian, over which the
    gradient of the exact log density averages to 0. Antithetic pairs cancel that gradient's linear part, so
    few draws serve for the average.
    """

    def __init__(self, task):
        self.task, self._rng = task, np.random.default_rng(0)
        A, z, Q, V = task.A, task.z[:, None], task.precision, task.entry_variance
        self.weights = np.full_like(z, task.noise_sd**-2.0)
        self._precondition = self._preconditioner()
        pull = A.T @ (self.weights * (z - task.prior_mean * A.sum(axis=1)[:, None]))
        mean = task.prior_mean + self.solve(pull, 1e-9 if V is None else 1e-4)
        if V is not None:
            self.weights = 1 / (task.noise_sd**2 + V @ mean**2)
            self._precondition = self._preconditioner()
            u = self.solve(self.pulls(4), 1e-2)
            for _ in range(30):
                x = mean + np.hstack([u, -u])
                s = task.noise_sd**2 + V @ x**2
                t = (z - A @ x) / s
                gradient = Q @ (x - task.prior_mean) - A.T @ t + x * (V.T @ (1 / s - t * t))
                gradient = gradient.mean(axis=1, keepdims=True)
                step = self.solve(gradient, 1e-2)
                mean = mean - step
                # The step's length in the posterior's own metric bounds every pixel's move, in sds.
                if np.vdot(step, gradient) < 1e-4:
                    break
            else:
                raise RuntimeError("the reference mean did not converge")
            self.weights = np.mean(1 / s, axis=1, keepdims=True)
        self.mean = mean[:, 0]

    def information(self, block):
        """A'WA times a block."""
        return self.task.A.T @ (self.weights * (self.task.A @ block))

    def apply(self, block):
        return self.task.precision @ block + self.information(block)

    def pulls(self, count):
        """Draws whose covariance is the precision."""
        A, root = self.task.A, self.task.prior_root
        data = A.T @ (np.sqrt(self.weights) * self._rng.standard_normal((A.shape[0], count)))
        return data + root.T @ self._rng.standard_normal((root.shape[0], count))

    def solve(self, block, rtol=1e-4):
        return conjugate_gradients(self.apply, self._precondition, block, rtol)

    def sds(self, block):
        """Of the functionals in the block's columns. A variance's error is quadratic in the residual."""
        solved, V = self.solve(block, 5e-3), self.task.entry_variance
        variances = np.sum(block * solved, axis=0)
        if V is not None:
            # What the residuals' size says of x is so little that its first order serves.
            variances -= 2 * np.sum((self.weights * (V @ (self.mean[:, None] * solved))) ** 2, axis=0)
        return np.sqrt(variances)

    def _assembled(self):
        A = self.task.A
        return sparse.csc_array(self.task.precision + A.T @ A.multiply(self.weights))

    def _preconditioner(self):
        A, grid = self.task.A, self.task.grid
        if A.shape[1] <= _DENSE_UNKNOWNS:
            factor = linalg.cho_factor(self._assembled().toarray())
            return lambda block: linalg.cho_solve(factor, block)
        if A.nnz <= _SHORT_ROW * A.shape[0]:
            return symmetric_factor(self._assembled()).solve

        def cosines(block, transform=fft.dctn):
            return transform(block.reshape(*grid, -1), axes=(0, 1), norm="ortho")

        power = np.mean(cosines(self.apply(self._rng.standard_normal((A.shape[1], 8)))) ** 2, axis=2)
        spectrum = np.exp(ndimage.uniform_filter(np.log(power), 3) / 2)[..., None]
        return lambda block: cosines(cosines(block) / spectrum, fft.idctn).reshape(block.shape)


def symmetric_factor(matrix):
    """SuperLU at its fastest for a definite matrix: a symmetric ordering, and no pivoting."""
    return splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})


def conjugate_gradients(apply, precondition, block, rtol):
    """On each column, until its residual has fallen by `rtol` in the preconditioner's norm."""
    x, residual = np.zeros_like(block), block.copy()
    direction = precondition(residual)
    energy = np.sum(residual * direction, axis=0)
    limit = rtol**2 * energy
    for _ in range(5000):
        if np.all(energy <= limit):
            return x
        image = apply(direction)
        length = energy / np.sum(direction * image, axis=0)
        x += length * direction
        residual -= length * image
        scaled = precondition(residual)
        last, energy = energy, np.sum(residual * scaled, axis=0)
        direction = scaled + energy / last * direction
    raise RuntimeError("a reference solve did not converge")


def kriging(A, z, noise_sd, covariance, prior_mean, grid, pixels):
    """Means and sds under a stationary prior. `covariance` is a function of the distance, in cells."""
    wrapped = (np.minimum(np.arange(2 * side), np.arange(2 * side, 0, -1)) for side in grid)
    spectrum = fft.rfft2(covariance(np.hypot(*np.ix_(*wrapped))))
    among_data, with_pixels = [], []
    for start in range(0, A.shape[0], 32):
        rows = A[start : start + 32].toarray().reshape(-1, *grid)
        spread = fft.irfft2(fft.rfft2(rows, [2 * side for side in grid]) * spectrum)
        spread = spread[:, : grid[0], : grid[1]].reshape(len(rows), -1)
        among_data.append((A @ spread.T).T)
        with_pixels.append(spread[:, pixels])
    matrix, cross = np.vstack(among_data), np.vstack(with_pixels)
    matrix[np.diag_indices(len(z))] += noise_sd**2
    gains = linalg.cho_solve(linalg.cho_factor(matrix.T, overwrite_a=True), cross)
    mean = prior_mean + (z - prior_mean * A.sum(axis=1)) @ gains
    return mean, np.sqrt(covariance(0.0) - np.sum(cross * gains, axis=0))


def units(size, pixels):
    return (np.arange(size)[:, None] == pixels).astype(float)


def some_pixels(size, count):
    return np.random.default_rng(0).choice(size, min(count, size), replace=False)


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def errors_of(mean, sd, exact_mean, exact_sd):
    """Root mean squares, as the tolerance is defined: of means in sds, and of sds, relative."""
    return {"mean": rms((mean - exact_mean) / exact_sd), "sd": rms(sd / exact_sd - 1)}


def kept_on_disk(inputs, compute):
    """The array `compute()`, under a name that follows from the content of `inputs`."""
    digest = hashlib.sha256()
    for one in inputs:
        digest.update(np.ascontiguousarray(one))
    path = RESULTS / f"{digest.hexdigest()[:24]}.npy"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        np.save(path, compute())
    return np.load(path)
