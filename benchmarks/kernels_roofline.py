"""This machine's memory bandwidth and float32 arithmetic peak, on all of mixlap's threads."""

import numpy as np
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from benchmarks.kernels_mkl import least_time
from mixlap.executor import thread_count, thread_map
from mixlap.operators.emitter import WHOLE, Emitter

# Eight registers of 512 bits. Narrower processors are measured with fewer sums, so that none spills.
SUM_COUNTS = (128, 64)
STEPS = 10_000_000
STREAMS = 4


@intrinsic
def multiply_adds(_, state, lanes):
    def generate(context, builder, signature, arguments):
        emit = Emitter(context, builder, signature, arguments)
        place = emit.place(emit.array(0), WHOLE(0), len(lanes))
        total, factor = emit.variable(emit.load(place)), emit.spread(emit.real(0.3), len(lanes))
        with cgutils.for_range(builder, WHOLE(STEPS)):
            # Fused, but not reordered: the compiler would fold the whole loop away.
            term = builder.fmul(builder.load(total), factor, flags=["contract"])
            builder.store(builder.fadd(term, factor, flags=["contract"]), total)
        emit.store(place, builder.load(total))
        return context.get_dummy_value()

    return types.void(state, lanes), generate


@njit(nogil=True)
def spin(state, lanes):
    multiply_adds(state, lanes)


@njit(nogil=True)
def read(streams):
    total = 0
    for place in range(streams.shape[1]):
        for stream in range(STREAMS):
            total ^= streams[stream, place]
    return total


def bytes_a_second():
    parts = np.ones((thread_count(), STREAMS, 2**26 // (STREAMS * thread_count()) + 72), np.int64)
    return parts.nbytes / least_time(lambda: thread_map(read, parts), 6)


def flops_a_second():
    def rate(count):
        states = np.ones((thread_count(), count), np.float32)
        seconds = least_time(lambda: thread_map(lambda state: spin(state, (0,) * count), states), 6)
        return 2 * STEPS * states.size / seconds

    return max(map(rate, SUM_COUNTS))
