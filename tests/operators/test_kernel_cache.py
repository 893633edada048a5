"""A kernel from the disk is the kernel that would be compiled now."""

import json
import os
import subprocess
import sys

import pytest

from mixlap.operators.kernel_cache import COMPILING, _Files

KERNELS = """
import numpy as np
from mixlap.operators.compiled import kernel
from toy.middle import FACTOR

@kernel
def scaled(values):
    out = np.empty(len(values))
    for at in range(len(values)):
        out[at] = FACTOR * values[at]
    return out
"""
RUN = """
import json, sys
import numpy as np
from mixlap.progress import monitored
from toy.kernels import scaled
stages = []
with monitored(lambda now: stages.append(now.stage)):
    value = scaled(np.ones(1))[0]
print(json.dumps({"value": value, "stages": stages, "has_compiler": "numba.np.linalg" in sys.modules}))
"""


@pytest.fixture
def run(tmp_path):
    package = tmp_path / "toy"
    package.mkdir()
    files = {
        "__init__": "",
        "far": "FACTOR = 2.0",
        "middle": "from toy.far import FACTOR",
        "kernels": KERNELS,
    }
    for name, text in files.items():
        (package / f"{name}.py").write_text(text)

    def run(**environment):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")} | environment
        done = subprocess.run(
            [sys.executable, "-B", "-c", RUN], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


def test_a_kernel_is_compiled_once_and_again_when_a_constant_two_imports_away_changes(run, tmp_path):
    assert run() == {"value": 2, "stages": [COMPILING], "has_compiler": True}
    assert run() == {"value": 2, "stages": [], "has_compiler": False}
    (tmp_path / "toy/far.py").write_text("FACTOR = 3.0")
    assert run() == {"value": 3, "stages": [COMPILING], "has_compiler": True}
    assert len(list(tmp_path.glob("cache/*/*"))) == 1


def test_a_kernel_runs_where_no_folder_can_be_written(run, tmp_path):
    # A file in each folder's place stops even root.
    for name in ("cache", "toy/__pycache__"):
        (tmp_path / name).touch()
    assert run(XDG_CACHE_HOME=str(tmp_path / "cache"), HOME=str(tmp_path / "cache"))["value"] == 2


def test_a_damaged_or_misplaced_file_is_not_loaded(tmp_path):
    files = _Files(tmp_path, "kernel", "edition")
    files.save("float32", "narrow code")
    files.save("float64", "wide code")
    assert (files.load("float32"), files.load("float64")) == ("narrow code", "wide code")
    narrow, wide = files._path("float32"), files._path("float64")
    wide.write_bytes(narrow.read_bytes())
    narrow.write_bytes(narrow.read_bytes().replace(b"narrow", b"broken"))
    assert (files.load("float32"), files.load("float64")) == (None, None)
