"""Ordered maps: on the one thread pool, where kernels release the GIL, or over a cluster."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Protocol, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Spreader(Protocol):
    """Runs a solve's independent parts in other processes."""

    def width(self, work: float) -> int:
        """How many parts of this much work it would run at once; 0 if they are not worth sending."""

    def map(self, function: Callable[[Item], Result], items: list[Item]) -> list[Result]: ...


_state = threading.local()
_threads: ContextVar[int | None] = ContextVar("threads", default=None)
_spreader: ContextVar[Spreader | None] = ContextVar("spreader", default=None)


@contextmanager
def running_on(threads: int, spreader: Spreader | None = None) -> Iterator[None]:
    tokens = _threads.set(threads), _spreader.set(spreader)
    try:
        yield
    finally:
        _threads.reset(tokens[0])
        _spreader.reset(tokens[1])


def thread_count() -> int:
    return _threads.get() or _default_thread_count()


@cache
def _default_thread_count() -> int:
    """MIXLAP_THREADS, or the cores that this process may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    asked = os.environ.get("MIXLAP_THREADS", "")
    return max(int(asked) if asked.isdecimal() else cores or 1, 1)


@cache
def _pool(process_id: int, threads: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child inherits the pool but not its threads."""
    return ThreadPoolExecutor(threads, "mixlap")


def _in_pool() -> bool:
    return getattr(_state, "in_pool", False)


def free_threads() -> int:
    """For a library's own threads: one, where the pool already runs this call beside others."""
    return 1 if _in_pool() else thread_count()


def thread_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """The caller works too, and never waits for a part that has not begun, so a busy pool cannot block it.

    A call from inside another runs in place.
    """
    items, threads = list(items), free_threads()
    if len(items) <= 1 or threads == 1:
        return [function(item) for item in items]
    waiting, results = deque(enumerate(items)), {}

    def work() -> None:
        _state.in_pool = True
        try:
            while waiting:
                try:
                    index, item = waiting.popleft()
                except IndexError:
                    return
                results[index] = function(item)
        finally:
            # After a failure, nothing more is begun.
            waiting.clear()
            _state.in_pool = False

    # The context carries numpy's error state.
    pool = _pool(os.getpid(), threads - 1)
    helpers = [pool.submit(copy_context().run, work) for _ in range(min(threads, len(items)) - 1)]
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return [results[index] for index in range(len(items))]


def spread_width(work: float) -> int:
    """How many parts `spread_map` would run on a cluster at once, or 0."""
    spreader = _spreader.get()
    return 0 if spreader is None or _in_pool() else spreader.width(work)


def spread_or_serial(
    function: Callable[[Item], Result], items: Iterable[Item], work: float
) -> Iterator[Result]:
    """For parts that share state which is not safe for threads: on a cluster if worth it, or one by one."""
    if not spread_width(work):
        return map(function, items)
    # A worker's threads share one copy of the function, and each process gets a lock of its own.
    lock = threading.Lock()

    def alone(item: Item) -> Result:
        with lock:
            return function(item)

    return iter(spread_map(alone, items, work))


def spread_map(function: Callable[[Item], Result], items: Iterable[Item], work: float) -> list[Result]:
    """For parts that are each a solve on a block, with `work` multiplications in a product with one vector.

    `function` may run in another process and more than once, so only its result may matter.
    """
    items = list(items)
    spreader = _spreader.get()
    if spreader is None or len(items) <= 1 or not spread_width(work):
        return thread_map(function, items)
    return spreader.map(function, items)
