import threading
import time
from itertools import islice

import numpy as np
import pytest
import torch
from torch import nn

import layerscope as ls
from layerscope_server.sources import forward
from tests.oracle import assert_same, assert_stats, hooked
from tests.toys import Apply, chain, pictures, small_cnn

MIB = 2**20


@pytest.fixture(autouse=True, params=["shared memory", "gRPC alone"])
def _either_way(request, monkeypatch):
    monkeypatch.setenv("LAYERSCOPE_SHARED_MEMORY", str(int(request.param == "shared memory")))


def settled(read):
    """The value of `read()` once it has stopped changing."""
    value = None
    while value != (value := read()):
        time.sleep(0.3)
    return value


def test_results_leave_while_later_layers_still_run(serve):
    received = threading.Event()
    net = serve(chain(first=nn.Tanh(), gate=Apply(lambda x: x + received.wait(20))))
    with net.inspect(torch.zeros(1), ls.tensors()) as results:
        assert next(results).name == "first"
        received.set()
        assert next(results).value == 1


@pytest.mark.parametrize("crowded", [True, False])
def test_large_results_leave_during_the_pass_whether_or_not_it_fills_every_core(serve, monkeypatch, crowded):
    monkeypatch.setattr(forward, "takes_every_core", lambda _: crowded)
    received = threading.Event()
    model = nn.Sequential(*[nn.Tanh() for _ in range(30)], Apply(lambda x: x * received.wait(20)))
    x = torch.randn(MIB // 2 + 3)
    with serve(model).inspect(x, ls.tensors()) as results:
        got = {each.name: each.value for each in islice(results, 30)}
        received.set()
        got |= results.collect()
    assert_same(got, hooked(model, x))


def test_several_probes_share_one_pass(serve):
    passes = []
    model, x = chain(count=Apply(lambda x: passes.append(1) or x), net=small_cnn().eval()), pictures()
    probes = ls.tensors("net.fc"), ls.grids("net.stem"), ls.stats("net.stem"), ls.tensors("net.stem", channels=[1])
    with serve(model).inspect(x, *probes) as stream:
        results = list(stream)
    assert len(passes) == 1
    assert [(r.name, r.probe, r.layout) for r in results] == [
        *[("net.stem", i, "NCHW") for i in (1, 2, 3)],
        ("net.fc", 0, "NC"),
    ]
    expected = hooked(model, x)
    assert isinstance(results[0].value, ls.Grid)
    assert_stats(results[1].value, expected["net.stem"])
    np.testing.assert_array_equal(results[2].value, expected["net.stem"][:, [1]])


@pytest.fixture
def flood():
    """A model whose 2,000 layers give 1 MiB each, and the list of those that have run."""
    ran = []
    return nn.Sequential(*[Apply(lambda x: ran.append(1) or x) for _ in range(2000)]), ran, torch.zeros(MIB // 4)


def test_a_stalled_reader_holds_a_bounded_queue_and_nobody_else(serve, flood):
    model, ran, x = flood
    net = serve(model)
    with net.inspect(x, ls.tensors()) as stalled:
        next(stalled)
        assert settled(lambda: len(ran)) < 200
        assert len(net.activations(torch.ones(2))) == 2000
        assert sum(1 for _ in stalled) == 1999


def test_leaving_the_block_stops_the_pass(serve, flood):
    model, ran, x = flood
    with serve(model).inspect(x, ls.tensors()) as results:
        next(results)
    assert settled(lambda: len(ran)) < 200


def test_a_stream_that_has_failed_is_never_taken_for_whole(serve):
    results = serve(chain(first=nn.Tanh(), broken=nn.Linear(3, 3))).inspect(torch.zeros(1), ls.tensors())
    with pytest.raises(ls.ModelError, match="broken"):
        list(results)
    with pytest.raises(ls.Unavailable, match="before its last message"):
        results.collect()


def test_a_timeout_stops_the_pass(serve):
    ran = []
    net = serve(nn.Sequential(*[Apply(lambda x: ran.append(time.sleep(0.05)) or x) for _ in range(200)]))
    with pytest.raises(ls.Timeout):
        net.activations(torch.ones(1), "199", timeout=0.3)
    assert settled(lambda: len(ran)) < 100


def test_inputs_and_outputs_above_the_message_limit(serve):
    model = Apply(lambda a, b, c, scale: (a * scale, b, c[0]))
    a, b, c = torch.randn(3 * MIB), torch.arange(5), torch.randn(MIB + 1).bfloat16()
    got = serve(model).activations({"a": a, "b": b, "c": [c, None], "scale": 2})
    assert_same(got, {f"@output{name}": value for name, value in hooked(model, a, b, [c], 2).items()})


def test_one_tensor_above_2_gib(serve):
    x = np.zeros(2**31 + 5, np.int8)
    x[::4099] = 7
    x[-1] = 1
    (got,) = serve(nn.Identity()).activations(x).values()
    assert got.shape == x.shape
    assert got[-1] == 1 and (got[::4099] == 7).all() and np.count_nonzero(got) == np.count_nonzero(x)


def test_a_stalled_reader_gives_back_the_memory_that_it_was_let_in_for(flood):
    model, ran, x = flood
    scope = ls.embedded({"flood": model, "other": nn.Identity()}, limits=ls.Limits(pass_bytes=64 * MIB))
    with scope, scope.model("flood").inspect(x, ls.tensors()) as stalled:
        next(stalled)
        settled(lambda: len(ran))
        assert scope.model("other").activations(torch.zeros(32_000), timeout=10)
