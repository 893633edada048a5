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
from mixlap.io import matrix_market, plain, tables, text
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
    content = f"{BANNER}3 3 {len(lines) + missing}\n" + "".join(" ".join(line) + "\n" for line in lines)
    raw = content.replace("\n", ending).encode()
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


TOPS = [
    "",
    "x{0}y{0}z\n",
    "A title\n\nx{0}y{0}z\n(m){0}(s){0}(kg)\n",
    "# x{0}y{0}z\n",
    "{0}y{0}z\n",
    "0{0}1{0}2\n",
]
FAULTS = [
    "",
    " ",
    "1{0}2",
    "1{0}2{0}3{0}4",
    "1{0}{0}3",
    "1{0}2{0}3{0}",
    "1{0}-{0}3",
    "1{0}2{0}1e999",
    "1,5{0}2{0}3",
]
FAULTS += [
    "1 234{0}2{0}3",
    "#1{0}2{0}3",
    "1{0}2{0}3\r4{0}5{0}6",
    "Total{0}2{0}3",
    "1.{0} .2{0}+3E1",
    "1{0}2{0}1.0-100",
]


def readings(raw, from_bytes):
    def table():
        found = tables.parse_table(raw, "t")
        columns = [found.numbers(at, missing=True) for at in range(len(found.names))]
        return found.names, found.lines, found.notes, len(found), np.array(columns).tobytes()

    def bare(vector):
        found = text.parse_text(raw, None, "t", vector=vector)
        return found.shape, found.tobytes()

    for read in (table, lambda: bare(True), lambda: bare(False)):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(plain, "_FROM_BYTES", from_bytes)
            patch.setattr(tables, "SAMPLE", 20)
            patch.setattr("mixlap.io.table_layout.SAMPLE", 20)
            try:
                yield read()
            except mixlap.MixlapError as error:
                yield str(error)


@settings(derandomize=True, max_examples=250, deadline=None)
@given(
    st.sampled_from(TOPS),
    st.sampled_from([",", ";", "\t", " ", ", "]),
    st.sampled_from(["{1}{0}{2:.3f}{0}{2:.2e}", "{1}{0}{1}{0}7", "{2}", "{1}{0}{1}"]),
    st.lists(st.tuples(st.sampled_from([0, 1, 30, 50, 60]), st.sampled_from(FAULTS)), max_size=1),
    st.sampled_from(["\n", "\r\n"]),
)
def test_long_text_gives_the_same_numbers_or_complaint_by_either_route(top, mark, row, faults, ending):
    lines = [row.format(mark, at, 1.5 * at - 7) for at in range(60)]
    for place, fault in faults:
        lines.insert(place, fault.format(mark))
    raw = (top.format(mark) + "\n".join(lines) + "\n").replace("\n", ending).encode()
    assert list(readings(raw, 0)) == list(readings(raw, 2**62))


def test_only_the_top_of_long_plain_text_is_read_cell_by_cell(monkeypatch):
    values, sizes, decode = np.random.default_rng(0).standard_normal((5000, 3)), [], tables.cells.decode
    monkeypatch.setattr(
        tables.cells, "decode", lambda raw, label: sizes.append(len(raw)) or decode(raw, label)
    )
    raw = ("x,y,z\n" + "".join(",".join(map(repr, row)) + "\n" for row in values.tolist())).encode()
    assert np.array_equal(tables.parse_table(raw, "t")["y"], values[:, 1])
    assert np.array_equal(text.parse_text(raw, None, "t", vector=False), values)
    assert max(sizes) < len(raw) / 5
