"""Compiled kernels on disk. Importing this module loads numba.

numba's own cache can return the wrong code in two ways. It notices an edit only in the kernel's own file,
not in an intrinsic or a constant that is imported. And two processes that save at once can pair one's index
with the other's code. So each specialisation is one whole file here, named by all that it depends on.
"""

from __future__ import annotations

import hashlib
import os
import pickle
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, config, serialize
from numba.core.runtime import rtsys

from mixlap.progress import mention

COMPILING = "compiling kernels, only this once"
_IMPORTED = re.compile(rb"^from ([\w.]+) import", re.MULTILINE)


class KernelCache(caching.FunctionCache):
    """Raises RuntimeError where numba finds no writable folder."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        name = re.sub(r"[<>]", "", f"{function.__module__}.{function.__qualname__}")
        prefix = f"{name}.{sys.implementation.cache_tag}"
        self._cache_file = _Files(Path(self.cache_path), prefix, _edition(function.__module__))

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # numba would first import its whole compiler, which takes as long as importing numba itself.
        # Finished code needs only the runtime.
        rtsys.initialize(target_context)
        if (found := self._load_overload(sig, target_context)) is None:
            mention(COMPILING)
        return found

    def save_overload(self, sig: Any, data: Any) -> None:
        # A full disk must not cost the solve.
        with suppress(OSError):
            super().save_overload(sig, data)

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        settings = vars(config)
        return *super()._index_key(sig, codegen), settings["BOUNDSCHECK"], int(settings["OPT"])


class _Files:
    """One kernel's specialisations, by numba's key: the argument types, the processor and the closure."""

    def __init__(self, folder: Path, prefix: str, edition: str) -> None:
        self._folder, self._prefix, self._edition = folder, prefix, edition

    def _path(self, key: Any) -> Path:
        return self._folder / f"{self._prefix}.{self._edition}.{_digest(repr(key).encode())}.nbc"

    def load(self, key: Any) -> Any:
        try:
            stored = self._path(key).read_bytes()
        except OSError:
            return None
        checksum, _, content = stored.partition(b"\n")
        if checksum != _digest(content).encode():
            return None
        saved_key, code = pickle.loads(content)
        return code if saved_key == key else None

    def save(self, key: Any, code: Any) -> None:
        for path in self._folder.glob(f"{self._prefix}.*"):
            if self._edition not in path.name:
                path.unlink(missing_ok=True)
        content, path = serialize.dumps((key, code)), self._path(key)
        draft = path.with_suffix(f".{os.urandom(8).hex()}")
        try:
            draft.write_bytes(_digest(content).encode() + b"\n" + content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _edition(module: str) -> str:
    """Changes with the compiler, with the module, and with whatever it imports from its own package."""
    package, found, waiting = module.partition(".")[0], set(), [module, "mixlap.operators.compiled"]
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += (other for other in _imports(name) if other.partition(".")[0] == package)
    compiler = (numba.__version__, llvmlite.__version__, np.__version__)
    return _digest(b"".join([repr(compiler).encode(), *map(_source, sorted(found))]))


def _imports(module: str) -> list[str]:
    names = vars(sys.modules[module])
    # A package gains its modules as they are loaded, which varies from run to run.
    values = () if "__path__" in names else list(names.values())
    whole = [value.__name__ for value in values if isinstance(value, ModuleType)]
    named = map(bytes.decode, _IMPORTED.findall(_source(module)))
    return [name for name in (*whole, *named) if name in sys.modules]


@cache
def _source(module: str) -> bytes:
    """Read once, since the code that runs stays the same when the file is edited."""
    return Path(sys.modules[module].__file__ or "").read_bytes()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]
