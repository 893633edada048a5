"""Random fields with sparse posterior precisions, seen at scattered cells or through a mask."""

import numpy as np
from scipy import ndimage, sparse

import mixlap

PRIORS = ("smoothness", "matern")


def laplacian(*sides):
    total = sparse.csr_array((1, 1))
    for side in sides:
        total = sparse.kronsum(
            sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(side, side)), total
        )
    return sparse.csr_array(total)


def field(kind, side, seed):
    """The problem, its prior precision and a description. Only the grid's size depends on `side`.

    A "matern" prior is the 13-point precision of the SPDE (kappa**2 - Laplacian) x = noise, given as a bare
    matrix with no word of its grid.
    """
    rng, size = np.random.default_rng([seed, PRIORS.index(kind)]), side**2
    length, share, noise_sd = np.exp(rng.uniform(np.log([2, 0.005, 0.05]), np.log([200, 0.5, 0.5])))
    is_masked = rng.random() < 0.5
    # Clouds hide whole regions, and stations lie anywhere.
    cover = ndimage.gaussian_filter(rng.standard_normal((side, side)), 10 * is_masked).ravel()
    seen = np.flatnonzero(cover <= np.quantile(cover, share))
    precision = laplacian(side, side) + sparse.eye_array(size) / length**2
    prior = mixlap.SmoothnessPrior((side, side), strength=1.0, ridge=length**-2)
    if kind == "matern":
        precision = sparse.csr_array(length**2 / (4 * np.pi) * (precision @ precision)).sorted_indices()
        prior = mixlap.GaussianPrior(precision)
    truth = np.sin(np.add.outer(np.arange(side), 0.7 * np.arange(side)) / length).ravel()
    data = truth[seen] + noise_sd * rng.standard_normal(len(seen))
    problem = mixlap.Problem(sparse.eye_array(size, format="csr")[seen], data, noise_sd=noise_sd, prior=prior)
    return (
        problem,
        precision,
        f"length {length:.0f}, {share:.1%} seen {'in patches' if is_masked else 'at random'}",
    )


def posterior_precision(problem, prior_precision):
    return sparse.csr_array(prior_precision + problem.operator.T @ problem.operator / problem.noise_sd**2)
