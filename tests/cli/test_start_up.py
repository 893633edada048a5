"""Start-up stays short because libraries are imported only when they are used."""

import subprocess
import sys

import numpy as np
import pytest
import scipy
from scipy import sparse

from mixlap.applications.reference import ct

# Each costs from 10 to 500 ms. So does each public subpackage of SciPy.
HEAVY = {"numpy", "numba", "llvmlite", "pyamg", "sksparse", "pandas", "matplotlib", "dask", "grpc"}
HEAVY |= {"h5py", "h5netcdf", "openpyxl", "PIL", "tifffile", "xarray"}
DESCRIBING = {"numpy", "scipy.sparse"}
SOLVING = DESCRIBING | {"scipy.linalg", "scipy.special"}
COMMAND = "from mixlap_cli.main import cli; cli({!r}.split(), standalone_mode=False)"
LEARN = "solve --operator A.npz --data z.txt --grid 10x10 --out x.npz"
SOLVE = f"{LEARN} --noise-sd 0.05 --prior-strength 25"
CASES = {
    "library": ("import mixlap", DESCRIBING),
    "client": ("import mixlap_client", DESCRIBING | {"grpc"}),
    "reference problem": ("from mixlap.applications.reference import ct; ct(64)", DESCRIBING),
    "help": (COMMAND.format("ct --help"), set()),
    "entrywise": (COMMAND.format(f"{SOLVE} --operator-relative-sd 0.02"), SOLVING),
    "dense kind": (COMMAND.format(f"{SOLVE} --operator-sd 0.002"), SOLVING),
    "learned": (COMMAND.format(LEARN), SOLVING),
    "scan": (COMMAND.format("ct scan.npy --angles 0:180"), SOLVING),
    "regression": (COMMAND.format("regress t.csv --y y --x x --sd x=0.1"), SOLVING - {"scipy.linalg"}),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, problem = tmp_path_factory.mktemp("small"), ct(10).problem
    sparse.save_npz(folder / "A.npz", problem.operator)
    np.savetxt(folder / "z.txt", problem.data)
    np.save(folder / "scan.npy", problem.data.reshape(10, 10))
    table = np.random.default_rng(0).standard_normal((50, 2)) @ [[1, 2], [0, 0.5]]
    np.savetxt(folder / "t.csv", table, delimiter=",", header="x,y", comments="")
    return folder


def loaded_by(code, folder):
    script = f"{code}\nimport sys\nprint(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines()[-1].split())


@pytest.mark.parametrize("case", CASES)
def test_only_the_libraries_that_are_needed_are_loaded(folder, case):
    code, allowed = CASES[case]
    heavy = HEAVY | {f"scipy.{name}" for name in scipy.submodules} | {"scipy.sparse.linalg"}
    assert loaded_by(code, folder) & heavy <= allowed
