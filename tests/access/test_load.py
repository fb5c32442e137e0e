"""Clients that are slow, silent, frozen or gone."""

import json
import signal
import sys
import threading
import time
import weakref
from contextlib import ExitStack

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import layerscope as ls
from layerscope import grpc_settings
from layerscope.v1 import evaluate_pb2, service_pb2_grpc
from layerscope_server.rpc.health import PLACES
from tests.access.calling import (
    SERVICE,
    bearer,
    flood,
    forward_request,
    half_an_upload,
    health,
    running,
    silence,
    until,
)
from tests.toys import Apply, chain

ONE = np.ones((1, 1), np.float32)


def in_progress(server):
    return len(server._calls)


def slow(seconds):
    return chain(nap=Apply(lambda x: (time.sleep(seconds), x + 1)[1]))


def test_past_the_limit_of_streams_only_health_gets_in(start):
    server = start(token="t", limits={"streams": 2})
    with grpc.insecure_channel(server.address) as channel, silence() as requests, ls.connect(server.address) as scope:
        upload = channel.stream_stream(SERVICE + "Upload")
        held = [upload(requests(), metadata=bearer("t")) for _ in range(2)]
        until(lambda: in_progress(server) == 2)
        with pytest.raises(ls.LimitExceeded, match="--max-streams"):
            scope.models()
        assert upload(requests(), metadata=bearer("t"), timeout=10).code() is grpc.StatusCode.RESOURCE_EXHAUSTED
        assert health(server.address) == "SERVING"
        held[0].cancel()
        until(lambda: in_progress(server) == 1)
        assert [scope.models() for _ in range(20)] == [[]] * 20


def test_callers_without_a_token_cannot_use_up_the_threads(start):
    server = start(limits={"streams": 1})
    with grpc.insecure_channel(server.address) as channel, silence() as requests, ls.connect(server.address) as scope:
        paths = ["/grpc.health.v1.Health/Check", "/grpc.health.v1.Health/Watch", SERVICE + "ListModels"]
        idle = [channel.stream_stream(path)(requests()) for path in paths * 2 * PLACES]
        idle += [channel.unary_stream(paths[1])(b"") for _ in range(3 * PLACES)]  # Watchers that never read.
        assert scope.models(timeout=10) == []
        until(lambda: sum(call.is_active() for call in idle[: 6 * PLACES]) <= PLACES)
        assert health(server.address) == "SERVING"


def test_more_abandoned_streams_than_threads_leave_nothing_behind(start):
    made = weakref.WeakSet()

    def grow(x):
        made.add(y := x[:, :1].repeat(1, 250_000))
        return y

    server = start(
        {"net": chain(**{f"l{i}": Apply(grow) for i in range(400)})}, limits={"streams": 8, "queue_bytes": 1}
    )
    with ls.connect(server.address) as scope:
        net = scope.model("net")
        for count in range(100):
            results = net.inspect(ONE, ls.tensors())
            next(results)
            if count % 2:
                results.__exit__()
            del results
            until(lambda: in_progress(server) < 4)
        assert net.activations(ONE, "l0", stop_after="l0", timeout=10)["l0"].sum() == 250_000
        until(lambda: not in_progress(server) and not made)


def test_a_reader_that_stops_is_dropped_and_told_why(start, tmp_path):
    server = start({"net": flood()}, limits={"stall_seconds": 0.5, "queue_bytes": 1 << 20}, log=tmp_path / "log")
    with ls.connect(server.address) as scope, scope.model("net").inspect(ONE, ls.tensors()) as results:
        next(results)
        until(lambda: not in_progress(server))
        with pytest.raises(ls.Unavailable, match="--max-stall-seconds"):
            list(results)
    server.stop()
    assert "--max-stall-seconds" in json.loads((tmp_path / "log").read_text().splitlines()[-1])["error"]


@pytest.mark.parametrize(("method", "count"), [("ListModels", 0), ("Upload", 0), ("Upload", 2), ("Evaluate", 0)])
def test_a_sender_that_stops_is_dropped(start, method, count):
    server = start({"net": slow(0)}, token="t", limits={"stall_seconds": 0.3})
    messages = half_an_upload("net")[:count]
    with grpc.insecure_channel(server.address) as channel, silence() as requests:
        call = channel.stream_stream(SERVICE + method)(requests(*messages), metadata=bearer("t"), timeout=20)
        assert call.code() is grpc.StatusCode.CANCELLED
        until(lambda: not in_progress(server))


