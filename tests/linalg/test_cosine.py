import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import fft

from mixlap.linalg import cosine


def check(grid, width, kind, tolerance):
    block = np.random.default_rng(0).standard_normal((int(np.prod(grid)), width)).astype(kind)
    axes, transform = tuple(range(len(grid))), cosine.CosineTransform(grid)
    for ours, theirs in ((transform.forward, fft.dctn), (transform.inverse, fft.idctn)):
        expected = theirs(block.astype(float).reshape(*grid, width), axes=axes, norm="ortho")
        found = ours(block.copy())
        assert found.dtype == kind
        assert np.abs(found - expected.reshape(block.shape)).max() <= tolerance


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 220), st.integers(1, 70), st.sampled_from([1, 3, 8, 16, 32]))
def test_every_route_is_the_orthonormal_cosine_transform(rows, columns, width):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cosine, "_STAGES_FROM", 0)
        check((rows, columns), width, np.float64, 1e-12)


@pytest.mark.parametrize("grid", [(64, 90), (134, 42), (4096,), (40, 3, 46), (202, 30)])
def test_large_blocks_keep_their_type_and_their_digits(grid):
    check(grid, 32, np.float32, 1e-5)
