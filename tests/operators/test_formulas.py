"""Operators without a matrix give all that their matrices give."""

from dataclasses import replace
from functools import reduce

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, signal, sparse

from mixlap.executor import running_on
from mixlap.operators import filters
from mixlap.operators.convolution import FourierConvolution, gaussian_blur
from mixlap.operators.declared import as_operator, realised
from mixlap.spec.declared import EDGES, Convolution, FanBeam, ParallelBeam


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def agree(found, expected, rtol=1e-12):
    return np.allclose(found, expected, rtol=0, atol=rtol * np.abs(expected).max())


def assert_is_the_matrix(operator, matrix, width, rng, rtol=1e-12):
    matrix = sparse.csr_array(matrix)
    squares, (rows, columns) = matrix.power(2), matrix.shape
    x, y, weights = rng.normal(size=(columns, width)), rng.normal(size=(rows, width)), rng.normal(size=rows)
    assert agree(operator.apply(x), matrix @ x, rtol)
    assert agree(operator.apply_adjoint(y), matrix.T @ y, rtol)
    assert agree(operator.normal(weights, x), matrix.T @ (weights[:, None] * (matrix @ x)), rtol)
    assert agree(operator.squared().apply(x), squares @ x, rtol)
    assert agree(operator.squared().apply_adjoint(y), squares.T @ y, rtol)
    for transposed, own in ((False, squares), (True, squares.T)):
        scales = rng.exponential(size=own.shape[1])
        found = operator.squared().largest_in_rows(scales, transposed=transposed)
        assert agree(found, own.multiply(scales).max(axis=1).toarray().ravel(), rtol)
    distances = (
        np.unique([0, *rng.integers(0, columns, 20)]) if columns < 999 else np.array([0, 1, 69, 70, 142])
    )
    weighted = sparse.csc_array(matrix.multiply(weights[:, None]))
    bands = [
        np.pad(weighted[:, : columns - k].multiply(matrix[:, k:]).sum(axis=0), (0, k)) for k in distances
    ]
    assert agree(operator.gram_bands(weights, distances), np.column_stack(bands), rtol)


def scipys_matrix(kernel, grid, edges):
    def blurred(unit):
        if edges == "valid":
            return signal.convolve(unit.reshape(grid), kernel, "valid", "direct").ravel()
        mode = {"zero": "constant", "periodic": "wrap"}.get(edges, edges)
        return ndimage.convolve(unit.reshape(grid), kernel, mode=mode).ravel()

    return np.column_stack([blurred(unit) for unit in np.eye(np.prod(grid))])


@settings(max_examples=120, derandomize=True, deadline=None)
@given(
    sides=st.lists(st.tuples(st.integers(1, 5), st.integers(0, 5)), min_size=1, max_size=3),
    edges=st.sampled_from(EDGES),
    is_separable=st.booleans(),
    width=st.sampled_from([1, 3, 37]),
)
def test_direct_sums_are_scipys_convolution(sides, edges, is_separable, width):
    rng, (taps, spare) = np.random.default_rng(0), zip(*sides, strict=True)
    lines = [rng.normal(size=count) for count in taps]
    kernel = reduce(np.multiply.outer, lines) if is_separable else rng.normal(size=taps)
    grid = tuple(np.add(taps, spare))
    operator = as_operator(Convolution(kernel, grid=grid, edges=edges, stored=False))
    assert_is_the_matrix(operator, scipys_matrix(kernel, grid, edges), width, rng)


@pytest.mark.parametrize("edges", EDGES)
@pytest.mark.parametrize("kernel", [np.outer([1, -2, 3, 5], [2, 1, 4]), np.arange(6).reshape(3, 2)])
def test_a_normal_product_is_the_same_in_bands_and_on_threads(kernel, edges, rng, monkeypatch):
    monkeypatch.setattr(filters, "_BAND_BYTES", 1)
    monkeypatch.setattr(filters, "_THREADS_FROM_WORK", 1)
    with running_on(2):
        operator = as_operator(Convolution(kernel, grid=(83, 6), edges=edges, stored=False))
        assert_is_the_matrix(operator, scipys_matrix(1.0 * kernel, (83, 6), edges), 8, rng)


@pytest.mark.parametrize("edges", EDGES)
def test_the_fft_is_scipys_convolution_and_its_squares_are_never_negative(edges, rng):
    kernel = rng.normal(size=(4, 5))
    operator = FourierConvolution(Convolution(kernel, grid=(9, 14), edges=edges))
    matrix = scipys_matrix(kernel, (9, 14), edges)
    assert_is_the_matrix(operator, matrix, 2, rng)
    spike = np.append(1e30, np.full(125, 1e-30))
    assert np.allclose(operator.squared().times(spike), matrix**2 @ spike, rtol=1e-12, atol=0)


def test_a_large_gaussian_blur_goes_by_two_direct_passes(rng):
    image, operator = rng.normal(size=(100, 120)), as_operator(gaussian_blur((100, 120), 1.3))
    assert operator.terms == 50
    assert agree(operator.times(image.ravel()), ndimage.gaussian_filter(image, 1.3, truncate=12).ravel())


# Wider than a strip of lines, with more rays than a bundle.
SCAN = dict(size=70, angles=np.arange(0, 360, 7.5), bins=75, axis=35.2, stored=False)


@pytest.mark.parametrize(
    "beam",
    [
        ParallelBeam(**SCAN, pixel_width=1.3),
        FanBeam(**SCAN, source_distance=60, detector_distance=20),
        ParallelBeam(**SCAN | dict(size=3, axis=37)),
    ],
)
def test_a_projector_is_its_matrix_on_any_number_of_threads(beam, rng, monkeypatch):
    operator, matrix = as_operator(beam), realised(replace(beam, stored=True))
    # The matrix leaves out the shares that are below 1e-9.
    assert_is_the_matrix(operator, matrix, 1, rng, rtol=1e-10)
    x, weights = rng.normal(size=(beam.shape[1], 32)).astype(np.float32), rng.random(beam.shape[0])
    alone = operator.normal(weights, x)
    assert alone.dtype == np.float32
    assert agree(alone, matrix.T @ (weights[:, None] * (matrix @ x)), 1e-5)
    monkeypatch.setattr("mixlap.operators.projector._THREADS_FROM_WORK", 1)
    with running_on(3):
        assert np.array_equal(operator.normal(weights, x), alone)
