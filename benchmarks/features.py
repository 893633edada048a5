"""Every feature through the library, the command and gRPC, small and large, beside a peer where there is one.

    python -m benchmarks.features [--only WORD ...] [--sizes small large] [--through library ...] [--scale X]

Sizes, geometries and data are drawn from the seed. Errors come from checks that share no code with the
solver: those of means are in sds, and those of sds are relative. A distance from the truth, "in sds", should
be about 1. `interfaces.py` says what each timing includes.
"""

import sys
import zlib

import numpy as np

from benchmarks import feature_applications, feature_queries, feature_solves
from benchmarks.interfaces import INTERFACES, Bench
from benchmarks.report import Report, Target, parser

FEATURES = feature_solves.FEATURES | feature_applications.FEATURES | feature_queries.FEATURES
SIZES = ("small", "large")
TOLERANCE = 0.05
# A root mean square over a few dozen pixels is this much above the whole image's about once in 1,000 times.
SLACK = 1.5


def drawn(name, size, seed, scale=1.0):
    """The side is the usual one, times a factor within 10% that all features of that size share."""
    make, *sides = FEATURES[name]
    factor = np.random.default_rng([seed, SIZES.index(size)]).uniform(0.9, 1.1)
    side = round(sides[SIZES.index(size)] * factor * (scale if size == "large" else 1))
    return make(np.random.default_rng([seed, zlib.crc32(name.encode()), side]), side)


def warm_up():
    """Short solves that load the kernels, and the modules of the solvers."""
    rng, rough = np.random.default_rng(0), {"tolerance": 0.5, "solver": "cg"}
    cases = [
        feature_solves.scanned(rng, 46, relative_sd=0.01, **rough),
        feature_applications.tomography(rng, 12),
    ]
    return [case.call for case in [*cases, feature_solves.read(rng, 24, solver="amg")]]


def accuracy(work, rows):
    """Whether mixlap's rows met the tolerance. The paper's Laplace approximation promises none."""
    errors = [row.errors.get(name, 0) for row in rows if "laplace" not in row.work for name in ("mean", "sd")]
    return Target.at_most(
        work, "independent checks", max(errors, default=0), TOLERANCE * SLACK, "(the worst error)"
    )


def main(argv=None):
    asked = parser(__doc__)
    asked.add_argument(
        "--only", nargs="+", default=[""], metavar="WORD", help="features whose names hold one"
    )
    asked.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    asked.add_argument("--through", nargs="+", choices=INTERFACES, default=INTERFACES)
    asked.add_argument("--scale", type=float, default=1.0, help="a factor on the large cases' sides")
    options = asked.parse_args(argv)
    names = [name for name in FEATURES if any(word in name for word in options.only)]
    if not names:
        asked.error(f"no feature's name holds that; they are: {'; '.join(FEATURES)}")
    report, rows = Report("features", options), []
    with Bench(warm_up() if "large" in options.sizes else (), options.peer_python) as bench:
        for name in names:
            for size in options.sizes:
                work, case = f"{name}, {size}", drawn(name, size, options.seed, options.scale)
                rows += [report.add(bench.time(work, case, interface)) for interface in options.through]
                if peer := bench.time_peer(work, case):
                    report.add(peer)
    report.add(accuracy("every feature", rows))
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
