"""Progress reports, which are also the points where a solve can be cancelled."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from mixlap.errors import Cancelled


@dataclass(frozen=True)
class Progress:
    """`fraction` rises from 0 to 1 over the whole solve; `stage` says what is being done."""

    stage: str
    fraction: float


# Called often, from any of the solver's threads but never from two at once. Raising `Cancelled` from it
# stops the solve.
ProgressCallback = Callable[[Progress], None]


def portion(callback: ProgressCallback | None, start: float, end: float) -> ProgressCallback | None:
    """The callback for a piece of work that takes the fraction from `start` to `end`."""
    if callback is None:
        return None
    return lambda now: callback(Progress(now.stage, min(start + now.fraction * (end - start), end)))


class Monitor:
    """Maps the work within each stage onto one fraction that never falls."""

    def __init__(self, callback: ProgressCallback | None = None) -> None:
        self._callback = callback
        self._stage = "starting"
        self._start = self._end = self._fraction = 0.0
        self._lock = threading.Lock()
        self._stopped = False

    def stage(self, name: str, until: float) -> None:
        """Begin a stage that ends at the fraction `until`."""
        self._stage, self._start, self._fraction = name, self._end, self._end
        self._end = max(until, self._start)
        self.tick()

    def advance(self, done: float) -> None:
        """Report that the share `done` of this stage is finished."""
        self._fraction = max(self._fraction, self._start + min(done, 1.0) * (self._end - self._start))
        self.tick()

    def tick(self, aside: str | None = None) -> None:
        """Give the caller a chance to cancel. `aside` stands in for the stage until the next report."""
        with self._lock:
            if self._stopped:
                raise Cancelled("The solve was cancelled.")
            if self._callback is not None:
                self._callback(Progress(aside or self._stage, self._fraction))

    def stop(self) -> None:
        """Make work that is still on the thread pool end at its next tick."""
        with self._lock:
            self._stopped = True


_active: ContextVar[Monitor | None] = ContextVar("monitor", default=None)


@contextmanager
def monitored(callback: ProgressCallback | None) -> Iterator[Monitor]:
    """The monitor that `tick` reports to, until the block ends."""
    monitor = Monitor(callback)
    token = _active.set(monitor)
    try:
        yield monitor
    finally:
        monitor.stop()
        _active.reset(token)


def tick() -> None:
    """A chance to cancel, for solvers, which may outlast the solve that built them."""
    if (monitor := _active.get()) is not None:
        monitor.tick()


def mention(aside: str) -> None:
    """Name a wait that belongs to no stage."""
    if (monitor := _active.get()) is not None:
        monitor.tick(aside)
