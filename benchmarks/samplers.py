"""The whole command on the reference CT problem, against CUQIpy's LinearRTO and NumPyro's NUTS.

    python -m benchmarks.samplers --peer-python PYTHON [--only rto|nuts] [--nuts-seconds X]

The peers pin NumPy, so they need their own environment: `pip install CUQIpy numpyro`. Each runs
one chain on each core, and is charged for its start and for the fewest draws that meet the tolerance.

LinearRTO takes the operator as exact, and is judged against that posterior. Its inner steps and draws come
from `rto_settings.py`, and its time is extrapolated from 20 draws. It has two rows: with the mean of its
draws, and with the mean from least squares, which needs fewer draws.

NUTS stops after --nuts-seconds. If it has not met the tolerance by then, its time is extrapolated: the
seconds a gradient, times the gradients that it spent, times the square of its error over the tolerance.

A last row for each shows it as it is usually run, with one chain and its own products. No target rests on it.

References and LinearRTO's settings are kept on disk, so the first run is some minutes longer.
"""

import os
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import mixlap
from benchmarks import rto_settings, speed_problems
from benchmarks.interfaces import written
from benchmarks.report import PROGRAMS, Report, Row, Target, metered, parser

TOLERANCE, _RTO_DRAWS, _PLAIN_DRAWS, _NUTS_DRAWS = 0.05, 20, 5, 560
_RTO_PIXELS, _NUTS_PIXELS = 32, 512
_RTO, _NUTS = "CUQIpy LinearRTO", "NumPyro NUTS"
_PROVED = ("locally_certified", "certified")
# The command as it runs where it does not try for the whole posterior.
_LOCAL_ONLY = """
import mixlap.certificate.proof, mixlap_cli.main
mixlap.certificate.proof.tries_whole = lambda evidence: False
mixlap_cli.main.main()
"""


