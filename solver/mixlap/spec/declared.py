"""Operators given by a few numbers, which are built where the problem is solved: here or on a server."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any

import numpy as np

from mixlap.arrays import FloatArray, IntArray
from mixlap.errors import InvalidProblem, TooLarge
from mixlap.spec import validation as check

# Products are faster without a matrix. So unless one is asked for, it is built only up to this many entries,
# and only for a grid that is small enough for dense factors, or a kernel that is short enough for multigrid.
STORED_UP_TO = 10_000_000
_SMALL_GRID, _SHORT_KERNEL = 4096, 32
# A matrix with longer rows is far slower than the FFT.
_FFT_KERNEL = 125
EDGES = ("reflect", "zero", "periodic", "valid")


class Declared(ABC):
    """`operator @ x` is its product with a vector, or with each column of a matrix."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @property
    @abstractmethod
    def has_entries(self) -> bool:
        """Whether it is built as a matrix."""

    @property
    @abstractmethod
    def stored_entries(self) -> int:
        """A bound on the numbers that it keeps once it is built. Finding it allocates nothing."""

    def __matmul__(self, vectors: Any) -> FloatArray:
        from mixlap.operators.declared import as_operator

        block = check.real_array(vectors, "The operator's argument")
        if block.ndim not in (1, 2) or len(block) != self.shape[1]:
            raise InvalidProblem(
                f"The operator has {self.shape[1]} columns, but its argument has shape {block.shape}; "
                "give a vector of that length, such as image.ravel()."
            )
        product = as_operator(self).apply(block.reshape(len(block), -1))
        return product.reshape(-1, *block.shape[1:])

    def _require_size(self) -> None:
        check.matrix_shape(self.shape if max(self.shape) < 2**63 else (2**62, 2**62), "The operator")
        if self.stored_entries > check.MAX_STORED_ENTRIES:
            raise TooLarge(
                f"The operator needs about {self.stored_entries:,} stored numbers, past the limit of "
                f"{check.MAX_STORED_ENTRIES:,}; bin the data or use a smaller grid."
            )


@dataclass(frozen=True, kw_only=True, eq=False)
class Beam(Declared):
    """Line integrals of a `size` x `size` image by Joseph's method, view after view.

    The image is row-major with row 0 on top, and centred on the rotation axis, with x right and y up.

    angles: in degrees. At the angle a, the detector's bins run along (cos a, sin a).
    bins, bin_width: the detector's bins, and their pitch in any unit of length.
    axis: the 0-based bin on which the rotation axis is seen, or one for each view. Default: the middle.
    pixel_width: in the same unit. Default: a bin's width as seen at the axis.
    rows: the rays that were measured, as rising indices `view * bins + bin`. Default: all.
    stored: whether to build a matrix. Default: only a small one.
    """

    size: int
    angles: FloatArray
    bins: int
    axis: float | FloatArray | None = None
    bin_width: float = 1.0
    pixel_width: float | None = None
    rows: IntArray | None = None
    stored: bool | None = None

    def __post_init__(self) -> None:
        size, bins = whole_number(self.size, "The image size"), whole_number(self.bins, "The number of bins")
        angles = check.vector(self.angles, "The list of angles")
        axis = (bins - 1) / 2 if self.axis is None else check.number_or_vector(self.axis, "The axis")
        check.require_length(axis, angles.size, "The axis", "views")
        pitch = length(self.bin_width, "The bin width")
        pixel = pitch / self.magnification if self.pixel_width is None else self.pixel_width
        check.store(self, size=size, bins=bins, angles=angles, axis=axis, bin_width=pitch)
        check.store(self, pixel_width=length(pixel, "The pixel width"))
        check.store(self, rows=measured_rows(self.rows, angles.size * bins))
        self._require_size()

    @property
    def magnification(self) -> float:
        return 1.0

    @property
    def shape(self) -> tuple[int, int]:
        return self.angles.size * self.bins if self.rows is None else self.rows.size, self.size**2

    @property
    def has_entries(self) -> bool:
        if self.stored is not None:
            return bool(self.stored)
        return self.shape[1] <= _SMALL_GRID and 2 * self.size * self.shape[0] <= STORED_UP_TO

    @property
    def stored_entries(self) -> int:
        return self.shape[0] * (2 * self.size if self.has_entries else 8)


@dataclass(frozen=True, kw_only=True, eq=False)
class ParallelBeam(Beam):
    """The point (x, y) is seen by the bin `axis + (x cos a + y sin a) / bin_width`. See `Beam`."""


@dataclass(frozen=True, kw_only=True, eq=False)
class FanBeam(Beam):
    """A point source at `source_distance (sin a, -cos a)`, and a flat detector whose bin `axis` is at
    `detector_distance (-sin a, cos a)`. Both distances are from the rotation axis. See `Beam`."""

    source_distance: float
    detector_distance: float

    def __post_init__(self) -> None:
        source = length(self.source_distance, "The source's distance")
        detector = check.number(self.detector_distance, "The detector's distance")
        check.require_positive(detector, "The detector's distance", zero_allowed=True)
        check.store(self, source_distance=source, detector_distance=detector)
        super().__post_init__()
        assert self.pixel_width is not None
        if (corner := self.size * self.pixel_width / math.sqrt(2)) >= source:
            raise InvalidProblem(
                f"The source is {source:g} from the axis, but the image's corners are {corner:g} from it; "
                "give all lengths in one unit, or a smaller image."
            )

    @property
    def magnification(self) -> float:
        return 1 + self.detector_distance / self.source_distance


