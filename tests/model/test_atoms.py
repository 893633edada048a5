"""Solves in one process share an operator block through their cache, and share the thread pool."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy import sparse

from mixlap import tiled
from mixlap.executor import running_on, thread_map
from mixlap.model.building import operator_block
from mixlap.progress import Monitor


def test_a_block_that_waits_for_the_pool_lets_the_pool_use_it(monkeypatch):
    size = 400
    penalty = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(size, size), format="csr")
    atom = operator_block(penalty, 1.0, "dense", Monitor())[0]
    block = np.random.default_rng(0).normal(size=(size, 256))
    expected = np.linalg.solve(np.eye(size) + penalty.toarray(), block)
    others = []

    def behind_another_solve(function, items):
        items = list(items)
        if len(items) > 1:
            others.append(pool.submit(atom.apply, block[:, :8]).result(timeout=30))
        return thread_map(function, items)

    monkeypatch.setattr(tiled, "thread_map", behind_another_solve)
    with ThreadPoolExecutor(1) as pool, running_on(2):
        assert np.allclose(atom.apply(block), expected, rtol=0, atol=1e-12)
    assert others
    assert np.allclose(others, expected[:, :8], rtol=0, atol=1e-12)
