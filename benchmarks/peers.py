"""The peers that need an interpreter of their own. Nothing here imports mixlap.

    python -m benchmarks.peers rto|trials|nuts|process FOLDER [OPTIONS]

For the samplers, FOLDER holds A.npz, z.npy, D.npz (the grid's differences, with D'D its Laplacian) and
settings.json. Neither gains from a second thread, so each chain is a process with a core of its own. Chain I
writes FOLDER/peer-I.npz.
"""

import argparse
import json
import multiprocessing
import os
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

_BEGAN = time.time()
_NUTS_WARM_UP, _NUTS_CHUNK = 40, 10


def _loaded(folder, plain=False):
    """The task, the same as one least-squares problem with unit noise, and that problem's solution."""
    import numpy as np
    from scipy import sparse
    from scipy.sparse.linalg import LinearOperator, lsqr

    A, D, z = sparse.load_npz(folder / "A.npz"), sparse.load_npz(folder / "D.npz"), np.load(folder / "z.npy")
    settings = json.loads((folder / "settings.json").read_text())
    parts = A / settings["noise_sd"], np.sqrt(settings["strength"]) * D
    matrix = sparse.vstack([part if plain else part.astype(np.float32) for part in parts], format="csr")
    data = np.append(z / settings["noise_sd"], np.zeros(D.shape[0]))
    products = (one.dot if plain else _fastest_product(one) for one in (matrix, matrix.T))
    stacked = LinearOperator(matrix.shape, *products, dtype=float)
    start = lsqr(stacked, data, damp=np.sqrt(settings["strength"] * settings["ridge"]), atol=1e-6, btol=1e-6)
    return A, z, settings, stacked, data, start[0]


def _least_time(function, argument):
    return min(timeit.repeat(partial(function, argument), number=1, repeat=4))


def _fastest_product(matrix):
    """In float32, by rows or by columns."""
    import numpy as np

    def product(matrix, vector):
        return (matrix @ np.asarray(vector, np.float32)).astype(float)

    forms = [partial(product, one) for one in (matrix.tocsr(), matrix.tocsc())]
    return min(forms, key=lambda form: _least_time(form, np.ones(matrix.shape[1])))


def rto(options, chain):
    """CUQIpy's LinearRTO. It has no uncertain operator, so it takes A as exact.

    The prior's differences go in as extra rows, which is cheaper for it than a Cholesky factor of the prior.
    It starts from the least-squares solution, so no draw is spent on getting there.
    """
    import cuqi
    import numpy as np

    A, _, settings, stacked, data, start = _loaded(options.folder, options.plain)
    model = cuqi.model.LinearModel(lambda x: stacked @ x, lambda y: stacked.T @ y, len(data), A.shape[1])
    x = cuqi.distribution.Gaussian(
        np.zeros(A.shape[1]), 1 / (settings["strength"] * settings["ridge"]), name="x"
    )
    y = cuqi.distribution.Gaussian(model @ x, 1.0, name="y")
    posterior = cuqi.distribution.JointDistribution(x, y)(y=data)
    np.random.seed(chain)  # noqa: NPY002 (CUQIpy draws from the global generator)
    inner = start if options.from_mean else "previous_sample"
    sampler = cuqi.sampler.LinearRTO(posterior, start, maxit=options.steps, inner_initial_point=inner)
    sampler.initialize()
    ready = time.time()
    draws = sampler.sample(options.draws).get_samples().samples.T
    return {"draws": draws, "mean": start, "set_up": ready - _BEGAN, "seconds": time.time() - ready}


def _products(A):
    """Ways for JAX to compute (A x, (A * A) (x * x)), by name. Padded gathers and BCSR are slower."""
    import jax
    import jax.numpy as jnp
    import numpy as np
    from jax.experimental.sparse import BCOO

    A = A.astype(np.float32)

    def in_jax(convert):
        plain, squared = convert(A), convert(A**2)
        return lambda x: (plain @ x, squared @ (x * x))

    def in_scipy(matrix):
        plain, squared = matrix.tocsc(), (matrix**2).tocsc()
        shapes = (jax.ShapeDtypeStruct(matrix.shape[:1], np.float32),) * 2
        return partial(
            jax.pure_callback, lambda x, y: (plain @ np.asarray(x), squared @ np.asarray(y)), shapes
        )

    forward, backward = in_scipy(A), in_scipy(A.T)
    pair = jax.custom_vjp(lambda first, second: forward(first, second))
    pair.defvjp(lambda *both: (forward(*both), None), lambda _, pulls: backward(*pulls))
    yield "SciPy's sparse products", lambda x: pair(x, x * x)
    yield "JAX's sparse products", in_jax(BCOO.from_scipy_sparse)
    if A.shape[0] * A.shape[1] < 50 * A.nnz:
        yield "JAX's dense products", in_jax(lambda one: jnp.asarray(one.toarray()))


