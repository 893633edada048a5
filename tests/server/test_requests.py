"""The service as a client in another language sees it."""

import grpc
import pytest
from google.protobuf.json_format import ParseDict
from grpc import StatusCode as Code
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from mixlap_proto.blobs import name_blob
from mixlap_proto.v1 import service_pb2 as pb
from mixlap_proto.v1.array_pb2 import Blob
from mixlap_proto.v1.service_pb2_grpc import SolverServiceStub
from mixlap_server.serving import SERVICE
from tests.support.scripted import Cue, scripted_server

CONTENT = b"sixteen bytes..."
BLOB = name_blob(memoryview(CONTENT))
ABSENT = {"blob": {"sha256": "0" * 64, "size": 16}, "data_type": "DATA_TYPE_FLOAT64"}
PROBLEM = {
    "operator": {"matrix": {"dense": {"shape": [2, 2], "values": [1, 2, 3, 4]}}},
    "data": {"values": [1, 1]},
    "noise_sd": {"values": [0.1]},
    "prior": {"gaussian": {"precision_diagonal": {"values": [1]}}},
}

MATRIX = PROBLEM["operator"]
FAMILY = {"base": MATRIX, "terms": [MATRIX], "sd": {"values": [1]}}
BEAM = {"size": 10, "angles": {"values": [0]}, "bins": 200}
EMPTY = {"index_base": "INDEX_BASE_ZERO", "coo": {}}
SCAN = {"size": 2, "angles": {"values": [0]}, "bins": 2, "axis": 0.5, "axis_sd": 1}


@pytest.fixture(scope="module")
def channel(tmp_path_factory):
    with (
        scripted_server(
            tmp_path_factory.mktemp("state"), blob_bytes=1000, dimension=1000, entries=10_000, calls=6
        ) as address,
        grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        yield channel


@pytest.fixture
def stub(channel):
    return SolverServiceStub(channel)


def submission(options=None, **changes):
    return ParseDict({"problem": PROBLEM | changes, "options": options}, pb.SubmitJobRequest())


def refusal(call, request):
    with pytest.raises(grpc.RpcError) as caught:
        list(call(request))
    return caught.value


def test_health_and_reflection_name_the_service(channel):
    for name in ("", SERVICE):
        reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=name))
        assert reply.status == reply.SERVING
    assert SERVICE in ProtoReflectionDescriptorDatabase(channel).get_services()


def test_a_typed_request_is_answered_inline(stub):
    job_id = stub.SubmitJob(submission()).job.job_id
    assert [*stub.WatchJob(pb.WatchJobRequest(job_id=job_id))][-1].job.state == pb.JOB_STATE_SUCCEEDED
    assert stub.FetchPosterior(pb.FetchPosteriorRequest(job_id=job_id)).posterior.unknowns.mean.values == [
        4,
        6,
    ]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"operator": None}, "The operator is missing"),
        ({"prior": {}}, "The prior is empty"),
        ({"uncertainty": {}}, "The uncertainty is empty"),
        ({"data": {"values": [1, 2, 3]}}, "The data has 3 values"),
        ({"data": {"values": [1, "NaN"]}}, "The data holds nan"),
        ({"noise_sd": {"values": [0]}}, "must be positive"),
        ({"noise_sd": {}}, "The noise sd has 0 values"),
        ({"operator": {"matrix": {"hosted": {"rows": 2, "columns": 2}}}}, "host_id is missing"),
        ({"operator": {"sum": {"terms": [{"linear": FAMILY}]}}}, "is a family itself"),
        ({"prior": {"gaussian": {"precision_matrix": PROBLEM["operator"]["matrix"]}}}, "not symmetric"),
        ({"prior": {"smoothness": {"grid": [3], "strength": 1}}}, "has 3 cells"),
        ({"prior": {"smoothness": {"grid": [1] * 50_000, "strength": 1}}}, "The grid is"),
        ({"options": {"tolerance": 0}}, "tolerance is 0"),
        ({"options": {"solver": 17}}, "unknown value 17"),
        ({"options": {"functionals": {"dense": {"shape": [1, 1], "values": [1]}}}}, "1 weights each"),
        ({"uncertainty": {"smooth_rows": {"sd": 1}}}, "The row penalty is missing"),
        ({"uncertainty": {"smooth_rows": {"sd": 1, "penalties": [MATRIX["matrix"]] * 2}}}, "give groups"),
        ({"operator": {"linear": FAMILY | {"base": None}}}, "base is missing"),
        ({"operator": {"linear": FAMILY | {"terms": [{"linear": FAMILY}]}}}, "is a family itself"),
        ({"operator": {"linear": FAMILY | {"terms": []}}}, "no list of terms"),
        ({"operator": {"linear": FAMILY | {"sd": None}}}, "parameters' sd"),
        ({"operator": {"parallel_beam": SCAN | {"axis": None}}}, "The axis"),
        ({"operator": {"parallel_beam": SCAN | {"axis_sd": 0}}}, "Nothing in this geometry is uncertain"),
        ({"operator": {"parallel_beam": SCAN | {"size": 0}}}, "size is 0"),
        ({"operator": {"blur": {"grid": [2], "width": 1}}}, "The width's sd is 0"),
        ({"operator": {"blur": {}}}, "The blur width is 0"),
        ({"operator": {"linear": FAMILY}, "options": {"method": "METHOD_EXACT"}}, "needs a fixed operator"),
        ({"operator": {"linear": FAMILY}, "options": {"compare": True}}, "need a fixed operator"),
        ({"options": {"diagnostics": {"base_share": 2}}}, "base_share is 2"),
        ({"options": {"correction": {}}}, "Nothing is asked"),
        ({"options": {"correction": {"rows": {"values": [2]}}}}, "Row 2 was asked for"),
        ({"options": {"credible_sets": [{"level": 1}]}}, "The level is 1"),
        ({"options": {"credible_sets": [{}] * 65}}, "over 64 credible sets"),
    ],
)
def test_a_bad_problem_is_refused_at_submission(stub, changes, cause):
    error = refusal(stub.SubmitJob, submission(**changes))
    assert error.code() is Code.INVALID_ARGUMENT
    assert cause in error.details()
    assert ("mixlap-error-kind", "ERROR_KIND_INVALID_PROBLEM") in error.trailing_metadata()


