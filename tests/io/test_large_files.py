"""The routes that large files take give what the general ones give, and keep no second copy."""

import gzip
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import mixlap
from mixlap.executor import running_on
from mixlap.io import matrix_market
from mixlap.io.reading import read_matrix

BANNER = "%%MatrixMarket matrix coordinate real general\n% a comment\n"
ODD = [
    "1,5",
    "1D+05",
    "1.0-100",
    "1.5.3",
    "1e",
    "+1",
    ".5",
    "5.",
    "1 2",
    "nan",
    "1e999",
    "1e-999",
    "0x10",
    "",
]
numbers = st.floats(allow_nan=False, allow_infinity=False).flatmap(
    lambda value: st.sampled_from([repr(value), f"{value:.25E}", f"{value:.3f}"])
)
indices = st.sampled_from([*"123123123", "0", "4", "02"])
entries = st.lists(st.tuples(indices, indices, numbers | numbers | st.sampled_from(ODD)), max_size=3)


def outcome(raw, plain_from):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(matrix_market, "_PLAIN_FROM_BYTES", plain_from)
        try:
            matrix = matrix_market.parse_matrix_market(raw, "A.mtx")
        except mixlap.MixlapError as error:
            return str(error)
    return matrix.shape, matrix.row.tolist(), matrix.col.tolist(), matrix.data.tolist()


@settings(derandomize=True, max_examples=400, deadline=None)
@given(entries, st.sampled_from([0, 0, 0, 1, 10**9]), st.sampled_from(["\n", "\r\n"]))
def test_both_matrix_market_readers_give_the_same_matrix_or_complaint(lines, missing, ending):
    text = f"{BANNER}3 3 {len(lines) + missing}\n" + "".join(" ".join(line) + "\n" for line in lines)
    raw = text.replace("\n", ending).encode()
    assert outcome(raw, 0) == outcome(raw, 2**62)


def test_a_plain_file_takes_the_quick_route():
    matrix = matrix_market._read_plain(f"{BANNER}2 2 2\n1 2 -1.5E-3\n2 1 7\n".encode())
    assert matrix.toarray().tolist() == [[0, -1.5e-3], [7, 0]]


@pytest.mark.parametrize("compressed", [False, True])
def test_a_problem_from_an_npz_file_holds_the_matrix_once(tmp_path, compressed):
    rows, width = 2000, 500
    parts = np.arange(rows * width) % 7 + 1.0, np.tile(np.arange(width, dtype=np.int32), rows)
    A = sparse.csr_array((*parts, width * np.arange(rows + 1, dtype=np.int32)), shape=(rows, 4 * width))
    sparse.save_npz(tmp_path / "A.npz", A, compressed=compressed)
    tracemalloc.start()
    with running_on(2):
        problem = mixlap.Problem(read_matrix(tmp_path / "A.npz"), np.zeros(rows), noise_sd=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (problem.operator != A).nnz == 0
    assert peak < 1.25 * 12 * A.nnz


def test_threads_read_the_parts_of_a_gzipped_npz_file(tmp_path):
    A = sparse.random_array((300, 400), density=0.5, format="csr", rng=0)
    sparse.save_npz(tmp_path / "A.npz", A, compressed=False)
    (tmp_path / "A.npz.gz").write_bytes(gzip.compress((tmp_path / "A.npz").read_bytes(), 1))
    with running_on(3):
        assert (read_matrix(tmp_path / "A.npz.gz") != A).nnz == 0
