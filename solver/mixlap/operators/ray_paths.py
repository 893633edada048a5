"""Where a scan's rays cross the image, for Joseph's method: a ray steps from one line of the image to the
next, and interpolates linearly within each."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mixlap.arrays import FloatArray, IntArray
from mixlap.spec.declared import Beam, FanBeam

# Positions are in fixed point, so that a product and its adjoint see the very same weights.
FRACTION_BITS = 48
# Empty cells at each end of a line, which spare the kernel its range checks.
MARGIN = 2
# A ray through a pixel's centre gives the neighbour a share of rounding size, since cos(90 degrees) is not 0.
LEAST_SHARE = 1e-9
_BATCH_STEPS = 2**18


@dataclass(frozen=True, eq=False)
class RayPaths:
    """The rays that cross the image's rows, or with `transposed` its columns, at 45 degrees or more.

    Each row of `table` is (the operator's row, first line, end line, position on the first line, slope),
    by rising slope. `weights` are the rays' lengths from one line to the next.
    """

    transposed: bool
    table: IntArray
    weights: FloatArray


def ray_paths(beam: Beam) -> list[RayPaths]:
    assert beam.pixel_width is not None
    size, middle = beam.size, (beam.size - 1) / 2
    views, bins = np.divmod(np.arange(beam.shape[0]) if beam.rows is None else beam.rows, beam.bins)
    (x, y), (run, rise) = _lines(beam, views, bins)
    point, direction = np.array([middle - y, middle + x]), np.array([-rise, run])
    is_flat, groups = np.abs(run) > np.abs(rise), []
    for along in (0, 1):
        rows = np.flatnonzero(is_flat == along)
        slope = direction[1 - along, rows] / direction[along, rows]
        order = np.argsort(slope, kind="stable")
        rows, slope = rows[order], slope[order]
        start = point[1 - along, rows] - slope * point[along, rows]
        # Only positions between -1 and size touch a pixel.
        safe = np.where(np.abs(slope) < 1e-12, 1e-12, slope)
        ends = np.sort([(-1 - start) / safe, (size - start) / safe], axis=0)
        first, end = np.clip(np.ceil(ends), 0, size)
        hits = first < end
        fixed = np.rint(np.ldexp([(start + slope * first + MARGIN)[hits], slope[hits]], FRACTION_BITS))
        table = np.column_stack((rows[hits], first[hits], end[hits], *fixed)).astype(np.int64)
        groups.append(RayPaths(bool(along), table, beam.pixel_width * np.hypot(1, slope[hits])))
    return groups


def _lines(beam: Beam, views: IntArray, bins: IntArray) -> tuple[FloatArray, FloatArray]:
    """For each ray, a point (x, y) in pixels from the image's centre, and a direction."""
    axes = np.broadcast_to(np.asarray(beam.axis), beam.angles.shape)[views]
    radians = np.radians(beam.angles)
    across = np.array([np.cos(radians), np.sin(radians)])[:, views]
    forward = np.array([-across[1], across[0]])
    offsets = (bins - axes) * (beam.bin_width / beam.magnification) * across
    if isinstance(beam, FanBeam):
        forward += offsets / beam.source_distance
    return offsets / beam.pixel_width, forward


def traced_matrix(beam: Beam) -> sparse.csr_array:
    """The canonical matrix of the same weights."""
    size, lines, parts, rows = beam.size, np.arange(beam.size), [], []
    step = max(_BATCH_STEPS // size, 1)
    for paths in ray_paths(beam):
        for begin in range(0, len(paths.table), step):
            row, first, end, start, slope = paths.table[begin : begin + step].T[:, :, None]
            position = start + (np.clip(lines, first, end) - first) * slope
            below = ((position >> FRACTION_BITS) - MARGIN).astype(np.int32)
            cells = np.stack((below, below + 1), axis=-1)
            beyond = np.ldexp(position & (2**FRACTION_BITS - 1), -FRACTION_BITS)
            shares = np.stack((1 - beyond, beyond), axis=-1)
            kept = (shares > LEAST_SHARE) & (cells >= 0) & (cells < size)
            kept &= ((lines >= first) & (lines < end))[..., None]
            shares *= paths.weights[begin : begin + step, None, None]
            strides = (1, size) if paths.transposed else (size, 1)
            pixels = (strides[0] * lines).astype(np.int32)[:, None] + strides[1] * cells
            starts = np.append(0, kept.sum(axis=(1, 2)).cumsum()).astype(np.int32)
            parts.append(sparse.csr_array((shares[kept], pixels[kept], starts), (len(row), size**2)))
            parts[-1].sort_indices()
            rows.append(row[:, 0])
    # Rays that miss the image take the empty row at the end.
    stacked = sparse.vstack([*parts, sparse.csr_array((1, size**2))], format="csr")
    del parts
    order = np.full(beam.shape[0], stacked.shape[0] - 1)
    order[np.concatenate([np.zeros(0, int), *rows])] = np.arange(stacked.shape[0] - 1)
    return sparse.csr_array(stacked[order])
