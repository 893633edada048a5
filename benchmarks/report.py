"""What every section of `python -m benchmarks.speed` shares: its options, its meter and its records.

A section is a module with `main(argv=None)`, which returns an exit status:

    def main(argv=None):
        report = Report("kernels", parser(__doc__).parse_args(argv))
        report.add(Row(work="block product", program="mixlap", size="9,000 x 4,096", seconds=0.01))
        report.add(Target.at_least("block product", "MKL", ratio, 1.5))
        return report.finish()

Each record is printed at once, and appended to a file of JSON lines, from which the tables are made.
This module imports only the standard library, so that a peer's interpreter can load it too.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "benchmarks" / "results"
PROGRAMS = Path(sys.executable).parent
COLUMNS = ("Work", "Size", "Program", "Through", "Seconds", "Peak GiB", "Error", "Status", "Note")


@dataclass(frozen=True, kw_only=True)
class Row:
    """One timing. A peer's row has the same `work` as the row of mixlap that it stands beside."""

    work: str
    program: str = "mixlap"
    interface: str = "library"  # or "command" or "gRPC"
    size: str
    seconds: float
    gibibytes: float | None = None
    errors: dict[str, float] = field(default_factory=dict)  # by an independent check: {"mean": 0.01, ...}
    status: str = ""
    note: str = ""
    cpu_seconds: float | None = None
    entries: int | None = None  # of the operator, which places the row in the plot of cost against size

    def cells(self):
        memory = "" if self.gibibytes is None else f"{self.gibibytes:.2f}"
        errors = ", ".join(f"{name} {error:.2g}" for name, error in self.errors.items())
        named = self.work, self.size, self.program, self.interface
        return *named, figure(self.seconds), memory, errors, self.status, self.note


@dataclass(frozen=True, kw_only=True)
class Target:
    """A claim about speed, memory or status, and whether this run bears it out."""

    work: str
    against: str
    wanted: str
    measured: str
    met: bool

    @classmethod
    def at_least(cls, work, against, value, least, unit="times faster"):
        wanted, measured = f"at least {least:g} {unit}", figure(value)
        return cls(work=work, against=against, wanted=wanted, measured=measured, met=bool(value >= least))

    @classmethod
    def at_most(cls, work, against, value, most, unit="times the time"):
        wanted, measured = f"at most {most:g} {unit}", figure(value)
        return cls(work=work, against=against, wanted=wanted, measured=measured, met=bool(value <= most))

    def cells(self):
        return self.work, self.against, self.wanted, self.measured, "met" if self.met else "MISSED"


@dataclass(frozen=True)
class Usage:
    """What a child process took, from its start to its end."""

    seconds: float
    cpu_seconds: float
    gibibytes: float
    printed: str

    def json(self):
        """The last line that it printed, parsed."""
        return json.loads(self.printed.splitlines()[-1])


def figure(value):
    """Three significant digits, and no exponent for a large number."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def line(cells):
    return "| " + " | ".join(cells) + " |"


def heading(columns):
    return line(columns) + "\n" + line(["---"] * len(columns))


def parser(description):
    """The options of every section, to which it may add its own."""
    made = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    made.add_argument("--peer-python", help="an interpreter that has the peers; without it they are left out")
    made.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: a fresh one")
    made.add_argument("--results", type=Path, default=RESULTS / "speed.jsonl", help="the file to append to")
    return made


# A child's peak memory starts from its parent's, so commands are started from this small process.
_METER = """
import resource, subprocess, sys, time
start = time.perf_counter()
code = subprocess.call(sys.argv[1:])
seconds, used = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
print(f"\\n{seconds} {used.ru_utime + used.ru_stime} {used.ru_maxrss / 2**20}")
sys.exit(code)
"""


def environment(**changes):
    """For a child: it can import `benchmarks`, and keeps bytecode, as an installed program does."""
    kept = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    path = os.pathsep.join(filter(None, [kept.get("PYTHONPATH"), str(ROOT)]))
    return {**kept, "PYTHONPATH": path, **changes}


def metered(command, folder=None, **variables):
    """Runs a command in `folder`, with these further environment variables. Needs Linux."""
    wrapped = [sys.executable, "-S", "-c", _METER, *map(str, command)]
    done = subprocess.run(wrapped, cwd=folder, env=environment(**variables), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]} ended with status {done.returncode}:\n{done.stderr[-2000:]}")
    printed, _, last = done.stdout.rstrip("\n").rpartition("\n")
    return Usage(*map(float, last.split()), printed.rstrip("\n"))


class Report:
    """One run of one section."""

    def __init__(self, section, options):
        self._file, self._targets = options.results, []
        cores, load = len(os.sched_getaffinity(0)), round(os.getloadavg()[0], 1)
        self._run = {"section": section, "began": time.time(), "seed": options.seed, "cores": cores}
        self._run["load"] = load
        self._file.parent.mkdir(parents=True, exist_ok=True)
        print(
            f"{section}: --seed {options.seed}; {cores} cores; load {load}\n\n{heading(COLUMNS)}", flush=True
        )

    def add(self, record):
        """Keeps a Row or a Target, and returns it."""
        with self._file.open("a") as file:
            kept = {"run": self._run, type(record).__name__: asdict(record)}
            print(json.dumps(kept, default=lambda number: number.item()), file=file)
        if isinstance(record, Target):
            self._targets.append(record)
        else:
            print(line(record.cells()), flush=True)
        return record

    def finish(self):
        """Prints the verdicts, and returns the exit status: 1 if a target is missed."""
        if self._targets:
            print(f"\n{verdicts(self._targets)}")
        print(f"\n{self._run['section']} took {time.time() - self._run['began']:.0f} s\n", flush=True)
        return 0 if all(target.met for target in self._targets) else 1


def verdicts(targets):
    columns = ("Work", "Against", "Target", "Measured", "Verdict")
    return "\n".join([heading(columns), *(line(target.cells()) for target in targets)])


def read(file):
    """Pairs of a run and a record. Each work of each section comes from the last run that measured it."""
    kinds, latest = {"Row": Row, "Target": Target}, {}
    for kept in map(json.loads, file.read_text().splitlines()):
        run, ((kind, fields),) = kept.pop("run"), kept.items()
        pairs = latest.setdefault((run["section"], kind, fields["work"]), [])
        if pairs and pairs[0][0] != run:
            pairs.clear()
        pairs.append((run, kinds[kind](**fields)))
    return [pair for pairs in latest.values() for pair in pairs]
