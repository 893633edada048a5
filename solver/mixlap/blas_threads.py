"""Lends BLAS the solver's threads for one large dense step. Otherwise a solve holds it to one."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from mixlap.executor import free_threads

# About a millisecond on one core. Less does not pay for waking a thread.
_THREADS_FROM_MULTIPLICATIONS = 2e7
# Finding the libraries takes milliseconds.
_libraries = cache(ThreadpoolController)


def blas_threads(multiplications: float) -> AbstractContextManager[Any]:
    """Call only `scipy.linalg` inside: NumPy's wheel has its own BLAS, and the idle one's threads spin."""
    if multiplications < _THREADS_FROM_MULTIPLICATIONS or free_threads() == 1:
        return nullcontext()
    return _libraries().limit(limits=free_threads(), user_api="blas")
