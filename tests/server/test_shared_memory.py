"""Results that reach a client on the same machine through memory."""

import gc
import mmap
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from hashlib import sha256
from itertools import islice
from pathlib import Path
from unittest import mock

import grpc
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import layerscope as ls
from layerscope._assembler import Assembler
from layerscope._seam import serve as start_server
from layerscope.v1 import service_pb2, service_pb2_grpc
from layerscope.v1.part_pb2 import Part, SharedMemory
from layerscope.wire.frames import part_frame
from layerscope_server.delivery import ring, shared_memory
from tests.access.calling import local_token, until
from tests.oracle import assert_same, hooked
from tests.relay import Relay
from tests.toys import Apply

MIB = 2**20
X = torch.arange(MIB // 4 + 3.0)


def counting(layers):
    """Each output differs, and is overwritten at once. Its pause lets a busy client accept the offer."""
    pause = Apply(lambda x: time.sleep(0.15) or x + 0)
    return nn.Sequential(nn.Identity(), pause, *[Apply(lambda x: x.add_(1)) for _ in range(layers)])


def open_rings():
    """The `stat` of each of this process's descriptors of shared memory."""
    for path in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            if "memfd:layerscope" in str(path.readlink()):
                yield path.stat()


def rings():
    """This process's descriptors and mappings of shared memory."""
    gc.collect()
    return len(list(open_rings())) + Path("/proc/self/maps").read_text().count("memfd:layerscope")


@pytest.fixture
def server():
    server = start_server({"net": counting(20)}, listen="127.0.0.1:0")
    yield server.address
    server.stop()


class Passing(grpc.UnaryStreamClientInterceptor):
    def intercept_unary_stream(self, continuation, details, request):
        return continuation(details, request)


def share_of_bytes_on_the_wire(address, **access):
    expected = hooked(counting(20), X)
    with Relay(address) as relay, ls.connect(relay.address, token=local_token(address), **access) as scope:
        got = scope.model("net").activations(X)
    assert_same(got, expected)
    assert all(value.flags.writeable for value in got.values())
    return sum(relay.sizes) / sum(value.nbytes for value in expected.values())


@pytest.mark.parametrize(
    ("access", "variable", "shares"),
    [
        ({}, "", True),
        ({"shared_memory": False}, "1", False),
        ({}, "0", False),
        ({"interceptors": [Passing()]}, "", False),
        ({"interceptors": [Passing()], "shared_memory": True}, "0", True),
    ],
)
def test_large_results_bypass_the_socket_unless_told_not_to(server, monkeypatch, access, variable, shares):
    monkeypatch.setenv("LAYERSCOPE_SHARED_MEMORY", variable)
    assert (share_of_bytes_on_the_wire(server, **access) < 0.1) == shares


def test_a_bad_variable_is_refused(monkeypatch):
    monkeypatch.setenv("LAYERSCOPE_SHARED_MEMORY", "no")
    with pytest.raises(ls.InvalidInput, match=r"LAYERSCOPE_SHARED_MEMORY.*0 or 1"):
        ls.connect("127.0.0.1:1")


def test_another_users_client_is_offered_nothing(server, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 54321)
    before = rings()
    assert share_of_bytes_on_the_wire(server) > 0.1
    assert rings() == before


def test_a_server_whose_memory_is_out_of_reach_sends_data(server, monkeypatch):
    monkeypatch.setattr(ring, "SharedMemory", lambda process, id: SharedMemory(process=2**30, id=id))
    assert share_of_bytes_on_the_wire(server) > 0.1


def test_a_server_with_no_memory_to_share_sends_data(server, monkeypatch):
    monkeypatch.setattr(os, "posix_fallocate", mock.Mock(side_effect=OSError))
    assert share_of_bytes_on_the_wire(server) > 0.1


def test_an_offer_that_names_another_file_leaves_it_alone(tmp_path):
    (path := tmp_path / "other").write_bytes(bytes(4096))
    with path.open("r+b") as file:
        offer = SharedMemory(process=os.getpid(), descriptor=file.fileno(), id=1, ticket=7)
        assert not list(Assembler().feed(part_frame(Part(shared_memory=offer))))
    assert path.read_bytes() == bytes(4096)


@settings(max_examples=8)
@given(st.lists(st.integers(0, 3 * MIB), min_size=10, max_size=30), st.sampled_from([0, 0.001, 0.01]))
def test_any_sizes_arrive_whole_through_a_small_ring_at_any_pace(sizes, pause):
    noise = torch.randint(256, (3 * MIB + 30,), dtype=torch.uint8)
    model = counting(0) + nn.Sequential(
        *[Apply(lambda _, at=at, n=n: noise[at : at + n]) for at, n in enumerate(sizes)]
    )
    with mock.patch.object(ring, "_BYTES", 4 * MIB), ls.embedded({"net": model}) as scope:
        with scope.model("net").inspect(X, ls.tensors()) as results:
            got = {each.name: time.sleep(pause) or each.value for each in results}
        assert_same(got, hooked(model, X))


def test_a_late_reader_gets_its_own_values_after_other_calls(serve):
    model = counting(10)
    net = serve(model)
    with net.inspect(X, ls.tensors()) as late:
        first = next(late)
        for other in (1, 2):
            assert_same(net.activations(-X * other), hooked(model, -X * other))
        assert_same({first.name: first.value, **late.collect()}, hooked(model, X))


def test_more_clients_than_rings(serve):
    net = serve(nn.Sequential(*[Apply(lambda x: x + 1) for _ in range(50)]))

    def call(index):
        assert_same(net.activations(X * index), {str(at): (X * index + at + 1).numpy() for at in range(50)})

    with ThreadPoolExecutor(12) as pool:
        assert len(list(pool.map(call, range(24)))) == 24


def test_an_evaluation_shares_its_batches(server):
    data = torch.randn(6, MIB // 4)
    with Relay(server) as relay, ls.connect(relay.address, token=local_token(server)) as scope:
        with scope.model("net").stream(data, ls.tensors(), batch_size=2) as batches:
            got = [batch.results for batch in batches]
        for results, x in zip(got, data.split(2), strict=True):
            assert_same(results, hooked(counting(20), x))
    assert sum(relay.sizes) < 0.5 * 22 * data.nbytes


def test_kept_streams_and_a_stopped_server_hold_no_memory():
    before, kept = rings(), []
    with ls.embedded({"net": counting(10)}) as scope:
        for taken in (1, 5, 12, 99):
            with scope.model("net").inspect(X, ls.tensors()) as results:
                kept += [results, *zip(range(taken), results, strict=False)]
                assert rings() > before
    assert rings() == before


def test_streams_that_wait_to_be_read_hold_only_their_own_bytes(serve, monkeypatch):
    monkeypatch.setattr(shared_memory, "_RINGS", 1)
    net, x = serve(counting(2)), X[:20_000]
    waiting = []
    for index in range(6):
        net.activations(X.repeat(4))  # It takes the pages of a ring, which the next call is lent.
        results = net.inspect(x + index, ls.tensors())
        waiting.append((results, [next(results), next(results)]))
        time.sleep(0.05)
    sizes = {each.st_ino: each.st_blocks * 512 for each in open_rings()}
    assert len(sizes) > 4
    assert sorted(sizes.values())[-2] < MIB
    for index, (results, first) in enumerate(waiting):
        assert_same({each.name: each.value for each in [*first, *results]}, hooked(counting(2), x + index))


def test_a_stream_that_is_left_early_hands_its_ring_on(serve):
    model = counting(10)
    net = serve(model)
    with mock.patch.object(os, "memfd_create", wraps=os.memfd_create) as made:
        for _ in range(3):
            with net.inspect(-X, ls.tensors()) as results:
                assert len(list(islice(results, 2))) == 2
            time.sleep(0.2)
        assert_same(net.activations(X), hooked(model, X))
    assert made.call_count == 1


def test_an_idle_server_gives_its_rings_back(serve, monkeypatch):
    before, net = rings(), serve(counting(2))
    net.activations(X)
    assert rings() > before
    monkeypatch.setattr(shared_memory, "_KEEP_SECONDS", 0)
    assert until(lambda: rings() == before)


def test_a_slow_and_steady_reader_is_not_taken_for_stalled(serve):
    net = serve(counting(60), limits=ls.Limits(stall_seconds=0.8))
    with net.inspect(X, ls.tensors()) as results:
        assert len([time.sleep(0.05) for _ in results]) == 62


def test_a_replayed_message_is_refused_and_not_misread(server):
    spy = mock.patch.object(Assembler, "feed", autospec=True, side_effect=Assembler.feed)
    with ls.connect(server) as scope, spy as feed:
        scope.model("net").activations(X)
    again = Assembler()
    with pytest.raises(ls.Error, match="read before"):
        [list(again.feed(call.args[1])) for call in feed.call_args_list]


def test_a_client_written_from_the_contract_reads_another_process(served):
    x = np.random.default_rng(0).random((400, 1, 32, 32), np.float32)
    tensor = {"type": {"dtype": "DTYPE_FLOAT32", "shape": x.shape}, "blob": {"data": x.tobytes()}}
    forward = {"model": "lenet", "input": {"tensor": tensor}}
    request = service_pb2.InspectRequest(forward=forward, probes=[{"tensors": {}}] * 8)
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    place = sha256(f"{boot} {Path('/proc/self/ns/pid').stat().st_ino} {os.geteuid()}".encode()).hexdigest()
    metadata = [("authorization", f"Bearer {local_token(served)}"), ("layerscope-memory", place)]
    payloads, shared = {}, 0
    with grpc.insecure_channel(served) as channel, ExitStack() as stack:
        for message in service_pb2_grpc.LayerscopeServiceStub(channel).Inspect(request, metadata=metadata):
            for part in message.parts:
                if part.HasField("shared_memory"):
                    offer = part.shared_memory
                    link = Path(f"/proc/{offer.process}/fd/{offer.descriptor}")
                    assert str(link.readlink()) == f"/memfd:layerscope-{offer.id:016x} (deleted)"
                    assert link.stat().st_mode & 0o777 == 0o600
                    memory = mmap.mmap(stack.enter_context(link.open("r+b")).fileno(), 0)
                    words = np.frombuffer(memory, np.uint64)
                    words[0] = offer.ticket
                elif part.HasField("result"):
                    payload = payloads[part.result.name, part.result.probe] = bytearray()
                elif part.HasField("shared"):
                    payload += memory[part.shared.offset : part.shared.offset + part.shared.size]
                    assert words[part.shared.offset // 8 - 1] == part.shared.serial
                    words[part.shared.offset // 8 - 1] = 0
                    shared += 1
                elif part.HasField("data"):
                    payload += part.data
    with ls.connect(served, shared_memory=False) as scope:
        expected = scope.model("lenet").activations(x)
    assert shared
    assert payloads == {(name, probe): value.tobytes() for name, value in expected.items() for probe in range(8)}
