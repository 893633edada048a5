"""Runs a command: check the outputs, read, solve, write, report."""

from __future__ import annotations

import json
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import click

import mixlap
from mixlap.allocator import reuse_freed_memory
from mixlap.io.reading import locate
from mixlap.io.results import holds_problem
from mixlap.io.writing import PICTURE_SUFFIXES, RESULT_SUFFIXES, require_writable
from mixlap.posterior.report import FAILED_ANALYSIS, Note
from mixlap.posterior.stacks import slices_of
from mixlap.progress import ProgressCallback
from mixlap_cli import exits, report, requests
from mixlap_cli.flags import Flags

# The posterior's notes begin with the given ones, which a server keeps with the job.
Solve = Callable[[Any, Sequence[Note]], mixlap.Posterior]
_LONGEST_LABEL = 80


@dataclass(frozen=True, eq=False)
class Outcome:
    """What a command found.

    text: the report, where the standard one will not do.
    data: further keys for --json.
    """

    result: mixlap.Posterior | mixlap.Stack
    text: str | None = None
    data: dict[str, Any] = field(default_factory=dict)


def execute(work: Callable[[Solve], Outcome], flags: Flags, *, sources: Sequence[str | None]) -> None:
    """`sources` are the command's own values that may name an input file."""
    reuse_freed_memory()
    with explaining_errors():
        # Whatever needs no input is checked first, since reading and solving may take long.
        mixlap.Options(**flags.options())
        outputs = (flags.out, RESULT_SUFFIXES), (flags.plot, PICTURE_SUFFIXES)
        check_outputs(outputs, [*sources, *flags.sources()])
        label = _label(sources)
        outcome = work(lambda problem, notes: _solve(problem, notes, flags, label))
    deliver(outcome, out=flags.out, plot=flags.plot, as_json=flags.as_json, save_problem=flags.save_problem)


def deliver(
    outcome: Outcome, *, out: str | None, plot: str | None, as_json: bool, save_problem: bool | None = None
) -> None:
    """Write the files, print the report, and end with the status that the result calls for."""
    result, written = outcome.result, []
    # One unreliable slice must not cost a stack's others.
    is_kept = any(one.certificate.status is not mixlap.Status.UNRELIABLE for one in slices_of(result))
    with explaining_errors():
        try:
            if is_kept and out is not None:
                written.append(saved(result, out, save_problem))
            if is_kept and plot is not None:
                result.plot(plot)
                written.append(f"Wrote {click.format_filename(plot)}")
        finally:
            # Nor must a full disk cost the report.
            if as_json:
                click.echo(json.dumps(result.summary() | outcome.data, indent=2))
            else:
                click.echo(
                    "\n".join([outcome.text or report.as_text(result), *[""] * bool(written), *written])
                )
    if result.certificate.status is mixlap.Status.UNRELIABLE:
        what = "A slice is unreliable." if is_kept else "The answer is unreliable, so no file was written."
        exits.stop(f"{what} {result.certificate.explanation}", exits.UNRELIABLE)
    for note in result.notes:
        if note.topic == FAILED_ANALYSIS:
            exits.stop(note.text, exits.FAILED)


@contextmanager
def explaining_errors() -> Iterator[None]:
    try:
        yield
    except mixlap.MixlapError as error:
        exits.stop(str(error), exits.FAILED)
    except MemoryError:
        exits.stop(
            "This machine ran out of memory; bin the problem, or solve it on a larger one.", exits.FAILED
        )


def check_outputs(
    outputs: Sequence[tuple[str | None, tuple[str, ...]]], sources: Sequence[str | None]
) -> None:
    """Each output comes with the suffixes that it may have."""
    inputs = [path for path, _ in map(locate, filter(None, sources)) if os.path.exists(path)]
    for output, suffixes in outputs:
        if output is None:
            continue
        require_writable(output, suffixes)
        if os.path.exists(output) and any(path.samefile(output) for path in inputs):
            raise mixlap.InvalidFile(f"{output} is an input, and would be overwritten; give another name.")


def _label(sources: Sequence[str | None]) -> str:
    """The command and its first file's name, by which to tell a server's jobs apart."""
    first = click.format_filename(next(filter(None, sources), ""), shorten=True)
    return f"{click.get_current_context().info_name} {first}"[:_LONGEST_LABEL]


def _solve(problem: mixlap.Problem, notes: Sequence[Note], flags: Flags, label: str) -> mixlap.Posterior:
    keywords = requests.keywords(problem, flags)
    with progress_bar() as progress:
        keywords.update(progress=progress, allow_unreliable=True)
        if flags.server is None:
            posterior = mixlap.solve(problem, **keywords)
            return replace(posterior, notes=(*notes, *posterior.notes))
        from mixlap_client import Client

        with Client(flags.server) as client:
            return client.solve(problem, label=label, notes=notes, **keywords)


@contextmanager
def progress_bar() -> Iterator[ProgressCallback | None]:
    if not sys.stderr.isatty() or threading.current_thread() is not threading.main_thread():
        yield None
        return
    # Click's estimate of the time left assumes even steps, which the stages are not.
    bar: Any = click.progressbar(
        range(100),
        file=sys.stderr,
        show_eta=False,
        show_percent=True,
        item_show_func=lambda stage: str(stage or ""),
    )
    with bar:

        def show(progress: mixlap.Progress) -> None:
            bar.update(max(int(100 * progress.fraction) - bar.pos, 0), progress.stage)
            bar.render_progress()

        yield show
        show(mixlap.Progress("done", 1.0))


def saved(
    result: mixlap.Posterior | mixlap.Stack, path: str, problem: bool | None, draws: int | None = None
) -> str:
    """Save, and say what went into the file, since its owner may pass it on."""
    is_whole = holds_problem(result, problem)
    result.save(path, problem=is_whole, draws=draws)
    return (
        f"Wrote {click.format_filename(path)}, {'with' if is_whole else 'without'} the problem and its data"
    )
