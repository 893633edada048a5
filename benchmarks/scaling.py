"""Each application against itself, with ten times the entries in its operator.

    python -m benchmarks.scaling [--only NAME ...] [--scale X]

Both sizes share one random geometry, and learn their scales, except for the plain sparse solve. Each runs
through the library in a new process that has solved the smaller one, and its memory is counted above that of
the idle process, so that no cost of starting hides the growth.
"""

import sys
from functools import partial

import numpy as np

from benchmarks import feature_applications as applications
from benchmarks import feature_solves
from benchmarks.features import accuracy
from benchmarks.interfaces import Bench
from benchmarks.report import Report, Target, parser

GROWTH, MOST_TIME, MOST_MEMORY = 10, 15, 11
_PIXELS = 12
# A maker of cases, the side of the smaller one, and the power of the side by which the entries grow.
APPLICATIONS = {
    "CT": (partial(applications.tomography, relative_sd=0.02, pixels=_PIXELS), 84, 3),
    "deblurring": (partial(applications.deblurring, pixels=_PIXELS), 160, 2),
    "travel times": (partial(applications.travel_times, pixels=_PIXELS), 60, 3),
    "regression": (partial(applications.measurement_errors, unequal=True), 600, 2),
    "sparse solve": (feature_solves.read, 250, 2),
}


def _grown(name, options, report):
    """Rows for the two sizes, and each one's memory above the idle process."""
    make, side, power = APPLICATIONS[name]
    side *= options.scale * np.random.default_rng(options.seed).uniform(0.95, 1.05)
    sides = {"base": round(side), f"{GROWTH} times": round(round(side) * GROWTH ** (1 / power))}
    cases = {label: make(np.random.default_rng(options.seed), side) for label, side in sides.items()}
    for label, case in cases.items():
        with Bench([cases["base"].call]) as bench:
            idle = bench.idle_gibibytes()
            row = report.add(bench.time(f"{name}, {label}", case, "library"))
        yield row, row.gibibytes - idle


def main(argv=None):
    asked = parser(__doc__)
    asked.add_argument("--only", nargs="+", choices=APPLICATIONS, default=APPLICATIONS, metavar="NAME")
    asked.add_argument("--scale", type=float, default=1.0, help="a factor on all sides")
    options = asked.parse_args(argv)
    report = Report("scaling", options)
    for name in options.only:
        (small, least), (large, most) = _grown(name, options, report)
        # Whole sides miss the factor a little.
        power = np.log(GROWTH) / np.log(large.entries / small.entries)
        work = f"{name}, {GROWTH} times the entries"
        report.add(Target.at_most(work, "itself", (large.seconds / small.seconds) ** power, MOST_TIME))
        report.add(Target.at_most(work, "itself", (most / least) ** power, MOST_MEMORY, "times the memory"))
        if "sd" in large.errors:
            report.add(accuracy(work, [small, large]))
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
