"""Gets the common kernels compiled and loaded ahead of the first large solve."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from mixlap.applications.reference import ct
from mixlap.errors import Cancelled
from mixlap.progress import Progress
from mixlap.solving import solve

# Large enough to take the path that large problems take.
_SIDE = 56


def warm_up(should_stop: Callable[[], bool]) -> None:
    """Solve a reference problem, so that no list of kernels needs keeping. `should_stop` is asked often."""

    def check(_: Progress) -> None:
        if should_stop():
            raise Cancelled("The warm-up gave way.")

    with suppress(Cancelled):
        solve(ct(_SIDE).problem, solver="cg", progress=check, allow_unreliable=True)
