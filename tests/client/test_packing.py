"""Packing for slow links, through a real server and a relay that holds its bytes back."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import layerscope as ls
from layerscope._seam import serve as start_server
from layerscope.v1.part_pb2 import Packed
from layerscope.wire.frames import result_frames
from layerscope.wire.packing import Packer, Unpacker
from layerscope_server.delivery import link
from tests.oracle import assert_same, hooked
from tests.relay import Relay
from tests.toys import Apply

TOKEN = "a-token-for-the-relay-test"


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("LAYERSCOPE_TOKEN", TOKEN)
    kinds = [torch.float32, torch.bfloat16, torch.float64, torch.int8, torch.float32] * 3
    blocks = [
        nn.Sequential(Apply(lambda x, kind=kind: (x * 1.1 - 0.5).to(kind)), nn.Identity(), nn.ReLU()) for kind in kinds
    ]
    model = nn.Sequential(*blocks)
    server = start_server({"net": model}, listen="127.0.0.1:0")
    yield server.address, model
    server.stop()


def test_a_slow_link_carries_fewer_bytes_and_the_same_bits(server):
    address, model = server
    x = torch.randn(300_001) * 9
    x[:3] = torch.tensor([-0.0, torch.nan, -torch.inf])
    expected = hooked(model, x)
    with Relay(address, 40e6) as slow, ls.connect(slow.address, shared_memory=False) as scope:
        assert_same(scope.model("net").activations(x), expected)
    assert sum(slow.sizes) < 0.7 * sum(value.nbytes for value in expected.values())


@pytest.mark.parametrize(("seconds", "packs"), [([4e-4] * 20 + [0.03] + [4e-4] * 20, False), ([8e-3] * 41, True)])
def test_one_pause_of_a_fast_reader_is_no_slow_link(monkeypatch, seconds, packs):
    clock = SimpleNamespace(now=0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(link, "time", clock)
    sent = list(result_frames(b"", memoryview(bytes(41 << 20))))
    received = []
    for message, wait in zip(link.adapt_to_link(sent), seconds, strict=True):
        received.append(message)
        clock.now += wait
    assert (received != sent) == packs


@given(
    st.lists(st.tuples(st.sampled_from([1, 2, 4, 8]), st.integers(0, 3), st.floats(0, 1), st.booleans()), max_size=25)
)
def test_any_sequence_of_words_round_trips(steps):
    packer, unpacker = Packer(), Unpacker()
    for width, seed, zeros, rectify in steps:
        words = np.frombuffer(np.random.default_rng(seed).bytes(8 * 301), f"i{width}").copy()
        words[: int(round(zeros, 1) * len(words))] = 0
        data = (words.clip(0) if rectify else words).tobytes()
        assert unpacker.unpack(packer.pack(memoryview(data), width)) == data


@pytest.mark.parametrize(
    "change", [{"size": 2**31}, {"size": 12}, {"width": 3}, {"repeats": 1}, {"present": b"no"}, {"planes": [b"x"]}]
)
def test_malformed_packing_is_refused(change):
    packed = Packer().pack(memoryview(bytes(range(1, 17))), 4)
    packed.MergeFrom(Packed(**change))
    with pytest.raises(ValueError, match=r"."):
        Unpacker().unpack(packed)
