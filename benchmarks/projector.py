"""A projection and a back-projection without a matrix, for each vector of a block, beside ASTRA on the CPU.

python -m benchmarks.projector --peer-python PYTHON

The peer needs astra-toolbox. Its CPU projectors use one thread, so mixlap is held to one in the comparison.
"""

import json
import sys
import timeit
from pathlib import Path

import numpy as np

import mixlap
from benchmarks.report import Report, Row, Target, metered, parser
from mixlap.executor import running_on, thread_count
from mixlap.operators.declared import as_operator

BLOCKS = (("float32", 32), ("float64", 32), ("float32", 8), ("float64", 1))


def traced_sums(beam, rays, image, power=1):
    """Joseph's method as published, with no code of mixlap's. The pixels are of unit width."""
    size, sums = beam.size, []
    lines, image = np.arange(size) - (size - 1) / 2, np.pad(image.reshape(size, size), 1)
    for view, place in zip(*np.divmod(rays, beam.bins), strict=True):
        across = np.exp(1j * np.radians(beam.angles[view]))
        end = across * ((place - beam.axis) * beam.bin_width + 1j * getattr(beam, "detector_distance", 0))
        heading = 1j * across
        if isinstance(beam, mixlap.FanBeam):
            heading = end + beam.source_distance * heading
        if abs(heading.imag) >= abs(heading.real):
            cells, places = image[1:-1], end.real - (lines + end.imag) * heading.real / heading.imag
        else:
            cells, places = image.T[1:-1], (end.real - lines) * heading.imag / heading.real - end.imag
        shares = np.maximum(1 - np.abs(np.arange(size + 2) - (size + 1) / 2 - places[:, None]), 0)
        step = abs(heading) / max(abs(heading.real), abs(heading.imag))
        sums.append(np.sum((step * shares) ** power * cells))
    return np.array(sums)


def product_errors(beam, operator, block, rng, power=1):
    """Relative: of the product on random rays, and between y'(Ax) and (A'y)'x."""
    rays, other = rng.integers(0, beam.shape[0], 50), rng.standard_normal(beam.shape[0]).astype(block.dtype)
    forward = operator.apply(block)[:, -1].astype(float)
    backward = operator.apply_adjoint(np.repeat(other[:, None], block.shape[1], axis=1))[:, -1].astype(float)
    exact = traced_sums(beam, rays, block[:, -1], power)
    return {
        "product": np.linalg.norm(forward[rays] - exact) / np.linalg.norm(exact),
        "adjoint": abs(other @ forward - backward @ block[:, -1]) / np.linalg.norm(forward),
    }


def random_beam(kind, size, rng):
    views, bins = (int(size * rng.uniform(*limits)) for limits in ((0.7, 1.1), (1, 1.4)))
    shared = {"size": size, "bins": bins, "pixel_width": 1, "stored": False}
    if kind == "parallel":
        return mixlap.ParallelBeam(**shared, angles=np.linspace(0, 180, views, endpoint=False))
    source, detector = size * rng.uniform(1.2, 3), size * rng.uniform(0.5, 2)
    fan = {"source_distance": source, "detector_distance": detector, "bin_width": 1 + detector / source}
    return mixlap.FanBeam(**shared, **fan, angles=np.linspace(0, 360, views, endpoint=False))


def astra_seconds(python, beam):
    """The name and time of its fastest projector."""
    distances = [beam.source_distance, beam.detector_distance] if isinstance(beam, mixlap.FanBeam) else []
    scan = {name: getattr(beam, name) for name in ("size", "bins", "bin_width")}
    scan |= {"angles": beam.angles.tolist(), "distances": distances}
    times = metered([python, Path(__file__).with_name("projector_peer.py"), json.dumps(scan)]).json()
    return min(times.items(), key=lambda item: item[1])


def pair_seconds(operator, block, threads):
    with running_on(threads):
        times = timeit.repeat(lambda: operator.apply_adjoint(operator.apply(block)), number=1, repeat=3)
    return min(times) / block.shape[1]


def compare(report, kind, options, rng):
    beam = random_beam(kind, options.size or int(rng.integers(300, 520)), rng)
    operator, work = as_operator(beam), f"projector pair, {kind} beam"
    shared, seconds = {"work": work, "size": f"{beam.size}x{beam.size}, {beam.angles.size} views"}, {}
    for dtype, width in BLOCKS:
        block = rng.standard_normal((beam.shape[1], width), dtype)
        errors = product_errors(beam, operator, block, rng)
        if max(errors.values()) > 10_000 * np.finfo(dtype).eps:
            raise RuntimeError(f"the {dtype} products are off by {errors}")
        for threads in sorted({1, thread_count()}):
            taken = seconds[dtype, width, threads] = pair_seconds(operator, block, threads)
            note = f"{dtype}, a block of {width}, {threads} thread{'s' * (threads > 1)}"
            report.add(Row(**shared, seconds=taken, errors=errors, note=note))
    if options.peer_python:
        name, theirs = astra_seconds(options.peer_python, beam)
        report.add(Row(**shared, program="ASTRA", seconds=theirs, note=f"float32, {name}, 1 thread"))
        report.add(Target.at_least(work, "ASTRA on the CPU", theirs / seconds[*BLOCKS[0], 1], 5))


def main(argv=None):
    arguments = parser(__doc__)
    arguments.add_argument("--size", type=int, help="the image's side; default: from the seed")
    options = arguments.parse_args(argv)
    report, rng = Report("projector", options), np.random.default_rng(options.seed)
    for kind in ("parallel", "fan"):
        compare(report, kind, options, rng)
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
