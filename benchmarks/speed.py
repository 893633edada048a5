"""Every speed benchmark, each beside its peers and with an independent check of its error.

    python -m benchmarks.speed [SECTION ...] [--peer-python PYTHON] [--seed N] [--results FILE]

Each section appends to one file of results, so sections can run singly. `tables` prints the last results of
all of them as Markdown, with the verdict on each target, and `plot` draws docs/pictures/cost.png. With no
section, all run. A section's own options are listed by `python -m benchmarks.SECTION --help`, and may be
given here if it runs alone. Needs Linux. Exits with 1 if a target is missed.

The peers pin NumPy, so they need their own environment:
`pip install CUQIpy numpyro scikit-learn imate scikit-sparse mkl astra-toolbox`.
"""

import subprocess
import sys
from pathlib import Path

from benchmarks import speed_tables
from benchmarks.report import ROOT, Target, parser, read

SECTIONS = ("samplers", "kernels", "projector", "logdet", "field", "large", "scaling", "startup", "features")
OUTPUTS = ("tables", "plot")


def main(argv=None):
    asked = parser(__doc__)
    asked.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS + OUTPUTS))
    asked.add_argument("--picture", type=Path, default=ROOT / "docs" / "pictures" / "cost.png")
    options, own = asked.parse_known_args(argv)
    if unknown := set(options.sections) - {*SECTIONS, *OUTPUTS}:
        asked.error(f"there is no section {unknown.pop()}; choose from {', '.join(SECTIONS + OUTPUTS)}")
    if own and not (len(options.sections) == 1 and options.sections[0] in SECTIONS):
        asked.error(f"{own[0]} is no shared option; give it with its one section")
    shared = ["--seed", str(options.seed), "--results", str(options.results.resolve())]
    shared += ["--peer-python", options.peer_python] if options.peer_python else []
    status = 0
    for name in options.sections or SECTIONS + OUTPUTS:
        if name in SECTIONS:
            # A process for each, so that none inherits another's threads or memory.
            status |= (
                subprocess.call([sys.executable, "-m", f"benchmarks.{name}", *shared, *own], cwd=ROOT) != 0
            )
        elif not options.results.exists():
            asked.error(f"{options.results} does not exist; run a section first")
        elif name == "tables":
            records = read(options.results)
            print(speed_tables.markdown(records))
            status |= any(isinstance(one, Target) and not one.met for _, one in records)
        else:
            speed_tables.plot(read(options.results), options.picture)
    return status


if __name__ == "__main__":
    sys.exit(main())