@dataclass(frozen=True, eq=False)
class StraightRays(Declared):
    """The length of each straight ray, from `sources[m]` to `receivers[m]`, in each cell of a grid.

    The row-major `grid` has two or three sides, and a point has one coordinate for each, in the same order.
    Cell i of an axis spans `origin + spacing * [i, i + 1]`; each is one number, or one for each axis.
    A ray along a face is shared between the cells on its two sides.
    """

    sources: FloatArray
    receivers: FloatArray
    _: KW_ONLY
    grid: tuple[int, ...]
    origin: Any = 0.0
    spacing: Any = 1.0

    def __post_init__(self) -> None:
        check.store(self, grid=_sides(self.grid, least=2))
        for name in ("origin", "spacing"):
            values = check.vector(getattr(self, name), f"The grid's {name}")
            if values.size not in (1, len(self.grid)):
                raise InvalidProblem(f"The grid's {name} has {values.size} values; give one for each axis.")
            check.store(self, **{name: np.broadcast_to(values, len(self.grid)).copy()})
        check.require_positive(self.spacing, "The grid's spacing")
        for name in ("sources", "receivers"):
            points = check.real_array(getattr(self, name), f"The list of {name}")
            if points.shape[1:] != (len(self.grid),) or points.shape != np.shape(self.sources):
                raise InvalidProblem(
                    f"The {name} have shape {points.shape}; give one row for each ray, "
                    f"with {len(self.grid)} coordinates."
                )
            cells = (points - self.origin) / self.spacing
            if (outside := np.any((cells < -1e-6) | (cells > np.add(self.grid, 1e-6)), axis=1)).any():
                raise InvalidProblem(
                    f"The {name[:-1]} of ray {outside.argmax()}, at {points[outside.argmax()].tolist()}, "
                    "is outside the grid; enlarge the grid, or check the order of the coordinates."
                )
            check.store(self, **{name: points})
        self._require_size()

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.sources), math.prod(self.grid)

    @property
    def has_entries(self) -> bool:
        return True

    @property
    def stored_entries(self) -> int:
        # A ray along an edge has four cells around it.
        return len(self.sources) * max(2 ** (len(self.grid) - 1) * max(self.grid), 2 * sum(self.grid))


@dataclass(frozen=True, eq=False)
class Convolution(Declared):
    """Convolution of a row-major `grid` with `kernel`, whose centre is its entry `shape // 2`.

    edges: what lies beyond the grid: its mirror image ("reflect"), zeros ("zero") or its other side
        ("periodic"). With "valid" nothing is assumed, and the data cover only the places where the whole
        kernel is on the grid.
    stored: whether to build a matrix. Default: only a small one.
    """

    kernel: FloatArray
    _: KW_ONLY
    grid: tuple[int, ...]
    edges: str = "reflect"
    stored: bool | None = None

    def __post_init__(self) -> None:
        grid, kernel = _sides(self.grid, least=1), check.real_array(self.kernel, "The kernel")
        check.require_choice(self.edges, EDGES, "The kind of edges")
        if kernel.ndim != len(grid) or not kernel.size or np.any(np.greater(kernel.shape, grid)):
            raise InvalidProblem(
                f"The kernel has shape {kernel.shape}; give one that fits inside the grid, {grid}."
            )
        check.store(self, grid=grid, kernel=kernel)
        self._require_size()

    @property
    def data_grid(self) -> tuple[int, ...]:
        if self.edges != "valid":
            return self.grid
        return tuple(side - width + 1 for side, width in zip(self.grid, self.kernel.shape, strict=True))

    @property
    def shape(self) -> tuple[int, int]:
        return math.prod(self.data_grid), math.prod(self.grid)

    @property
    def has_entries(self) -> bool:
        if self.stored is not None:
            return bool(self.stored)
        is_small = self.shape[1] <= _SMALL_GRID or self.kernel.size <= _SHORT_KERNEL
        return is_small and self.kernel.size * self.shape[0] <= STORED_UP_TO / (
            1 if self.kernel.size <= _FFT_KERNEL else 10
        )

    @property
    def stored_entries(self) -> int:
        if self.has_entries:
            return self.kernel.size * self.shape[0]
        return 4 * math.prod(side + width for side, width in zip(self.grid, self.kernel.shape, strict=True))


def whole_number(value: Any, name: str) -> int:
    if not isinstance(value, Integral) or not 1 <= int(value) <= check.MAX_DIMENSION:
        raise InvalidProblem(f"{name} is {value}; give a positive whole number, at most 1e8.")
    return int(value)


def length(value: Any, name: str) -> float:
    number = check.number(value, name)
    check.require_positive(number, name)
    return number


def measured_rows(value: Any, rays: int) -> IntArray | None:
    if value is None:
        return None
    rows = check.vector(value, "The list of rays")
    if np.any(rows % 1) or np.any(np.diff(rows, prepend=-1, append=rays) <= 0):
        raise InvalidProblem(
            f"The list of rays is out of order or range; give rising indices from 0 to {rays - 1}."
        )
    return rows.astype(np.int64)


def _sides(grid: Any, least: int) -> tuple[int, ...]:
    sides: Any = (grid,) if isinstance(grid, Integral) else grid
    if np.ndim(sides) != 1 or not least <= len(sides) <= 3:
        raise InvalidProblem(f"The grid is {grid!r}; give {least} to 3 sides, such as (64, 64).")
    return tuple(whole_number(side, "A side of the grid") for side in sides)
