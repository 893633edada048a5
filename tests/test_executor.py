import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from mixlap.executor import free_threads, running_on, thread_map
from mixlap.operators.blocks import white_noise


def test_parts_run_side_by_side_in_order_and_with_the_callers_error_state():
    together = threading.Barrier(3, timeout=30)

    def part(number):
        together.wait()
        return number, free_threads(), np.geterr()["over"]

    with running_on(3), np.errstate(over="ignore"):
        assert thread_map(part, range(6)) == [(number, 1, "ignore") for number in range(6)]
        assert free_threads() == 3


@pytest.mark.parametrize("failing", range(4))
def test_a_failure_on_any_thread_reaches_the_caller(failing):
    with running_on(2), pytest.raises(ZeroDivisionError):
        thread_map(lambda number: 1 / (number - failing), range(4))


def test_a_caller_that_holds_a_lock_ends_while_the_whole_pool_waits_for_that_lock():
    lock, blocked = threading.Lock(), threading.Barrier(3, timeout=30)

    def wants_lock(_):
        blocked.wait()
        with lock:
            return True

    def other_solve():
        with running_on(2):
            return thread_map(wants_lock, range(2))

    with ThreadPoolExecutor(1) as user, running_on(2):
        with lock:
            other = user.submit(other_solve)
            blocked.wait()
            assert thread_map(abs, [-1, -2, -3]) == [1, 2, 3]
        assert other.result(timeout=30) == [True, True]


def test_a_large_block_of_noise_is_white_and_the_same_on_any_threads():
    blocks = []
    for threads in (1, 3):
        with running_on(threads):
            blocks.append(white_noise(np.random.default_rng(0), 60_000, 32))
    assert np.array_equal(*blocks)
    parts = blocks[0].reshape(4, -1)
    assert np.allclose(parts @ parts.T / parts.shape[1], np.eye(4), atol=0.01)
