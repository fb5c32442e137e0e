"""Each test here runs through `connect` and through `aconnect`."""

import asyncio
import inspect
import threading
import time
from contextlib import ExitStack

import grpc
import numpy as np
import pytest
import torch
from torch import nn

import layerscope as ls
from layerscope._seam import serve as start_server
from tests.oracle import assert_same, assert_stats, hooked, to_numpy
from tests.toys import Apply, chain, pictures


class Blocking:
    """Drives an object of the asyncio client from plain code, so that one test serves both clients."""

    def __init__(self, inner, loop):
        self._inner, self._loop = inner, loop

    def _settle(self, value):
        value = asyncio.run_coroutine_threadsafe(value, self._loop).result() if inspect.iscoroutine(value) else value
        return Blocking(value, self._loop) if type(value).__name__.startswith("Async") else value

    def __getattr__(self, name):
        found = getattr(self._inner, name)
        if not callable(found):
            return found
        return lambda *args, **options: self._settle(found(*(getattr(a, "_inner", a) for a in args), **options))

    def __enter__(self):
        return self._settle(self._inner.__aenter__())

    def __exit__(self, *error):
        self._settle(self._inner.__aexit__(*error))

    def __iter__(self):
        async def step():
            return await anext(self._inner, None)

        return iter(lambda: self._settle(step()), None)


@pytest.fixture(params=["connect", "aconnect"])
def connect(request):
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    with ExitStack() as stack:

        def connect(address, **options):
            scope = getattr(ls, request.param)(address, **options)
            return stack.enter_context(Blocking(scope, loop) if request.param == "aconnect" else scope)

        yield connect
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.fixture(scope="module")
def site():
    ran = []
    model = chain(conv=nn.Conv2d(3, 4, 3), act=nn.Tanh(), flat=nn.Flatten(), fc=nn.Linear(256, 5)).eval()
    slow = nn.Sequential(*[Apply(lambda x: ran.append(time.sleep(0.02)) or x) for _ in range(500)])
    server = start_server({"net": model, "slow": slow}, listen="127.0.0.1:0")
    yield server.address, model, ran
    server.stop()


@pytest.mark.parametrize("pair", [("Scope", "AsyncScope"), ("Model", "AsyncModel"), ("Weights", "AsyncWeights")])
def test_the_asyncio_client_has_every_call(pair):
    sync, twin = ({name for name in dir(getattr(ls, kind)) if name[0] != "_"} for kind in pair)
    assert sync <= twin


def test_the_calls(connect, site, tmp_path):
    address, model, _ = site
    scope, x = connect(address), pictures(4)
    net, expected = scope.model("net"), hooked(model, x)
    assert (net.name, [each.name for each in scope.models()]) == ("net", ["net", "slow"])
    assert [layer.name for layer in net.layers()] == [row.name for row in net.summary(x).rows] == list(expected)
    assert_same(net.activations(x), expected)
    assert_stats(net.stats(x)["act"], expected["act"])
    assert_stats(net.parameters()["fc.bias"], to_numpy(model.fc.bias))
    assert net.predict(x).top(1)[0].id == expected["fc"][0].argmax()
    assert len(net.grids(x)["conv"].tiles) == len(scope.render(expected["conv"], layout="NCHW").tiles) == 4
    assert {change.status for change in net.diff(net).values()} == {"unchanged"}
    with net.inspect(x, ls.tensors()) as results:
        assert_same({result.name: result.value for result in results}, expected)
        assert results.origin.source == "net"
    assert_same(net.inspect(x, ls.tensors()).collect(), expected)
    with net.stream(x, ls.tensors("fc"), batch_size=3) as batches:
        np.testing.assert_allclose(np.concatenate([each.results["fc"] for each in batches]), expected["fc"], atol=1e-6)
    assert_same(
        {"fc": np.asarray(net.evaluate(x, ls.tensors("fc"), out=tmp_path).tensor("fc"))}, {"fc": expected["fc"]}
    )


def test_watching(connect):
    model = nn.Sequential(nn.Linear(2, 2))
    with (
        ls.attach(model, listen="127.0.0.1:0") as handle,
        connect(handle.address).model("model").watch(ls.tensors("0")) as steps,
    ):
        outputs = [to_numpy(model(torch.randn(1, 2))) for _ in range(3)]
        handle.close()
        np.testing.assert_array_equal([step.results["0"] for step in steps], outputs)


def test_errors_and_deadlines(connect, site):
    scope = connect(site[0])
    with pytest.raises(ls.NotFound, match="nearest: net"):
        scope.model("nett")
    with pytest.raises(ls.Timeout):
        scope.model("slow").stats(np.ones(1), timeout=0.1)
    with pytest.raises(ls.InvalidInput, match="timeout"):
        scope.models(timeout="soon")
    with pytest.raises(ls.Unauthenticated):
        connect(site[0], token="not-the-token-of-this-server").models()


def test_a_connection_outlasts_its_server(connect):
    first = start_server({"net": nn.Identity()}, listen="127.0.0.1:0")
    net = connect(first.address).model("net")
    first.stop()
    with pytest.raises(ls.Unavailable):
        net.activations(np.ones(1))
    second = start_server({"net": nn.Tanh()}, listen=first.address)
    try:
        time.sleep(1.5)  # The longest pause between two attempts to reconnect, and a little more.
        assert net.activations(np.ones(1))["@output"] == np.tanh(1)
    finally:
        second.stop()


def test_channel_options_and_interceptors(connect, site):
    seen = []

    class Noting(grpc.UnaryUnaryClientInterceptor, grpc.UnaryStreamClientInterceptor):
        def intercept_unary_unary(self, proceed, details, request):
            seen.append(details.method.rpartition("/")[2])
            return proceed(details, request)

        intercept_unary_stream = intercept_unary_unary

    assert connect(site[0], interceptors=[Noting()]).model("net").stats(pictures())
    assert seen == ["ListModels", "Inspect"]
    with pytest.raises(ls.LimitExceeded, match="larger than max"):
        connect(site[0], options={"grpc.max_receive_message_length": 1000}).model("net").activations(pictures())


def test_tasks_share_a_connection_and_cancelling_one_stops_its_pass(site, tmp_path):
    address, model, ran = site
    inputs = [pictures() for _ in range(12)]
    expected = [hooked(model, x) for x in inputs]

    async def main():
        async with ls.aconnect(address) as scope:
            net, slow = await scope.model("net"), await scope.model("slow")
            for got, want in zip(await asyncio.gather(*map(net.activations, inputs)), expected, strict=True):
                assert_same(got, want)
            for call in (slow.stats(np.ones(1), "499"), slow.evaluate(np.ones((4, 2)), out=tmp_path)):
                ran.clear()
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(call, 0.3)
                await asyncio.sleep(0.5)
                stopped_at = len(ran)
                await asyncio.sleep(0.2)
                assert stopped_at == len(ran) < 400

    asyncio.run(main())
