"""Random positive definite matrices, with their log determinants and traces found without mixlap."""

import numpy as np
from scipy import ndimage, sparse

from benchmarks.field_problems import laplacian

KINDS = ("grid", "masked", "blurred", "volume", "network")


def matrix_and_truths(kind, size, rng):
    """About `size` rows. Neither a cosine transform nor any other fast one diagonalises these."""
    if kind in ("volume", "network"):
        return _product_graph(kind, size, rng)
    side = round(size**0.5 * rng.uniform(0.8, 1.25))
    shape = side, size // side
    matrix = laplacian(*shape) + 10 ** rng.uniform(-3, -2) * sparse.eye_array(side * shape[1])
    rough, smooth = rng.random(shape).ravel(), ndimage.gaussian_filter(rng.standard_normal(shape), 8).ravel()
    if kind == "grid":
        matrix += sparse.diags_array(10 ** rng.uniform(-2, -1) * rough)
    elif kind == "masked":
        matrix += sparse.diags_array(rng.uniform(0.3, 3) * (rough < rng.uniform(0.1, 0.5)))
        kept = smooth < np.quantile(smooth, 0.85)
        matrix = sparse.csr_array(matrix)[kept][:, kept]
    else:
        lines = (sparse.diags_array([0.25, 0.5, 0.25], offsets=[-1, 0, 1], shape=(n, n)) for n in shape)
        blur = sparse.kron(*lines, format="csr")
        weights = rng.uniform(10, 100) * 2 ** (smooth / smooth.std() / 2)
        gram = blur.T @ sparse.diags_array(weights) @ blur
        matrix += (gram + gram.T) / 2
    matrix = sparse.csr_array(matrix).sorted_indices()
    return matrix, _by_cholmod(matrix)


def _by_cholmod(matrix):
    """The trace of the inverse is the log determinant's derivative along the identity."""
    from sksparse.cholmod import analyze

    columns, step = sparse.csc_matrix(matrix), 1e-6
    factor = analyze(columns, ordering_method="amd")
    lower, upper = (factor.cholesky(columns, beta=shift).logdet() for shift in (-step, step))
    return (lower + upper) / 2, (upper - lower) / (2 * step)


def _product_graph(kind, size, rng):
    """A Kronecker sum's eigenvalues are sums of its terms'. A network is shuffled, and has no small cuts."""
    count = 3 if kind == "volume" else 2
    matrix, spectrum = sparse.csr_array((1, 1)), np.zeros(1)
    for _ in range(count):
        side = round(size ** (1 / count) * rng.uniform(0.95, 1.05))
        links = sparse.diags_array(rng.uniform(0.5, 2, side - 1), offsets=1)
        if kind == "network":
            links = links + sparse.random_array((side, side), density=rng.uniform(1, 3) / side, rng=rng)
        links = links + links.T
        term = (
            sparse.diags_array(links.sum(axis=1) + 10 ** rng.uniform(-1.5, -0.5) * rng.random(side)) - links
        )
        matrix = sparse.kronsum(matrix, term, format="csr")
        spectrum = np.add.outer(spectrum, np.linalg.eigvalsh(term.toarray())).ravel()
    order = rng.permutation(len(spectrum)) if kind == "network" else np.arange(len(spectrum))
    matrix = sparse.csr_array(matrix)[order][:, order].sorted_indices()
    return matrix, (np.log(spectrum).sum(), (1 / spectrum).sum())
