"""The Open Inference Protocol, through stock tritonclient and through bare messages."""

import json
import subprocess
import threading
from collections import OrderedDict
from contextlib import ExitStack
from pathlib import Path

import grpc
import numpy as np
import pytest
import torch
from torch import nn

from layerscope._seam import serve
from layerscope_server.open_inference import infer
from layerscope_server.open_inference.messages import SERVICE, message
from tests.systems.tools import python_with


class Pair(nn.Module):
    def forward(self, a, b):
        return a - b


class Twice(nn.Module):
    def __init__(self):
        super().__init__()
        self.act = nn.Tanh()

    def forward(self, x):
        return self.act(self.act(x))


class Held(nn.Module):
    def __init__(self):
        super().__init__()
        self.entered, self.released = threading.Event(), threading.Event()

    def forward(self, x):
        self.entered.set()
        self.released.wait(30)
        return x


class Wide(nn.Module):
    def forward(self, x):
        return torch.complex(x, x)


def call(channel, method, **fields):
    reply = channel.unary_unary(f"/{SERVICE.full_name}/{method}")(
        message(f"{method}Request", **fields).SerializeToString(), timeout=60
    )
    return message(f"{method}Response").FromString(reply)


def floats(name, *values):
    return {"name": name, "datatype": "FP32", "shape": [len(values)], "contents": {"fp32_contents": values}}


def arrays(reply):
    pairs = zip(reply.outputs, reply.raw_output_contents, strict=True)
    return {each.name: np.frombuffer(raw, np.float32).reshape(each.shape) for each, raw in pairs}


@pytest.fixture(scope="module")
def channel():
    conv = nn.Sequential(OrderedDict(conv=nn.Conv2d(3, 4, 3), relu=nn.ReLU()))
    models = {"same": nn.Identity(), "pair": Pair(), "twice": Twice(), "conv": conv, "complex": Wide()}
    server = serve([models], listen=None)
    with grpc.insecure_channel(server.address) as opened:
        yield opened
    server.stop()


def test_stock_tritonclient_reads_layers_in_a_process_that_holds_the_server(tmp_path):
    command = [python_with("tritonclient"), Path(__file__).with_name("triton_user.py"), tmp_path / "log"]
    subprocess.run(command, check=True)
    logged = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    calls = {(each["method"], each.get("model", ""), each["status"]) for each in logged}
    assert {("ModelInfer", "lenet", "OK"), ("ModelInfer", "", "UNAUTHENTICATED"), ("ModelReady", "net", "OK")} <= calls
    assert not any(method in ("ServerLive", "ServerReady") for method, _, _ in calls)


@pytest.mark.parametrize(
    ("datatype", "field", "values"),
    [
        ("BOOL", "bool_contents", np.array([True, False])),
        ("INT8", "int_contents", np.array([-128, 127], np.int8)),
        ("INT64", "int64_contents", np.array([-(2**63), 2**63 - 1])),
        ("UINT8", "uint_contents", np.array([0, 255], np.uint8)),
        ("UINT64", "uint64_contents", np.array([1, 2**64 - 1], np.uint64)),
        ("FP32", "fp32_contents", np.array([0.1, np.inf], np.float32)),
        ("FP64", "fp64_contents", np.array([0.1, -0.0])),
        ("FP16", None, np.array([0.1, 2], np.float16)),
        ("BF16", None, np.array([0x3F80, 0x4049], np.uint16)),
    ],
)
def test_raw_and_typed_contents_come_back_bit_for_bit(channel, datatype, field, values):
    tensor = {"name": "x", "datatype": datatype, "shape": [1, 2]}
    forms = [{"inputs": [tensor], "raw_input_contents": [values.tobytes()]}]
    forms += [{"inputs": [tensor | {"contents": {field: values.tolist()}}]}] if field else []
    for form in forms:
        reply = call(channel, "ModelInfer", model_name="same", id="7", **form)
        assert [(each.name, each.datatype, each.shape) for each in reply.outputs] == [("@output", datatype, [1, 2])]
        assert (reply.id, reply.raw_output_contents) == ("7", [values.tobytes()])


@pytest.mark.parametrize("names", [("b", "a"), ("INPUT__1", "INPUT__0")])
def test_several_inputs_go_by_keyword_or_position(channel, names):
    reply = call(channel, "ModelInfer", model_name="pair", inputs=[floats(names[0], 1), floats(names[1], 5)])
    assert arrays(reply)["@output"].tolist() == [4]


def test_outputs_keep_the_names_and_the_order_of_the_request(channel):
    outputs = [{"name": "act#1"}, {"name": "act#0"}]
    got = arrays(call(channel, "ModelInfer", model_name="twice", inputs=[floats("x", 1)], outputs=outputs))
    assert list(got) == ["act#1", "act#0"]
    assert np.allclose([got["act#0"][0], got["act#1"][0]], [np.tanh(1), np.tanh(np.tanh(1))])


