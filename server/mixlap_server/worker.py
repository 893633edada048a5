"""The worker process. It does one order at a time, and keeps kernels, operators and factors between them."""

from __future__ import annotations

import ctypes
import os
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from mixlap.allocator import release_freed_memory, reuse_freed_memory
from mixlap.posterior.report import Note
from mixlap.posterior.result import Posterior
from mixlap.progress import ProgressCallback
from mixlap.reuse import Cache
from mixlap.solving import compute
from mixlap.spec.options import Options
from mixlap.spec.questions import AnalysisQuestion, SampleQuestion
from mixlap_proto.blobs import BlobSource
from mixlap_proto.codec.hosted import HostedSource
from mixlap_proto.codec.posteriors import decode_posterior, encode_posterior
from mixlap_proto.codec.questions import decode_question, encode_answer
from mixlap_proto.errors import encode_error
from mixlap_proto.v1 import posterior_pb2, questions_pb2
from mixlap_proto.v1.error_pb2 import ERROR_KIND_SERVER_FAILURE
from mixlap_proto.v1.operators_pb2 import Operator
from mixlap_proto.v1.service_pb2 import SubmitJobRequest
from mixlap_server.blobs import map_blob, write_blob
from mixlap_server.inputs import check_job, checked_operator, decode_job, require_small_answer
from mixlap_server.line import Line
from mixlap_server.logs import FORMAT_VARIABLE, start_logging
from mixlap_server.orders import Ask, CheckJob, CheckOperator, Order, Outcome
from mixlap_server.sizes import require_few_entries

Compute = Callable[[Any, Options, ProgressCallback], Posterior]

_OPERATORS_KEPT = 2
_PR_SET_PDEATHSIG = 1
# A worker that was started for a waiting job gets it sooner than this, and so does a busy one.
_IDLE_SECONDS = 2


def serve(solve: Compute, warm_up: Callable[[Callable[[], bool]], None] | None = None) -> None:
    """Take orders on the socket whose descriptor is the last argument, until the server closes it.

    `warm_up` runs if no order comes at first, and is given a function that says whether one has come.
    """
    reuse_freed_memory()
    if sys.platform == "linux":
        # A closed socket is noticed only between steps, and one factorisation can take minutes.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        # Where memory runs out, the kernel then takes a worker and not the server.
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")
    start_logging(os.environ[FORMAT_VARIABLE])
    # The server's mask is inherited, and would make this process deaf to `kill`.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    with Connection(int(sys.argv[-1])) as server, suppress(EOFError, ConnectionError):
        worker = _Worker(solve, Line(server))
        if warm_up is not None and not server.poll(_IDLE_SECONDS):
            warm_up(server.poll)
        while True:
            if not server.poll(_IDLE_SECONDS):
                release_freed_memory()
            if isinstance(order := server.recv(), Order):
                server.send(worker.carry_out(order))


class _Worker:
    def __init__(self, solve: Compute, line: Line) -> None:
        self._solve = solve
        self._line = line
        self._cache = Cache()
        self._operators: dict[tuple[str, str], Any] = {}
        self._cluster: Any = None

    def carry_out(self, order: Order) -> Outcome:
        self._cache.max_bytes = min(order.limits.cache_bytes, order.limits.memory_bytes // 4)
        self._line.open()
        try:
            with closing(self._line), self._cache.scope(order.owner):
                return Outcome(answer=self._answer(order))
        except Exception as exception:
            error = encode_error(exception)
            trace = traceback.format_exc() if error.kind == ERROR_KIND_SERVER_FAILURE else None
            return Outcome(error=error.SerializeToString(), traceback=trace)

    def _answer(self, order: Order) -> bytes:
        work, sink = order.work, partial(write_blob, order.output_folder)
        source = HostedSource(partial(map_blob, order.input_folder), self._line.multiply)
        if isinstance(work, CheckOperator):
            self._operator(order, source, Operator.FromString(work.operator))
            return b""
        request = SubmitJobRequest.FromString(work.request)
        if isinstance(work, CheckJob):
            check_job(request, work.operator_is_checked, source, order.limits)
            return b""
        problem, options = decode_job(request, partial(self._operator, order, source), source)
        if isinstance(work, Ask):
            return encode_answer(self._ask(order, work, problem, source), sink).SerializeToString()
        posterior = self._solver(order.scheduler)(problem, options, self._line.report)
        notes = [Note(note.topic, note.text) for note in request.notes]
        return encode_posterior(
            replace(posterior, notes=(*notes, *posterior.notes)), sink
        ).SerializeToString()

    def _ask(self, order: Order, work: Ask, problem: Any, source: BlobSource) -> Any:
        question = decode_question(questions_pb2.Question.FromString(work.question), source)
        posterior = decode_posterior(posterior_pb2.Posterior.FromString(work.posterior), source, problem)
        if isinstance(question, SampleQuestion):
            require_few_entries(question.count * posterior.mean.size, "The draws", order.limits)
        elif isinstance(question, AnalysisQuestion):
            require_small_answer(question.options, problem, order.limits)
        return posterior.ask(question, self._line.report)

    def _operator(self, order: Order, source: BlobSource, message: Operator) -> Any:
        name = order.owner, order.operator
        operator = self._operators.pop(name, None)
        if operator is None:
            self._operators = dict(list(self._operators.items())[1 - _OPERATORS_KEPT :])
            operator = checked_operator(message, source, order.limits)
        self._operators[name] = operator
        return operator

    def _solver(self, scheduler: str | None) -> Compute:
        if scheduler is None:
            return self._solve
        if self._cluster is None:
            from mixlap_server.cluster import Cluster

            self._cluster = Cluster(scheduler)
        return self._cluster.compute


if __name__ == "__main__":
    from mixlap.warming import warm_up

    # `compute` would leave this import to the first job.
    import_module("mixlap.computing")
    serve(compute, warm_up)
