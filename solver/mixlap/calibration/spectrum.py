"""A blur's parameters from the data's spectrum, with the image's own left free.

Under a fixed prior on the image, a wrong strength or smoothness is taken for blur, with great confidence.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import fft, special

from mixlap.arrays import FloatArray
from mixlap.calibration.curves import STEP, Curve
from mixlap.calibration.taper import LEAST_TAPERED, Taper

# The means and sds of the image's log scale, slope, bend and log knee, and of the noise's log scale.
_MEANS, _SDS = [0.0, 1.0, 0.0, -4.0, 0.0], [10.0, 0.8, 0.03, 2.0, 1.5]
# Straight edges put power along the axes.
_AXIS_SD = 0.3
# How far real images' log power is off any such law where it meets the noise. Chosen on simulated blurs.
_ROUGHNESS = 0.6
# At this p-value for kinks at the rim, the tapered reading has all the weight.
_SURE_KINKS = 1e-3
_STARTS, _STEPS, _RETREATS = (-1.75, 0.0, 1.75), 100, 30


@dataclass(frozen=True, eq=False)
class Reading:
    """A Gaussian law for the parameters."""

    mean: FloatArray
    covariance: FloatArray


def read_spectrum(curve: Curve, data: FloatArray, image_mean: FloatArray, noise_variance: float) -> Reading:
    """Requires `curve.cosine_grid`. The fits from several starts are merged by their weights."""
    least = curve.mean - np.minimum(2 / 3 * (curve.mean - curve.lowest), -_STARTS[0] * curve.sd)
    starts = [np.maximum(curve.mean + score * curve.sd, least) for score in _STARTS]
    whole, tapered = (_Spectrum(curve, data, image_mean, noise_variance, on) for on in (False, True))
    found = {spectrum: [spectrum.fit(start) for start in starts] for spectrum in (whole, tapered)}
    # Judged at the tapered fit, since the other may have explained the kinks away.
    p_value = whole.kink_p_value(min(found[tapered], key=tapered.energy))
    share = np.log(max(p_value, _SURE_KINKS)) / np.log(_SURE_KINKS)
    fits: list[Reading] = []
    weights: list[float] = []
    for spectrum, part in ((whole, 1 - share), (tapered, share)):
        fits += map(spectrum.reading, found[spectrum])
        weights += list(part * special.softmax([-spectrum.energy(point) for point in found[spectrum]]))
    mean = np.dot(weights, [each.mean for each in fits])
    squares = [each.covariance + np.outer(each.mean - mean, each.mean - mean) for each in fits]
    return Reading(mean, np.tensordot(weights, squares, 1))


class _Spectrum:
    """Each cosine coefficient of the data but the constant is N(g m, g**2 S + noise), independently.

    g is the blur's gain and m the coefficient of the image's prior mean. With L the Laplacian's eigenvalue,
    u = log(L + knee) and h_i the log of axis i's share of L,
    log S = scale - slope u + bend (u + 1)**2 - sum_i c_i h_i.

    A real image is cut from a wider scene after the blur, and the kinks of its mirror image would pass for
    sharp detail. A taper removes them but costs precision, so its reading is weighed in as they show.
    """

    def __init__(
        self, curve: Curve, data: FloatArray, image_mean: FloatArray, noise_variance: float, is_tapered: bool
    ) -> None:
        grid = curve.cosine_grid
        assert grid is not None
        self._curve, self._grid, self._noise = curve, grid, noise_variance
        self._data, self._image_mean = self._coefficients(data), self._coefficients(image_mean)
        self._flat = fft.idctn(np.ones(grid), norm="ortho").ravel()
        lines = np.meshgrid(*(2 - 2 * np.cos(np.pi * np.arange(side) / side) for side in grid), indexing="ij")
        parts, first = np.reshape(lines, (len(grid), -1))[:, 1:], (np.pi / max(grid)) ** 2
        self._bends = parts.sum(axis=0)
        self._shares = np.log((parts + first) / (self._bends + first))
        self._taper = Taper(grid, is_tapered)
        self._mean = np.r_[curve.mean, _MEANS, np.zeros(len(grid))]
        self._sd = np.r_[curve.sd, _SDS, np.full(len(grid), _AXIS_SD)]
        slow = (np.square(self._data) * self._bends)[self._bends < 0.5]
        self._mean[curve.count] = np.log(noise_variance + slow.sum() / max(slow.size, 1))

    def fit(self, start: FloatArray) -> FloatArray:
        """By Fisher scoring, in units of the priors' sds."""
        point = np.r_[start, self._mean[self._curve.count :]]
        energy = self.energy(point)
        for _ in range(_STEPS):
            gradient, information, _ = self._derivatives(point)
            step = -np.linalg.solve(information, gradient)
            if -step @ gradient < 1e-3:
                break
            step *= self._sd / max(np.abs(step).max(), 1)
            for _ in range(_RETREATS):
                if (lower := self.energy(point + step)) < energy:
                    break
                step /= 2
            else:
                break
            point, energy = point + step, lower
        return point

    def kink_p_value(self, point: FloatArray) -> float:
        """The chance that whitened data would be as loud as these are on the grid's loudest pair of faces."""
        *_, residuals, variances = self._moments(point)
        white = fft.idctn(np.r_[0, residuals / np.sqrt(variances)].reshape(self._grid), norm="ortho")
        rims = [white.take([0, -1], axis) for axis, side in enumerate(self._grid) if side >= LEAST_TAPERED]
        return min((float(special.chdtrc(rim.size, np.square(rim).sum())) for rim in rims), default=1.0)

    def reading(self, point: FloatArray) -> Reading:
        count, (_, information, reach) = self._curve.count, self._derivatives(point)
        # The likelihood alone is widened by the roughness, and then joined with the prior again.
        unit, sd, found = np.eye(count), self._curve.sd, (point - self._mean)[:count] / self._curve.sd
        own = np.linalg.inv(np.linalg.inv(information)[:count, :count]) - unit
        widening = unit + own * np.square(_ROUGHNESS / np.maximum(reach, 1e-3))
        covariance = np.linalg.inv(unit + np.linalg.solve(widening, own))
        mean = self._curve.mean + sd * (covariance @ np.linalg.solve(widening, own @ found + found))
        mean = mean if np.all(mean > self._curve.lowest) else point[:count]
        return Reading(mean, (covariance + covariance.T) / 2 * np.outer(sd, sd))

    def _coefficients(self, image: FloatArray) -> FloatArray:
        return fft.dctn(image.reshape(self._grid), norm="ortho").ravel()[1:]

    def _gains(self, values: FloatArray) -> FloatArray:
        return self._coefficients(self._curve.operator(values).times(self._flat))

    def _moments(self, point: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
        """g, S, and each tapered coefficient's residual and variance."""
        values, (scale, slope, bend, knee, noise, *axes) = np.split(point, [self._curve.count])
        gains, logs = self._gains(values), np.log(self._bends + np.exp(knee))
        power = np.exp(scale - slope * logs + bend * (logs + 1) ** 2 - axes @ self._shares)
        variances = gains**2 * power + self._noise * np.exp(noise)
        return gains, power, self._taper(self._data - gains * self._image_mean), self._taper.mixed(variances)

    def energy(self, point: FloatArray) -> float:
        if np.any(point[: self._curve.count] <= self._curve.lowest):
            return np.inf
        *_, residuals, variances = self._moments(point)
        misfit = self._taper.worth * (residuals**2 / variances + np.log(variances)).sum()
        return float(misfit + np.square((point - self._mean) / self._sd).sum()) / 2

    def _derivatives(self, point: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The gradient, the Fisher information, and the most that each parameter moves a coefficient."""
        curve, count = self._curve, self._curve.count
        values, (_, slope, bend, knee, noise, *_) = np.split(point, [count])
        gains, power, residuals, variances = self._moments(point)
        changes = np.array([self._gains(values + step) - gains for step in np.diag(STEP * curve.sd)]) / STEP
        signal, logs = gains**2 * power, np.log(self._bends + np.exp(knee))
        by_knee = (2 * bend * (logs + 1) - slope) * np.exp(knee - logs)
        by_law = signal * np.array([np.ones_like(logs), -logs, (logs + 1) ** 2, by_knee])
        by_noise = np.full_like(logs, self._noise * np.exp(noise))
        by_rest = np.vstack([by_law, by_noise, -signal * self._shares]) * self._sd[count:, None]
        slopes = self._taper.mixed(np.vstack([2 * changes * gains * power, by_rest])) / variances
        by_blur, moves = slopes[:count], self._taper(changes * self._image_mean)
        gradient, information = slopes @ (1 - residuals**2 / variances) / 2, slopes @ slopes.T / 2
        gradient[:count] -= moves @ (residuals / variances)
        information[:count, :count] += (moves / variances) @ moves.T
        gradient = self._taper.worth * gradient + (point - self._mean) / self._sd
        information = self._taper.worth * information + np.eye(len(point))
        reach = np.maximum(np.abs(by_blur), np.abs(moves) / np.sqrt(variances)).max(axis=1, initial=0)
        return gradient, information, reach