def test_a_bad_operator_is_refused_each_time_it_is_registered(stub):
    operator = {"matrix": {"dense": {"shape": [1, 1], "values": ["NaN"]}}}
    request = ParseDict({"operator": operator}, pb.RegisterOperatorRequest())
    assert [refusal(stub.RegisterOperator, request).code() for _ in range(2)] == [Code.INVALID_ARGUMENT] * 2


@pytest.mark.parametrize(
    ("changes", "flag"),
    [
        ({"operator": {"parallel_beam": SCAN | {"size": 2**32 - 1}}}, "--max-dimension"),
        ({"operator": {"parallel_beam": SCAN | {"size": 30, "bins": 1000}}}, "--max-entries"),
        ({"operator": {"blur": {"grid": [2**32 - 1] * 3, "width": 1, "width_sd": 1}}}, "--max-dimension"),
        ({"operator": {"linear": FAMILY | {"terms": [MATRIX] * 3000}}}, "--max-entries"),
        ({"options": {"correction": {"rows": {"values": [0] * 6000}}}}, "--max-entries"),
        ({"operator": {"declared": {"parallel_beam": BEAM | {"bins": 10**6}}}}, "--max-dimension"),
        ({"operator": {"sum": {"terms": [{"declared": {"parallel_beam": BEAM}}] * 3}}}, "--max-entries"),
        ({"noise_covariance": {"sparse": EMPTY | {"rows": 900, "columns": 900}}}, "--max-entries"),
    ],
)
def test_what_the_server_would_build_counts_against_its_limits(stub, changes, flag):
    error = refusal(stub.SubmitJob, submission(**changes))
    assert error.code() is Code.RESOURCE_EXHAUSTED
    assert flag in error.details()


def test_a_declared_operator_with_entrywise_errors_counts_as_stored(stub):
    beam = {"parallel_beam": BEAM | {"size": 30, "bins": 200, "stored": False}}
    changes = {"operator": {"declared": beam}, "data": {"values": [0] * 200}}
    stub.SubmitJob(submission(**changes))
    error = refusal(stub.SubmitJob, submission(**changes, uncertainty={"entrywise": {"relative_sd": 0.01}}))
    assert "--max-entries" in error.details()


def test_a_linear_family_names_registered_operators(stub):
    def register(operator):
        return stub.RegisterOperator(ParseDict({"operator": operator}, pb.RegisterOperatorRequest()))

    named = {"operator_id": register(MATRIX).operator_id}
    by_name = register({"linear": FAMILY | {"base": named, "terms": [named]}}).operator_id
    assert by_name == register({"linear": FAMILY}).operator_id != named["operator_id"]
    unknown = {"linear": FAMILY | {"terms": [{"operator_id": "0" * 64}]}}
    assert refusal(register, unknown).code() is Code.NOT_FOUND


def test_limits_are_checked_on_the_stated_sizes(stub):
    wide = {"matrix": {"sparse": EMPTY | {"rows": 2, "columns": 10**7}}}
    upload = pb.UploadBlobRequest(blob=Blob(sha256=BLOB.sha256, size=2**60))
    for error, flag in [
        (refusal(stub.SubmitJob, submission(operator=wide)), "--max-dimension"),
        (refusal(stub.UploadBlob, iter([upload])), "--max-array-gib"),
    ]:
        assert error.code() is Code.RESOURCE_EXHAUSTED
        assert flag in error.details()


def test_unknown_names_are_not_found(stub):
    for call, request in [
        (stub.SubmitJob, submission(data=ABSENT)),
        (stub.SubmitJob, submission(operator={"operator_id": "../format"})),
        (stub.DownloadBlob, ParseDict({"blob": ABSENT["blob"]}, pb.DownloadBlobRequest())),
        (stub.GetJob, pb.GetJobRequest(job_id="x" * 100_000)),
        (stub.WatchJob, pb.WatchJobRequest()),
        (stub.CancelJob, pb.CancelJobRequest()),
        (stub.FetchPosterior, pb.FetchPosteriorRequest()),
    ]:
        assert refusal(call, request).code() is Code.NOT_FOUND


