"""Generated requests and mangled messages. Each gets a clean error or a right answer; INTERNAL is a crash."""

import grpc
import numpy as np
import pytest
import torch
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message_factory import GetMessageClass
from hypothesis import example, given, settings
from hypothesis import strategies as st

import layerscope as ls
from layerscope._assembler import Assembler
from layerscope.v1 import evaluate_pb2, part_pb2, probe_pb2, steering_pb2, tensor_pb2
from layerscope.v1 import service_pb2 as pb
from tests.access.calling import SERVICE, forward_request
from tests.toys import Apply, chain, small_cnn

METHODS = list(pb.DESCRIPTOR.services_by_name["LayerscopeService"].methods)
CLEAN = {"OK", "INVALID_ARGUMENT", "NOT_FOUND", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION"}
X = np.random.default_rng(0).standard_normal((2, 3, 6, 6), np.float32)
WORDS = ["cnn", "same", "lenet", "stem", "fc", "body.*", "*", "!*", "@input", "@output", "stem.weight", "body.0.relu#2"]
WORDS += ["type=Conv2d", "depth=1", "depth=²", "#", "%", "/", "\0", "NCHW", "NC", "NTC", "CHW", "?", "gray", ""]
EDGES = [0, 1, 2, 3, 6, 255, 2**16, 2**31 - 1, 2**32 - 1, 2**63 - 1, 2**64 - 1, -1, -7, -(2**31), -(2**63)]
RANGES = {
    Field.CPPTYPE_INT32: range(-(2**31), 2**31),
    Field.CPPTYPE_UINT32: range(2**32),
    Field.CPPTYPE_INT64: range(-(2**63), 2**63),
    Field.CPPTYPE_UINT64: range(2**64),
}


def values(field, depth):
    if field.message_type:
        return st.deferred(lambda: messages(field.message_type, depth - 1))
    if field.enum_type:
        return st.sampled_from([*field.enum_type.values_by_number, 99])
    if field.cpp_type in RANGES:
        return st.sampled_from([each for each in EDGES if each in RANGES[field.cpp_type]])
    text = st.sampled_from(WORDS) | st.text(max_size=5)
    others = {Field.TYPE_STRING: text, Field.TYPE_BYTES: st.binary(max_size=24), Field.TYPE_BOOL: st.booleans()}
    return others.get(field.type, st.floats())


@st.composite
def messages(draw, descriptor, depth=4):
    """Any message of this type, made from the contract alone, with at most three of its fields set."""
    chosen = st.lists(st.sampled_from(list(descriptor.fields)), max_size=3, unique=True)
    given = {}
    for field in draw(chosen) if descriptor.fields and depth > 0 else ():
        one = values(field, depth)
        given[field.name] = draw(st.lists(one, max_size=3) if field.is_repeated else one)
    return GetMessageClass(descriptor)(**given)


@st.composite
def mangled(draw, data):
    """`data` with a few bytes changed, dropped, added or repeated, or cut short."""
    data = bytearray(data)
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(data)))
        stop = at + draw(st.sampled_from([1, 1, 1, 0, 4, len(data)]))
        data[at:stop] = draw(st.binary(min_size=1, max_size=1) | st.sampled_from([b"", b"\xff" * 9, data[at:stop] * 2]))
    return bytes(data)


@pytest.fixture(scope="module")
def scope():
    torch.manual_seed(0)
    models = {"cnn": small_cnn(), "same": chain(same=Apply(lambda x: x)), "lenet": "lenet"}
    with ls.embedded(models, device="cpu", limits=ls.Limits(input_bytes=1 << 20, pixels=1 << 20)) as scope:
        yield scope


@pytest.fixture(scope="module")
def send(scope):
    """Sends messages as they are, and gives the replies, or None for a clean error."""
    with grpc.insecure_channel(scope.address) as channel:

        def send(method, *requests):
            data = [each if isinstance(each, bytes) else each.SerializeToString() for each in requests]
            try:
                return list(channel.stream_stream(SERVICE + method)(iter(data), timeout=30))
            except grpc.RpcError as error:
                code, details = error.code().name, error.details()
            assert code in CLEAN, details
            assert details and "\n" not in details
            return None

        yield send


def assemble(replies):
    assembler = Assembler()
    results = [result for reply in replies for result in assembler.feed(reply)]
    assembler.finish()
    return results


@pytest.mark.parametrize("method", METHODS, ids=lambda method: method.name)
@settings(max_examples=30)
@given(data=st.data())
def test_any_request(send, method, data):
    send(method.name, *data.draw(st.lists(messages(method.input_type) | st.binary(max_size=12), max_size=2)))


@st.composite
def probes(draw):
    """Nearly right, so that they get past the first checks."""
    view = draw(st.sampled_from(list(probe_pb2.Probe.DESCRIPTOR.oneofs_by_name["view"].fields)))
    layers = draw(st.sampled_from([[], ["stem"], ["fc"]]) | st.lists(st.sampled_from(WORDS), max_size=2))
    reduction = draw(st.none() | messages(probe_pb2.Reduction.DESCRIPTOR))
    return probe_pb2.Probe(layers=layers, reduction=reduction, **{view.name: draw(messages(view.message_type))})