def test_parameters_reduce_and_stop_the_pass(channel):
    x = np.random.default_rng(0).random((2, 3, 5, 5), np.float32)
    request = {"model_name": "conv", "outputs": [{"name": "conv"}], "raw_input_contents": [x.tobytes()]}
    request["inputs"] = [{"name": "x", "datatype": "FP32", "shape": x.shape}]
    parameters = {"pool": {"string_param": "max"}, "stop_after": {"string_param": "conv"}}
    whole, pooled = (arrays(call(channel, "ModelInfer", **request, parameters=each)) for each in ({}, parameters))
    assert np.array_equal(pooled["conv"], whole["conv"].max((2, 3)))


def test_metadata_lists_the_layers(channel):
    reply = call(channel, "ModelMetadata", name="conv")
    assert [(each.name, each.datatype, each.shape) for each in reply.inputs] == [("input", "FP32", [-1, 3, -1, -1])]
    assert [each.name for each in reply.outputs] == ["@output", "conv", "relu"]
    assert all(each.shape == [-1, 4, -1, -1] for each in reply.outputs)
    unguessable = call(channel, "ModelMetadata", name="twice")
    assert [each.name for each in unguessable.outputs] == ["@output", "act"]


X = floats("x", 1)
STRING = {"name": "text", "datatype": "BYTES", "shape": [1]}


@pytest.mark.parametrize(
    ("fields", "code", "words"),
    [
        ({"model_name": "sane"}, "NOT_FOUND", "nearest: same"),
        ({"model_version": "2"}, "NOT_FOUND", "no version"),
        ({"model_name": "twice", "outputs": [{"name": "atc"}]}, "NOT_FOUND", "nearest: act"),
        ({"model_name": "complex"}, "INVALID_ARGUMENT", "complex64"),
        ({"inputs": []}, "INVALID_ARGUMENT", "no input"),
        ({"inputs": [X, X]}, "INVALID_ARGUMENT", "one name"),
        ({"inputs": [X, floats("x__1", 1)]}, "INVALID_ARGUMENT", "positions"),
        ({"inputs": [X | {"shape": [2]}]}, "INVALID_ARGUMENT", "cannot be 4 bytes"),
        ({"inputs": [X | {"shape": [-1]}]}, "INVALID_ARGUMENT", "real sizes"),
        ({"inputs": [X | {"datatype": "FLOAT"}]}, "INVALID_ARGUMENT", "FP32"),
        ({"inputs": [X | {"datatype": "FP64"}]}, "INVALID_ARGUMENT", "fp64_contents"),
        ({"inputs": [X | {"datatype": "INT8", "contents": {"int_contents": [128]}}]}, "INVALID_ARGUMENT", "no INT8"),
        ({"raw_input_contents": [b"1234"]}, "INVALID_ARGUMENT", "both"),
        ({"raw_input_contents": [b"", b""]}, "INVALID_ARGUMENT", "one for each"),
        ({"inputs": [STRING], "raw_input_contents": [b"\5\0\0\0abc"]}, "INVALID_ARGUMENT", "inside an element"),
        ({"inputs": [STRING], "raw_input_contents": [b"\1\0\0\0\xff"]}, "INVALID_ARGUMENT", "UTF-8"),
        ({"inputs": [STRING], "raw_input_contents": [b"\1\0\0\0a"]}, "INVALID_ARGUMENT", "no recipe for prompts"),
        ({"parameters": {"pol": {"string_param": "mean"}}}, "INVALID_ARGUMENT", "use pool"),
        ({"parameters": {"size": {"string_param": "big"}}}, "INVALID_ARGUMENT", "size="),
        ({"outputs": [{"name": "@output", "parameters": {"classification": {}}}]}, "INVALID_ARGUMENT", "not offered"),
    ],
)
def test_a_bad_request_is_told_why(channel, fields, code, words):
    with pytest.raises(grpc.RpcError) as refusal:
        call(channel, "ModelInfer", **{"model_name": "same", "inputs": [X]} | fields)
    assert refusal.value.code().name == code
    assert words in refusal.value.details()


def test_a_reply_that_protobuf_cannot_hold_is_refused(channel, monkeypatch):
    monkeypatch.setattr(infer, "REPLY_BYTES", 1 << 20)
    request = {"model_name": "twice", "inputs": [floats("x", *[0] * 150_000)]}
    assert call(channel, "ModelInfer", **request).outputs
    with pytest.raises(grpc.RpcError, match=r"(?s)RESOURCE_EXHAUSTED.*act#1.*2 GiB"):
        call(channel, "ModelInfer", **request, outputs=[{"name": "act"}])


def test_a_drain_finishes_the_call_in_flight_and_is_live_but_not_ready():
    model, replies = Held(), []
    server = serve([{"held": model}], listen=None)
    with ExitStack() as stack:
        channel = stack.enter_context(grpc.insecure_channel(server.address))

        def in_background(work):
            thread = threading.Thread(target=work)
            thread.start()
            stack.callback(thread.join)

        in_background(lambda: replies.append(call(channel, "ModelInfer", model_name="held", inputs=[X])))
        model.entered.wait(30)
        in_background(lambda: server.stop(30))
        stack.callback(model.released.set)
        while call(channel, "ServerReady").ready:
            pass
        assert call(channel, "ServerLive").live
        with pytest.raises(grpc.RpcError, match="stopping"):
            call(channel, "ServerMetadata")
    assert arrays(replies[0])["@output"].tolist() == [1]