def _potentials(folder):
    """The exact marginal's potential by each kind of product, made lazily; and a start."""
    import jax.numpy as jnp

    A, z, settings, _, _, start = _loaded(folder)

    def potential(products, x):
        image, (fitted, squares) = jnp.pad(x.reshape(settings["grid"]), 1), products(x)
        roughness = sum(jnp.sum(jnp.diff(image, axis=axis) ** 2) for axis in (0, 1))
        prior = settings["strength"] * (roughness + settings["ridge"] * x @ x)
        s = settings["noise_sd"] ** 2 + settings["relative_sd"] ** 2 * squares
        return (jnp.sum((z - fitted) ** 2 / s + jnp.log(s)) + prior) / 2

    return ((name, partial(potential, products)) for name, products in _products(A)), jnp.asarray(start)


def trials(options, chain):
    """The seconds that a gradient takes by each kind of product. A user would try that once."""
    import jax

    potentials, start = _potentials(options.folder)
    slopes = {name: jax.jit(jax.grad(potential)) for name, potential in potentials}
    return {
        name: _least_time(lambda x, slope=slope: slope(x).block_until_ready(), start)
        for name, slope in slopes.items()
    }


def nuts(options, chain):
    """NumPyro's NUTS on the exact marginal, in float32.

    All sds are about the same, so a short warm-up from near the solution tunes only the step. It draws until
    it has enough or its time is up.
    """
    import jax
    import numpy as np
    from numpyro.infer.hmc import hmc

    potentials, start = _potentials(options.folder)
    initial, kernel = hmc(next(potential for name, potential in potentials if name == options.products))
    tuning = {"step_size": 0.004, "adapt_mass_matrix": False, "max_tree_depth": 7}
    # Compiled whole, its start is several times faster.
    state = jax.jit(lambda x, key: initial(x, _NUTS_WARM_UP, rng_key=key, **tuning))(
        start, jax.random.PRNGKey(chain)
    )
    step, draws, times, gradients = jax.jit(kernel), [], [], []
    while len(draws) < _NUTS_WARM_UP + options.draws and (
        time.time() - _BEGAN < options.seconds or len(draws) < _NUTS_WARM_UP + _NUTS_CHUNK
    ):
        state = step(state)
        draws.append(np.asarray(state.z, float))
        times.append(time.time() - _BEGAN)
        gradients.append(int(state.num_steps))
    kept = slice(_NUTS_WARM_UP, None)
    found = {"draws": draws[kept], "times": times[kept], "gradients": gradients[kept]}
    return found | {"set_up": times[_NUTS_WARM_UP - 1], "warm_up_gradients": sum(gradients[:_NUTS_WARM_UP])}


def process(options, chain):
    """scikit-learn's Gaussian process, with a Matern field's sd and length and the noise learned."""
    import numpy as np
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    places, seen, z = (np.load(options.folder / "arrays.npz")[name] for name in ("places", "seen", "z"))
    began, length = time.time(), np.ptp(places) ** 0.5
    kernel = z.var() * kernels.Matern(length, nu=1.5) + kernels.WhiteKernel(z.var() / 10)
    fit = GaussianProcessRegressor(kernel).fit(places[seen], z)
    (mean, sd), (variance, length, noise) = fit.predict(places, return_std=True), np.exp(fit.kernel_.theta)
    scales = noise**0.5, variance**0.5, length
    return {"mean": mean, "sd": np.sqrt(sd**2 - noise), "scales": scales, "seconds": time.time() - began}


def _run_chain(options, chain):
    if options.chains > 1:
        os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[chain]])
    # Imported only now, since libraries size their thread pools as they load.
    import numpy as np

    np.savez(options.folder / f"peer-{chain}.npz", **_PEERS[options.peer](options, chain))


_PEERS = {"rto": rto, "trials": trials, "nuts": nuts, "process": process}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("peer", choices=_PEERS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--chains", type=int, default=1)
    parser.add_argument("--draws", type=int, default=400, help="in each chain")
    parser.add_argument("--steps", type=int, default=50, help="of LinearRTO's inner solves")
    parser.add_argument("--from-mean", action="store_true", help="where those start; default: the last draw")
    parser.add_argument("--plain", action="store_true", help="LinearRTO's matrix stays in float64, by rows")
    parser.add_argument("--products", default="SciPy's sparse products", help="for NUTS, as named by trials")
    parser.add_argument("--seconds", type=float, default=150, help="after which NUTS stops")
    options = parser.parse_args()
    with ProcessPoolExecutor(options.chains, multiprocessing.get_context("fork")) as pool:
        list(pool.map(partial(_run_chain, options), range(options.chains)))


if __name__ == "__main__":
    main()
