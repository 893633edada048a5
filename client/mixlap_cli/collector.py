"""Keeps Python's search for garbage cycles off the objects that imports make.

They are nearly all of the objects and last to the end, yet searching them, on the way and again at exit,
would take a quarter of a small solve's time.
"""

from __future__ import annotations

import atexit
import gc
import sys


def spare_imports() -> None:
    modules = 0

    def freeze_after_an_import(phase: str, _: object) -> None:
        nonlocal modules
        if phase == "start" and modules != len(sys.modules):
            modules = len(sys.modules)
            gc.freeze()

    gc.callbacks.append(freeze_after_an_import)
    atexit.register(gc.freeze)