def test_a_silent_call_and_an_idle_connection_outlast_many_pings(start, monkeypatch, capfd):
    monkeypatch.setattr(grpc_settings, "PING_SECONDS", 1)  # The least that gRPC takes.
    server = start({"net": slow(5.5)}, limits={"stall_seconds": 0.5})
    with ls.connect(server.address) as idle, ls.connect(server.address) as scope:
        assert idle.models()
        assert scope.model("net").activations(ONE)["nap"] == 2
        assert idle.models()
    assert capfd.readouterr().err == ""


def test_an_evaluation_that_waits_for_its_answer_is_not_stalling(start):
    server = start({"net": slow(1)}, token="t", limits={"stall_seconds": 0.4})
    opening = evaluate_pb2.EvaluateRequest(evaluation={"model": "net"})
    batch = evaluate_pb2.EvaluateRequest(batch={"input": forward_request("net", ONE).forward.input})
    marks = []
    with grpc.insecure_channel(server.address) as channel, silence() as requests, pytest.raises(grpc.RpcError) as error:
        stub = service_pb2_grpc.LayerscopeServiceStub(channel)
        for reply in stub.Evaluate(requests(opening, batch), metadata=bearer("t"), timeout=20):
            marks += [part.batch.WhichOneof("kind") for part in reply.parts]
    assert (marks[-1], error.value.code()) == ("done", grpc.StatusCode.CANCELLED)


def test_a_frozen_client_is_dropped(start, monkeypatch):
    monkeypatch.setattr(grpc_settings, "PING_SECONDS", 1)
    monkeypatch.setattr(grpc_settings, "ANSWER_SECONDS", 1)
    server = start({"net": flood()}, limits={"queue_bytes": 1 << 20})
    script = f"""
import numpy as np, layerscope as ls
results = ls.connect({server.address!r}).model("net").inspect(np.ones((1, 1)), ls.tensors())
input(next(results).name + "\\n")
"""
    with running(sys.executable, "-c", script) as client:
        assert client.stdout.readline() == "l0\n"
        assert in_progress(server) == 1
        client.send_signal(signal.SIGSTOP)
        until(lambda: not in_progress(server))


def test_a_deadline_stops_the_pass(start):
    ran = []
    layers = {f"l{index}": Apply(lambda x: (ran.append(time.sleep(0.05)), x)[1]) for index in range(200)}
    server = start({"net": chain(**layers)})
    with ls.connect(server.address) as scope, pytest.raises(ls.Timeout):
        scope.model("net").activations(ONE, "l199", timeout=0.3)
    server.stop(20)
    assert len(ran) < 100


def test_a_drain_lets_calls_finish_and_takes_no_more(start):
    go = threading.Event()
    server = start({"net": chain(wait=Apply(lambda x: (go.wait(20), x + 1)[1]))})
    with ExitStack() as stack:
        stack.callback(go.set)
        scope = stack.enter_context(ls.connect(server.address))
        channel = stack.enter_context(grpc.insecure_channel(server.address))
        watching = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest(), timeout=20)
        assert next(watching).status == health_pb2.HealthCheckResponse.SERVING
        results = scope.model("net").inspect(ONE, ls.tensors())
        until(lambda: in_progress(server))
        (stopping := threading.Thread(target=server.stop, args=[60])).start()
        assert next(watching).status == health_pb2.HealthCheckResponse.NOT_SERVING
        assert health(server.address) == "NOT_SERVING"
        with pytest.raises(ls.Unavailable, match=r"^the server is stopping"):
            scope.models()
        go.set()
        assert results.collect()["wait"] == 2
        stopping.join(20)
        assert not stopping.is_alive()


def test_a_drain_ends_on_time(start):
    server = start({"net": flood()}, limits={"queue_bytes": 1 << 20})
    with ls.connect(server.address) as scope, scope.model("net").inspect(ONE, ls.tensors()) as results:
        next(results)
        server.stop(0.2)
        with pytest.raises(ls.Unavailable):
            list(results)