@settings(max_examples=200)
@given(probes(), st.sampled_from(["forward", "parameters", "array", "evaluate"]))
def test_any_probe_on_any_source(send, probe, source):
    forward = forward_request("cnn", X).forward
    if source == "evaluate":
        opening = evaluate_pb2.EvaluateRequest(evaluation={"model": "cnn", "probes": [probe], "mergeable": True})
        replies = send("Evaluate", opening, evaluate_pb2.EvaluateRequest(batch={"input": forward.input}))
    else:
        given = {"forward": forward, "parameters": {"model": "cnn"}, "array": forward.input.tensor}[source]
        replies = send("Inspect", pb.InspectRequest(probes=[probe], **{source: given}))
    if replies is not None:
        assemble(replies)


@settings(max_examples=150)
@given(messages(tensor_pb2.Input.DESCRIPTOR, 6), st.sampled_from(["lenet", "same"]))
def test_any_input(send, given, model):
    send("Inspect", pb.InspectRequest(forward={"model": model, "input": given}, probes=[{"stats": {}}]))


@st.composite
def edits(draw):
    edit = draw(messages(steering_pb2.Edit.DESCRIPTOR))
    edit.MergeFrom(draw(messages(steering_pb2.Edit.DESCRIPTOR)))
    edit.layers[:] = [draw(st.sampled_from(["stem", "fc", "body.0.relu#1", "@input"]))]
    return edit


@settings(max_examples=200)
@given(
    messages(steering_pb2.Steering.DESCRIPTOR),
    st.lists(edits(), max_size=1),
    st.sampled_from(["fc", "stem@grad", "@input@grad", "stem.weight@grad", "body.0:add"]),
)
def test_any_steering(send, steering, edits, layer):
    request = forward_request("cnn", X, ls.tensors(layer))
    request.forward.steering.CopyFrom(steering)
    request.forward.steering.edits.extend(edits)
    if (replies := send("Inspect", request)) is not None:
        assemble(replies)


SIZES = {"FLOAT32": 4, "FLOAT64": 8, "FLOAT16": 2, "BFLOAT16": 2, "INT8": 1, "INT64": 8, "UINT16": 2, "COMPLEX64": 8}
SIZES |= {"UINT8": 1, "UINT64": 8, "FLOAT8_E5M2": 1}


@settings(max_examples=200)
@given(
    st.sampled_from(sorted(SIZES)),
    st.lists(st.sampled_from([0, 1, 1, 2, 3, 3, 2**31, 2**63, 2**64 - 1]), max_size=5),
    st.sampled_from([0, 0, 0, -1, 1]),
    st.sampled_from([None, 0, 0, 1, -1]),
    st.sampled_from(["tensors", "tensors", "stats", "grids"]),
)
def test_a_tensor_comes_back_bit_for_bit_or_is_refused(send, dtype, shape, surplus, overstated, view):
    size = SIZES[dtype] * np.prod(shape, dtype=object)
    data = np.random.default_rng(0).bytes(max(0, min(size, 4096) + surplus))
    blob = {"data": data} if overstated is None else {"upload_size": max(0, len(data) + overstated)}
    request = {"array": {"type": {"dtype": f"DTYPE_{dtype}", "shape": shape}, "blob": blob}, "probes": [{view: {}}]}
    pieces = [] if overstated is None else [pb.UploadRequest(data=each) for each in (data[:5], data[5:]) if each]
    replies = send("Upload", pb.UploadRequest(request=request), *pieces)
    if replies is None:
        assert len(data) != size or overstated or not size or view != "tensors"
    elif view == "tensors":
        (result,) = assemble(replies)
        assert (list(result.value.shape), result.value.tobytes()) == (shape, data[:size])


@settings(max_examples=200)
@given(data=st.data())
def test_a_mangled_request(send, data):
    probes = [ls.tensors("stem", channels=[1], pool="mean"), ls.stats("fc", bins=5), ls.grids("stem", columns=2)]
    request = forward_request("cnn", X[:1, :, :3, :3], *probes)
    send("Inspect", data.draw(mangled(request.SerializeToString())))


@pytest.fixture(scope="module")
def replies(send):
    probes = [ls.tensors("fc"), ls.stats("fc", bins=2), ls.prediction(), ls.grids("stem", style="make_grid")]
    request = forward_request("cnn", X[:1, :, :3, :3], *probes)
    request.probes.add().summary.SetInParent()
    return b"".join(send("Inspect", request))


@settings(max_examples=1000)
@given(data=st.data())
def test_the_assembler_takes_a_mangled_reply(replies, data):
    try:
        results = assemble([data.draw(mangled(replies))])
    except ls.Error as error:
        assert "\n" not in str(error)
    else:
        assert all(isinstance(each.name, str) for each in results if isinstance(each, ls.Result))


@settings(max_examples=300)
@given(st.lists(messages(part_pb2.Part.DESCRIPTOR), max_size=3))
@example([{"result": {"size": 2**63 - 1}}])
@example([{"prompt": {"mask": [True]}}, {"prompt": {"mask": [True, False]}}])
def test_the_assembler_takes_any_parts(parts):
    assembler = Assembler()
    with pytest.raises(ls.Error):
        results = list(assembler.feed(pb.InspectResponse(parts=parts).SerializeToString()))
        assembler.collect(each for each in results if isinstance(each, ls.Result))
        list(assembler.feed(b"\n"))


@given(data=st.data())
def test_a_reply_that_is_cut_short_is_never_taken_for_whole(replies, data):
    with pytest.raises(ls.Error):
        assemble([replies[: data.draw(st.integers(0, len(replies) - 1))]])


def test_the_server_is_still_right_afterwards(scope):
    np.testing.assert_array_equal(scope.model("same").activations(X)["same"], X)
