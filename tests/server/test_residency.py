import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
import torch
from torch import nn

import layerscope as ls
from layerscope._seam import serve as start_server

FACTORY = """
import pathlib, time
from torch import nn

def net(log, pause=0):
    with pathlib.Path(log).open("a") as file:
        file.write("x")
    time.sleep(pause)
    return nn.Sequential(nn.Linear(256, 256, bias=False), *[nn.Identity() for _ in range(400)])
"""
SIZE = 256 * 256 * 4
ONE, MANY = np.ones((1, 256), np.float32), np.ones((1024, 256), np.float32)


@pytest.fixture
def start(tmp_path):
    """Serves models of SIZE bytes. `start.loads(name)` says how often one has been built."""
    (tmp_path / "factory.py").write_text(FACTORY)
    with ExitStack() as stack:

        def start(names, *, lazy=False, limits=None, pause=0, others=None, **settings):
            spec = f"{tmp_path / 'factory.py'}:net"
            models = {name: {"spec": spec, "args": {"log": str(tmp_path / name), "pause": pause}} for name in names}
            server = start_server(models | (others or {}), listen="127.0.0.1:0", lazy=lazy, limits=limits, **settings)
            stack.callback(server.stop)
            return stack.enter_context(ls.connect(server.address))

        start.loads = lambda name: len((tmp_path / name).read_text())
        yield start


def states(scope):
    return " ".join(each.state for each in scope.models())


def test_a_model_loads_on_first_use_once_however_many_ask(start):
    scope = start("a", lazy=True, pause=0.3)
    assert states(scope) == "unloaded"
    net = scope.model("a")
    with ThreadPoolExecutor(8) as pool:
        outputs = list(pool.map(lambda _: net.activations(ONE, "0")["0"].tobytes(), range(8)))
    assert (start.loads("a"), len(set(outputs))) == (1, 1)
    assert [(each.state, each.bytes) for each in scope.models()] == [("ready", SIZE)]


def test_the_least_recently_used_idle_model_leaves(start):
    scope = start("abc", lazy=True, limits=ls.Limits(model_bytes=2 * SIZE))
    for name in "aba":
        scope.model(name).activations(ONE, "0")
    scope.model("c").load()
    assert states(scope) == "ready unloaded ready"
    with scope.model("a").inspect(MANY, ls.tensors()) as in_use:
        next(in_use)
        scope.model("c").activations(ONE, "0")
        scope.model("b").load()
        assert states(scope) == "ready ready unloaded"


def test_a_model_larger_than_the_budget_is_refused(start):
    scope = start("a", lazy=True, limits=ls.Limits(model_bytes=SIZE - 1))
    with pytest.raises(ls.LimitExceeded, match="--max-model-bytes"):
        scope.model("a").load()
    assert states(scope) == "failed"


def test_reload_picks_up_new_weights_and_calls_in_flight_keep_the_old(start, tmp_path):
    path = tmp_path / "weights.pth"
    torch.save({"0.weight": torch.eye(256)}, path)
    net = start("a", weights=path).model("a")
    with net.inspect(MANY, ls.tensors()) as old:
        next(old)
        torch.save({"0.weight": 2 * torch.eye(256)}, path)
        assert net.reload().state == "ready"
        assert net.activations(ONE, "0")["0"].max() == 2
        assert [result.value.max() for result in old] == [1] * 400
    path.write_bytes(b"damaged")
    with pytest.raises(ls.InvalidInput, match=r"weights\.pth"):
        net.reload()
    assert net.activations(ONE, "0")["0"].max() == 2
    assert net.unload().state == "unloaded"


def test_one_model_that_fails_does_not_stop_the_others(start):
    scope = start("a", others={"broken": "torchvision:resnet49"})
    assert states(scope) == "ready failed"
    assert "resnet49" in scope.models()[1].error
    with pytest.raises(ls.Error, match="resnet49"):
        scope.model("broken").predict(ONE)
    with pytest.raises(ls.Error, match="resnet49"):
        start("", others={"broken": "torchvision:resnet49"})


def test_an_unloaded_model_leaves_memory(start, tmp_path):
    import gc

    def alive():
        return sum(type(each) is nn.Linear and each.in_features == 256 for each in gc.get_objects())

    gc.collect()
    before, net = alive(), start("a").model("a")
    net.grids(ONE, "0")
    assert alive() == before + 1
    net.unload()
    assert alive() == before


def test_a_live_module_cannot_be_unloaded(serve):
    with pytest.raises(ls.InvalidInput, match="live module"):
        serve(nn.Identity()).unload()


class Slow(nn.Module):
    """Its layers take longer for a larger batch, and it runs until told to end."""

    def __init__(self):
        super().__init__()
        self.step, self.started, self.end = nn.Identity(), threading.Semaphore(0), threading.Event()

    def forward(self, x):
        self.started.release()
        while len(x) > 1 and not self.end.is_set():
            time.sleep(0.005)
            self.step(x)
        return self.step(x)


def test_a_long_pass_gives_way_to_a_short_one(serve):
    model = Slow()
    net = serve(model)
    with net.inspect(MANY, ls.stats("@output")) as long:
        assert model.started.acquire(timeout=20)
        assert net.activations(ONE, "@output", timeout=20)["@output"].shape == (1, 256)
        model.end.set()
        assert long.collect()["@output"].count == MANY.size


def test_passes_are_admitted_by_memory():
    model = Slow()
    with ls.embedded({"net": model}, limits=ls.Limits(pass_bytes=6 * MANY.nbytes, waiting=1)) as scope:
        net = scope.model("net")
        net.activations(ONE)
        with net.inspect(MANY, ls.stats("@output")) as first:
            assert model.started.acquire() and model.started.acquire(timeout=20)
            with net.inspect(MANY, ls.stats("@output")) as second:
                assert not model.started.acquire(timeout=0.5)
                assert net.activations(ONE, timeout=20)
                with pytest.raises(ls.LimitExceeded, match="--max-waiting"):
                    net.stats(MANY, timeout=20)
                model.end.set()
                assert first.collect() and second.collect()
        with pytest.raises(ls.LimitExceeded, match="--max-pass-bytes"):
            net.stats(np.tile(MANY, (7, 1)))