def test_only_a_whole_and_true_upload_is_kept(stub):
    def chunks(*parts):
        return (pb.UploadBlobRequest(blob=BLOB, chunk=part) for part in parts)

    def is_missing():
        return bool(stub.FindMissingBlobs(pb.FindMissingBlobsRequest(blobs=[BLOB])).missing)

    for parts in ([], [CONTENT[:8]], [CONTENT, b"more"], [CONTENT.upper()]):
        assert refusal(stub.UploadBlob, chunks(*parts)).code() is Code.INVALID_ARGUMENT
    assert is_missing()
    stub.UploadBlob(chunks(CONTENT[:5], CONTENT[5:]))
    assert not is_missing()
    assert [reply.chunk for reply in stub.DownloadBlob(pb.DownloadBlobRequest(blob=BLOB))] == [CONTENT]


def test_unreadable_bytes_and_unknown_fields_are_invalid(channel):
    submit = channel.unary_unary(f"/{SERVICE}/SubmitJob")
    field_99 = b"\x98\x06\x01"
    for request, cause in [
        (b"\xff\xff", "malformed"),
        (submission().SerializeToString() + field_99, "not know"),
    ]:
        error = refusal(submit, request)
        assert error.code() is Code.INVALID_ARGUMENT
        assert cause in error.details()


def test_nesting_is_limited_through_ids_too(stub):
    def register(operator):
        return stub.RegisterOperator(ParseDict({"operator": operator}, pb.RegisterOperatorRequest()))

    deep = MATRIX
    for _ in range(7):
        deep = {"sum": {"terms": [{"operator_id": register(deep).operator_id}]}}
    wide = {"sum": {"terms": [MATRIX] * 1000}}
    for inner, copies in ((deep, 1), (wide, 4000)):
        outer = {"sum": {"terms": [{"operator_id": register(inner).operator_id}] * copies}}
        error = refusal(register, outer)
        assert error.code() is Code.RESOURCE_EXHAUSTED
        assert "nest over 8 deep" in error.details()


def test_an_upload_goes_on_from_the_offset_that_the_server_gives(stub):
    content = b"another run of bytes"
    blob = name_blob(memoryview(content))

    def send(offset, chunk):
        return stub.UploadBlob.future(
            iter([pb.UploadBlobRequest(blob=blob, offset=offset, chunk=chunk)])
        ).code()

    def offset():
        return stub.GetUpload(pb.GetUploadRequest(blob=blob)).offset

    assert (offset(), send(5, content[5:])) == (0, Code.NOT_FOUND)
    assert (send(0, b"WRONG"), offset()) == (Code.INVALID_ARGUMENT, 5)
    assert (send(5, content[5:]), offset()) == (Code.INVALID_ARGUMENT, 0)
    assert (send(0, content[:9]), send(10, content[10:]), offset()) == (
        Code.INVALID_ARGUMENT,
        Code.NOT_FOUND,
        9,
    )
    assert (send(7, content[7:]), offset()) == (Code.OK, len(content))
    replies = stub.DownloadBlob(pb.DownloadBlobRequest(blob=blob, offset=3))
    assert [reply.chunk for reply in replies] == [content[3:]]


def test_pages_neither_repeat_nor_skip_jobs_while_others_come_and_go(stub):
    def submit():
        job_id = stub.SubmitJob(submission()).job.job_id
        [*stub.WatchJob(pb.WatchJobRequest(job_id=job_id))]
        return job_id

    ids = [submit() for _ in range(5)][::-1]
    first = stub.ListJobs(pb.ListJobsRequest(page_size=2))
    stub.DeleteJob(pb.DeleteJobRequest(job_id=ids[1]))
    submit()
    second = stub.ListJobs(pb.ListJobsRequest(page_size=3, page_token=first.next_page_token))
    assert [job.job_id for job in (*first.jobs, *second.jobs)] == ids
    assert not stub.ListJobs(pb.ListJobsRequest()).next_page_token
    assert refusal(stub.ListJobs, pb.ListJobsRequest(page_token="1 OR 1")).code() is Code.INVALID_ARGUMENT


def test_a_job_can_be_cancelled_when_watchers_take_every_stream(stub):
    job_id = stub.SubmitJob(submission({"seed": Cue.RUN_FOREVER})).job.job_id
    request = pb.WatchJobRequest(job_id=job_id)
    watchers = [stub.WatchJob(request) for _ in range(4)]
    for watcher in watchers:
        next(watcher)
    assert refusal(stub.WatchJob, request).code() is Code.RESOURCE_EXHAUSTED
    stub.CancelJob(pb.CancelJobRequest(job_id=job_id))
    assert {[*watcher][-1].job.state for watcher in watchers} == {pb.JOB_STATE_CANCELLED}
