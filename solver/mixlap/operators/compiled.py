"""How kernels are compiled. Importing this module loads numba."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba

from mixlap.operators.kernel_cache import KernelCache

# Sums may be reordered and fused, but NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"contract", "reassoc", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, without the GIL, and keep the result on disk.

    Not for closures: two from one factory could get the same symbol when different processes compile them.
    """
    dispatcher: Any = numba.njit(function, **_OPTIONS)
    # Without a writable folder, each process compiles anew.
    with suppress(RuntimeError):
        dispatcher._cache = KernelCache(function)
    return dispatcher
