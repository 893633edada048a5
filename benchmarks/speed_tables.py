"""The tables and the plot, from pairs of a run and a record."""

from collections import defaultdict

from benchmarks.report import COLUMNS, Row, Target, figure, heading, line, verdicts

_WAYS = ("library", "command", "gRPC")
_APPLICATIONS = ("CT", "deblurring", "travel times", "regression", "sparse solve")
_MARKERS = "x+*12v"


def _grouped(records, key):
    groups = defaultdict(list)
    for run, record in records:
        if isinstance(record, Row):
            groups[key(run, record)].append((run, record))
    return groups


def _contests(records):
    """For each piece of work: mixlap's rows by interface, and the peers' rows."""
    for pairs in _grouped(records, lambda run, row: (run["section"], row.work)).values():
        rows = [row for _, row in pairs]
        ours = {row.interface: row for row in rows if row.program == "mixlap"}
        if ours:
            yield ours, [row for row in rows if not row.program.startswith("mixlap")]


def _features(records):
    """One line for all interfaces. The memory is the command's, and each error is the worst of them."""
    lines = [
        heading(("Feature", "Size", "Library (s)", "Command", "gRPC", "Peak GiB", "Error", "Status", "Peer"))
    ]
    for ours, peers in _contests(records):
        shown = ours.get("command") or next(iter(ours.values()))
        times = [figure(ours[way].seconds) if way in ours else "" for way in _WAYS]
        worst = {name: max(row.errors[name] for row in ours.values()) for name in shown.errors}
        errors = ", ".join(f"{name} {error:.1g}" for name, error in worst.items())
        rivals = "; ".join(f"{row.program}: {figure(row.seconds)}" for row in peers)
        lines.append(
            line([shown.work, shown.size, *times, f"{shown.gibibytes:.2f}", errors, shown.status, rivals])
        )
    return "\n".join(lines)


def _losses(records):
    lines = [heading(("Work", "Size", "Peer", "Its seconds", "mixlap's", "Times faster"))]
    for ours, peers in _contests(records):
        for peer in peers:
            own = ours.get(peer.interface)
            if own and peer.seconds < own.seconds and not peer.program.startswith("importing"):
                times = peer.seconds, own.seconds, own.seconds / peer.seconds
                lines.append(line([own.work, own.size, peer.program, *map(figure, times)]))
    return "\n".join(lines)


def markdown(records):
    parts = ["## Targets", verdicts(one for _, one in records if isinstance(one, Target))]
    parts += ["## Where a peer wins", _losses(records)]
    for section, pairs in _grouped(records, lambda run, _: run["section"]).items():
        runs = {
            f"--seed {run['seed']} on {run['cores']} cores, at a load of {run['load']}" for run, _ in pairs
        }
        plain = "\n".join([heading(COLUMNS), *(line(row.cells()) for _, row in pairs)])
        parts += [
            f"## {section}",
            "; ".join(sorted(runs)),
            _features(pairs) if section == "features" else plain,
        ]
    return "\n\n".join(parts)


def plot(records, path):
    """Lines join the sizes of one case. A peer's point has its application's colour, and its variants
    are left out."""
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from matplotlib.ticker import LogLocator
    from PIL import Image

    def series(run, row):
        kind = next((name for name in _APPLICATIONS if row.work.startswith(name)), None)
        return kind, run["section"], row.program

    sheet, legend, peers = Figure(figsize=(9, 3.8), layout="constrained"), {}, {}
    panels = dict(zip(("seconds", "gibibytes"), sheet.subplots(1, 2), strict=True))
    for (kind, section, program), pairs in _grouped(records, series).items():
        rows = sorted((row for _, row in pairs if row.entries), key=lambda row: row.entries)
        if not (kind and rows) or section == "features" or "," in program:
            continue
        style = {"color": f"C{_APPLICATIONS.index(kind)}", "linestyle": "", "marker": "o", "markersize": 5}
        if program != "mixlap":
            style |= {
                "marker": _MARKERS[peers.setdefault(program, len(peers)) % len(_MARKERS)],
                "markersize": 8,
            }
        elif section == "scaling":
            style["linestyle"] = "-"
        else:
            style["markerfacecolor"] = "none"
        label = program if program != "mixlap" else kind + (", scales given" if section != "scaling" else "")
        legend[label] = Line2D([], [], **style)
        for field, panel in panels.items():
            panel.loglog([row.entries for row in rows], [getattr(row, field) for row in rows], **style)
    for panel, name in zip(panels.values(), ("Seconds", "Peak memory (GiB)"), strict=True):
        panel.set(xlabel="Entries of the operator", ylabel=name)
        panel.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}")
        panel.tick_params(which="minor", labelleft=False)
        panel.grid(alpha=0.3)
    sheet.legend(legend.values(), legend, loc="outside right upper", frameon=False)
    sheet.savefig(path, dpi=100)
    # A palette makes the file a third as large.
    Image.open(path).convert("RGB").quantize(64, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)