class Contest:
    """One reference problem, in a folder that holds its files."""

    def __init__(self, side, pixels, folder, report, options):
        self.task, self.name = speed_problems.ct(side), f"ct({side})"
        self.folder, self.report, self.options = folder, report, options
        self.check, self.chains = self.task.checker(pixels, on_disk=True), len(os.sched_getaffinity(0))
        self._words = [*written(self.task.command(), folder), "--out", "r.npz"]
        self.task.write(folder)

    def add(self, work, **fields):
        shared = {"size": self.task.size, "entries": self.task.A.nnz, "interface": "command"}
        return self.report.add(Row(work=f"CT, {work}", **shared, **fields))

    def ours(self, work, *flags, program=(PROGRAMS / "mixlap",)):
        """The median run. The first is not counted if it may have compiled kernels."""
        command, repeats = [*program, *self._words, *flags], self.options.repeats
        runs = [metered(command, self.folder) for _ in range(repeats + (work == self.name))][-repeats:]
        used, found = (
            sorted(runs, key=lambda one: one.seconds)[(repeats - 1) // 2],
            mixlap.load(self.folder / "r.npz"),
        )
        usage = {"seconds": used.seconds, "cpu_seconds": used.cpu_seconds, "gibibytes": used.gibibytes}
        status, note = str(found.certificate.status), f"tv_bound {found.certificate.tv_bound or 0:.2g}"
        return self.add(work, **usage, errors=self.check(found), status=status, note=note)

    def peer(self, name, chains, draws, *flags):
        """Each chain's file, and their memory together."""
        command = [self.options.peer_python, "-m", "benchmarks.peers", name, self.folder, *flags]
        used = metered([*command, "--chains", chains, "--draws", -(-draws // chains)])
        found = [dict(np.load(self.folder / f"peer-{chain}.npz")) for chain in range(chains)]
        return found, used.gibibytes * chains

    def require(self, row, statuses):
        worst = max(row.errors.values())
        wanted = f"{' or '.join(statuses)}, with errors within {TOLERANCE}"
        met = row.status in statuses and worst <= TOLERANCE
        measured = f"{row.status}, {worst:.2g}"
        self.report.add(Target(work=row.work, against="SciPy", wanted=wanted, measured=measured, met=met))


def against_rto(contest):
    name, report = contest.name, contest.report
    default = contest.ours(name)
    contest.require(default, _PROVED)
    if default.status == "certified":
        whole, local = default, contest.ours(f"{name}, locally", program=(sys.executable, "-c", _LOCAL_ONLY))
    else:
        whole, local = contest.ours(f"{name}, whole", "--certificate", "whole"), default
        contest.require(whole, _PROVED[1:])
    report.add(
        Target.at_most(f"CT, {name}, whole", "the local certificate", whole.seconds / local.seconds, 3)
    )
    if not contest.options.peer_python:
        return
    exact = contest.task.exact()
    tried = rto_settings.settings(exact, lambda: mixlap.solve(exact.problem()).sd, TOLERANCE)
    check = exact.checker(_RTO_PIXELS, on_disk=True)

    for program, own_mean in ((_RTO, True), (f"{_RTO}, with the mean from LSQR", False)):
        row = _rto_row(contest, program, tried, check, own_mean=own_mean)
        report.add(Target.at_least(row.work, program, row.seconds / default.seconds, 50))
    _rto_row(contest, f"{_RTO}, as usually run", tried, check, own_mean=True, plain=True)


def _rto_row(contest, program, tried, check, *, own_mean, plain=False):
    best = min(tried, key=lambda setting: setting.products_for(TOLERANCE, own_mean=own_mean))
    flags = ["--steps", best.steps, *["--from-mean"] * best.from_mean, *["--plain"] * plain]
    chains, gibibytes = contest.peer(
        "rto", *((1, _PLAIN_DRAWS) if plain else (contest.chains, _RTO_DRAWS)), *flags
    )
    draws, needed = (
        np.vstack([chain["draws"] for chain in chains]),
        best.draws_for(TOLERANCE, own_mean=own_mean),
    )
    seconds = max(chain["set_up"] + chain["seconds"] * needed / len(draws) for chain in chains)
    mean = draws.mean(axis=0) if own_mean else chains[0]["mean"]
    variances = np.sum((draws - mean) ** 2, axis=0) / (len(draws) - own_mean)
    seen = check(SimpleNamespace(mean=mean, sd=np.sqrt(variances)))
    errors = {
        "mean": needed**-0.5 if own_mean else seen["mean"],
        "sd": np.hypot(best.bias, best.noise / needed**0.5),
    }
    start = "the mean" if best.from_mean else "the last draw"
    note = f"{needed:.0f} draws of {best.steps} steps from {start}; "
    note += "one chain in float64; " if plain else f"{len(chains)} chains with float32 products; "
    note += f"extrapolated from {len(draws)}, whose errors were {seen['mean']:.2g} and {seen['sd']:.2g}"
    return contest.add(
        contest.name, program=program, seconds=seconds, gibibytes=gibibytes, errors=errors, note=note
    )


def against_nuts(contest):
    ours = contest.ours(contest.name)
    contest.require(ours, _PROVED)
    if not contest.options.peer_python:
        return
    costs = contest.peer("trials", 1, 0)[0][0]
    fastest, own = min(costs, key=costs.get), min((name for name in costs if "JAX" in name), key=costs.get)
    flags = "--seconds", contest.options.nuts_seconds, "--products", fastest
    chains, gibibytes = contest.peer("nuts", contest.chains, _NUTS_DRAWS, *flags)
    times, draws, gradients = (
        np.concatenate([one[key] for one in chains]) for key in ("times", "draws", "gradients")
    )
    order, set_up = np.argsort(times), max(one["set_up"] for one in chains)
    for count in [*range(10, len(times), 10), len(times)]:
        first = order[:count]
        errors = contest.check(
            SimpleNamespace(mean=draws[first].mean(axis=0), sd=draws[first].std(axis=0, ddof=1))
        )
        if max(errors.values()) <= TOLERANCE:
            break
    factor = max(max(errors.values()) / TOLERANCE, 1) ** 2
    seconds = set_up + (times[first].max() - set_up) * factor
    each = (times.max() - set_up) * len(chains) / gradients.sum()
    note = (
        f"{count * factor:.0f} draws in {len(chains)} processes after {set_up:.0f} s of start and warm-up; "
    )
    note += f"{gradients.mean():.0f} gradients a draw at {1000 * each:.2g} ms, by {fastest}"
    note += f"; extrapolated from {count}" * bool(factor > 1)
    errors = {name: error / factor**0.5 for name, error in errors.items()}
    row = contest.add(
        contest.name, program=_NUTS, seconds=seconds, gibibytes=gibibytes, errors=errors, note=note
    )
    contest.report.add(Target.at_least(row.work, _NUTS, seconds / ours.seconds, 200))
    spent = chains[0]["warm_up_gradients"] + factor * gradients[first].sum()
    note = f"one chain; extrapolated as {spent:,.0f} gradients at {1000 * costs[own]:.2g} ms, by {own}"
    contest.add(
        contest.name,
        program=f"{_NUTS}, as usually run",
        seconds=set_up - each * chains[0]["warm_up_gradients"] + spent * costs[own],
        errors=errors,
        note=note,
    )


def main(argv=None):
    asked = parser(__doc__)
    asked.add_argument("--only", choices=("rto", "nuts"))
    asked.add_argument("--rto-side", type=int, default=256)
    asked.add_argument("--nuts-side", type=int, default=64)
    asked.add_argument("--nuts-seconds", type=float, default=150, help="inf lets it finish")
    asked.add_argument("--repeats", type=int, default=3, help="of mixlap's runs")
    options = asked.parse_args(argv)
    report = Report("samplers", options)
    contests = {
        "rto": (against_rto, options.rto_side, _RTO_PIXELS),
        "nuts": (against_nuts, options.nuts_side, _NUTS_PIXELS),
    }
    for name, (run, side, pixels) in contests.items():
        if options.only in (None, name):
            with tempfile.TemporaryDirectory() as folder:
                run(Contest(side, pixels, Path(folder), report, options))
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
