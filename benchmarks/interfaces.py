"""Times one piece of work through the library, the command and gRPC.

The command's time and memory are those of its whole process. The library, the gRPC client and the peers
that need only SciPy run in one warm process, so their times leave out imports and the loading of kernels.
The server is warm too, and gets each operator afresh; its memory is that of all its processes, with
what they keep from earlier jobs.
"""

import ctypes
import gc
import multiprocessing
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from scipy import sparse

import mixlap
from benchmarks.report import PROGRAMS, Row, environment, metered

INTERFACES = ("library", "command", "gRPC")


@dataclass(frozen=True, eq=False)
class Peer:
    """`call()` can be pickled. One that is `foreign` is a function of `peers.py`, by name, and its arrays."""

    name: str
    call: Callable | None = None
    foreign: tuple[str, dict] | None = None
    check: Callable | None = None  # where it is not that of its case


@dataclass(frozen=True, eq=False)
class Question:
    """`call(posterior)` asks it, and so do the `flags` of `mixlap show`, whose answers begin with `key`."""

    call: Callable
    flags: list
    key: str


@dataclass(frozen=True, kw_only=True, eq=False)
class Case:
    """`call(client=None)` can be pickled, and solves. `command` holds the same as the words of `mixlap`, with
    arrays in place of their files. `check` maps the posterior, or the answer to `question`, to its errors.
    """

    size: str
    call: Callable
    command: list
    check: Callable
    question: Question | None = None
    peer: Peer | None = None
    entries: int | None = None


def solve(problem, client=None, **options):
    return (client or mixlap).solve(problem, **options)


def written(words, folder):
    """The words of a command, with each array saved to a file, and each dict of columns to a table."""
    for place, word in enumerate(words):
        path = Path(folder, f"input-{place}")
        if sparse.issparse(word):
            sparse.save_npz(path := path.with_suffix(".npz"), word, compressed=False)
        elif isinstance(word, np.ndarray):
            np.save(path := path.with_suffix(".npy"), word)
        elif isinstance(word, dict):
            rows, names = np.column_stack(list(word.values())), ",".join(word)
            np.savetxt(path := path.with_suffix(".csv"), rows, "%.12g", ",", header=names, comments="")
        else:
            path = word
        yield str(path)


def _family(process):
    folder = Path(f"/proc/{process}")
    children = [child for path in folder.glob("task/*/children") for child in path.read_text().split()]
    return [folder, *(descendant for child in children for descendant in _family(child))]


def peak_gibibytes(process="self"):
    """The peak resident sizes of a live process and its descendants, summed."""
    peaks = ((folder / "status").read_text().split("VmHWM:")[1].split()[0] for folder in _family(process))
    return sum(map(int, peaks)) / 2**20


def _processor_seconds(process):
    return (
        sum(
            int(path.read_text().split()[0])
            for one in _family(process)
            for path in one.glob("task/*/schedstat")
        )
        / 1e9
    )


@contextmanager
def server(folder):
    """Yields the address of a new server on loopback, and its process id."""
    command = [PROGRAMS / "mixlap-server", "--listen", "127.0.0.1:0", "--state-dir", Path(folder, "state")]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=environment(), text=True, **streams) as process:
        try:
            yield process.stdout.readline().split()[-1], process.pid
        finally:
            process.terminate()


@cache
def _client(address):
    from mixlap_client import Client

    return Client(address)


_questioned = {}


def _timed(call, hosted=None, question=None, key=None):
    """Runs in the warm process. Questions with the same `key` share one solve, which is not timed."""
    address, process = hosted or (None, "self")
    keywords = {"client": _client(address)} if address else {}
    if question and (key, address) not in _questioned:
        _questioned[key, address] = call(**keywords)
    gc.collect()
    # What earlier cases freed would count towards this one's memory.
    ctypes.CDLL(None).malloc_trim(0)
    for folder in _family(process):
        # Sets the peak to the present size.
        (folder / "clear_refs").write_text("5")

    def clocks():
        elsewhere = _processor_seconds(process) if address else 0
        return np.array([time.perf_counter(), time.process_time() + elsewhere])

    start = clocks()
    found = question(_questioned[key, address]) if question else call(**keywords)
    (seconds, cpu_seconds), peak = clocks() - start, peak_gibibytes(process)
    if isinstance(found, mixlap.Posterior):
        found = replace(found, problem=None, asker=None)
    return found, {"seconds": seconds, "cpu_seconds": cpu_seconds, "gibibytes": peak}


class Bench(ExitStack):
    """The processes and the folder that timings share. `warm_up` holds calls that load what they need."""

    def __init__(self, warm_up=(), peer_python=None):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self._warm_up, self._peer_python, self._shown = warm_up, peer_python, None

    @cached_property
    def _worker(self):
        worker = self.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
        for call in self._warm_up:
            worker.submit(_timed, call).result()
        return worker

    @cached_property
    def _server(self):
        hosted = self.enter_context(server(self.folder))
        for call in self._warm_up:
            self._worker.submit(_timed, call, hosted).result()
        return hosted

    def idle_gibibytes(self):
        return self._worker.submit(_timed, tuple).result()[1]["gibibytes"]

    def time(self, work, case, interface):
        """The row of mixlap."""
        if interface == "command":
            found, usage = self._command(case)
        else:
            hosted = self._server if interface == "gRPC" else None
            question = case.question and case.question.call
            found, usage = self._worker.submit(_timed, case.call, hosted, question, case.size).result()
        status = note = ""
        if case.question is None:
            status, bound = str(found.certificate.status), found.certificate.tv_bound
            note = found.solver + (f", tv_bound {bound:.2g}" if bound and bound > 1e-3 else "")
        named = {"work": work, "size": case.size, "interface": interface, "entries": case.entries}
        return Row(**named, **usage, errors=case.check(found), status=status, note=note)

    def time_peer(self, work, case):
        """The peer's row; None if it has none, or needs an interpreter that was not given."""
        peer = case.peer
        if peer is None or (peer.foreign and not self._peer_python):
            return None
        if peer.foreign:
            name, arrays = peer.foreign
            np.savez(self.folder / "arrays.npz", **arrays)
            used = metered([self._peer_python, "-m", "benchmarks.peers", name, self.folder])
            found = SimpleNamespace(**np.load(self.folder / "peer-0.npz"))
            usage = {"seconds": float(found.seconds), "gibibytes": used.gibibytes}
        else:
            found, usage = self._worker.submit(_timed, peer.call).result()
        errors = (peer.check or case.check)(found)
        return Row(work=work, program=peer.name, size=case.size, entries=case.entries, errors=errors, **usage)

    def _command(self, case):
        def run(words):
            return metered([PROGRAMS / "mixlap", *written(words, self.folder)], self.folder)

        if case.question is None:
            used, found = run([*case.command, "--out", "r.npz"]), mixlap.load(self.folder / "r.npz")
        else:
            if self._shown != case.size:
                self._shown = case.size
                run([*case.command, "--out", "shown.npz"])
            used = run(["show", "shown.npz", *case.question.flags, "--answers", "answers.npz"])
            answers = np.load(self.folder / "answers.npz").items()
            found = SimpleNamespace(**{name.removeprefix(case.question.key): one for name, one in answers})
        return found, {"seconds": used.seconds, "cpu_seconds": used.cpu_seconds, "gibibytes": used.gibibytes}
