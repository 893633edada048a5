"""Joseph's projector for parallel-beam tomography, as a sparse matrix."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from mixlap.arrays import FloatArray
from mixlap.errors import TooLarge
from mixlap.executor import thread_count, thread_map
from mixlap.operators.ray_paths import LEAST_SHARE, traced_matrix
from mixlap.spec.declared import Beam, ParallelBeam
from mixlap.spec.validation import MAX_STORED_ENTRIES

_BATCH_PIXELS = 2**15


def binned_column(column: Any, binning: int) -> Any:
    """Bin j is centred on the unbinned column j * binning + (binning - 1)/2."""
    return (column - (binning - 1) / 2) / binning


def beam_matrix(beam: Beam) -> sparse.csr_array:
    is_square = isinstance(beam, ParallelBeam) and beam.pixel_width == beam.bin_width
    # Going pixel by pixel is faster, unless most rays were not measured or most pixels are on none.
    if not is_square or max(beam.size, beam.bins) * beam.angles.size > 2 * beam.shape[0]:
        return traced_matrix(beam)
    matrix = joseph_matrix(beam.size, beam.angles, beam.bins, axis=beam.axis, pixel_width=beam.bin_width)
    return matrix if beam.rows is None else matrix[beam.rows]


def joseph_matrix(
    size: int,
    angles: FloatArray,
    columns: int,
    *,
    axis: float | FloatArray | None = None,
    pixel_width: float = 1.0,
) -> sparse.csr_array:
    """Line integrals of a `size` x `size` image, whose pixels are as wide as the detector's columns.

    Row `view * columns + j` is the ray on which `axis + x cos(angle) + y sin(angle) = j`, where x runs right
    and y up from the image's centre, in pixels, and angles are in degrees. The image is row-major with row 0
    on top. `axis`, one number or one for each view, defaults to the detector's middle. `pixel_width` is the
    unit of path length.

    The result is canonical, with int32 indices and no stored zeros. Building it needs memory for the
    result and a few views.
    """
    angles = np.asarray(angles, float)
    capacity = 2 * size * size * len(angles)
    if capacity > MAX_STORED_ENTRIES:
        raise TooLarge(
            f"A {size}x{size} image seen from {len(angles)} views needs about {capacity:,} matrix entries, "
            f"past the limit of {MAX_STORED_ENTRIES:,}; bin the data or use a smaller size."
        )
    axes = np.broadcast_to((columns - 1) / 2 if axis is None else axis, len(angles))
    # Pages that are never written are never allocated, so the spare capacity is free.
    values, indices = np.empty(capacity), np.empty(capacity, np.int32)
    indptr = np.zeros(len(angles) * columns + 1, np.int32)
    # Small views are made together, since each call to SciPy has a fixed cost.
    together = max(_BATCH_PIXELS // size**2, 1)
    batches = [slice(first, first + together) for first in range(0, len(angles), together)]
    row, stride = 0, 4 * thread_count()
    for first in range(0, len(batches), stride):
        for part in thread_map(
            lambda views: _views(size, angles[views], columns, axes[views]), batches[first : first + stride]
        ):
            start = indptr[row]
            np.multiply(part.data, pixel_width, out=values[start : start + part.nnz])
            indices[start : start + part.nnz] = part.indices
            indptr[row : row + len(part.indptr)] = start + part.indptr
            row += part.shape[0]
    values.resize(indptr[-1], refcheck=False)
    indices.resize(indptr[-1], refcheck=False)
    return sparse.csr_array((values, indices, indptr), shape=(row, size * size))


def _views(size: int, angles: FloatArray, columns: int, axes: FloatArray) -> sparse.csr_array:
    """Some views' rows.

    Joseph's method steps along the ray one image line at a time and interpolates linearly within each line.
    Seen from a pixel that projects to u, that gives ray j the weight `max(0, 1 - |j - u|/m) / m`, with
    `m = max(|cos|, |sin|)`. As m <= 1, only the two rays around u count. So the views are written pixel by
    pixel, and SciPy's counting sort turns them into sorted rows.
    """
    views, pixels = len(angles), size * size
    cos, sin = np.cos(np.radians(angles))[:, None], np.sin(np.radians(angles))[:, None]
    reach = np.maximum(np.abs(cos), np.abs(sin))
    centres = np.arange(size) - (size - 1) / 2
    position = ((axes[:, None] - centres * sin)[:, :, None] + (centres * cos)[:, None]).reshape(views, pixels)
    below = np.floor(position)
    position -= below

    weights = np.empty((views, pixels, 2))
    np.subtract(reach, position, out=weights[..., 0])
    np.add(reach - 1, position, out=weights[..., 1])

    rays = np.empty((views, pixels, 2), np.int32)
    rays[..., 0] = np.clip(below, -2, columns, out=below)
    np.add(rays[..., 0], 1, out=rays[..., 1])
    # Read as unsigned, a negative index is past the detector's end too.
    weights *= (weights > LEAST_SHARE) & (rays.view(np.uint32) < columns)
    weights *= reach[..., None] ** -2
    rays += columns * np.arange(views, dtype=np.int32)[:, None, None]
    starts = np.arange(0, rays.size + 1, 2, dtype=np.int32)
    # Each view has its own copy of the pixels here. Rays that miss the detector go with the zeros.
    by_pixel = sparse.csc_array((weights.ravel(), rays.ravel(), starts), (views * columns, views * pixels))
    by_pixel.eliminate_zeros()
    rows = by_pixel.tocsr()
    if views > 1:
        counts = np.diff(rows.indptr[::columns])
        rows.indices -= np.repeat(pixels * np.arange(views, dtype=np.int32), counts)
    return sparse.csr_array((rows.data, rows.indices, rows.indptr), (views * columns, pixels))
