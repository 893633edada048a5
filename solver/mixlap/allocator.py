"""glibc's allocator, for a process that is mixlap's own: the command, or a server's worker.

The settings hold for the whole process, so the library never makes them. Other C libraries have none.
"""

from __future__ import annotations

import ctypes

# From malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_LARGEST_REUSED_BYTES = 2**29


def reuse_freed_memory() -> None:
    """By default each large array goes back to the system, which must then clear pages for the next."""
    # Only the main arena keeps blocks of this size.
    _call("mallopt", _M_ARENA_MAX, 1)
    _call("mallopt", _M_MMAP_THRESHOLD, _LARGEST_REUSED_BYTES)
    _call("mallopt", _M_TRIM_THRESHOLD, 2 * _LARGEST_REUSED_BYTES)


def release_freed_memory() -> None:
    """For a process that is about to be idle."""
    _call("malloc_trim", ctypes.c_size_t(0))


def _call(name: str, *arguments: int | ctypes.c_size_t) -> None:
    if (function := getattr(ctypes.CDLL(None), name, None)) is not None:
        function(*arguments)
