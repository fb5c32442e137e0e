"""Two replicas behind nginx."""

import re
import subprocess
from contextlib import ExitStack
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest

import layerscope as ls
from tests.evaluation import kills
from tests.systems.balancer import CONFIG, balanced
from tests.systems.tools import ROOT, program

TOKEN = "a-token-that-both-replicas-take"


def busy(metrics):
    with build_opener(ProxyHandler({})).open(f"http://{metrics}/metrics") as page:
        return float(re.search(rb"^layerscope_calls_in_progress (\S+)", page.read(), re.M)[1]) > 0


@pytest.fixture
def replicas(monkeypatch):
    """The address of the balancer, and each replica by the address of its metrics."""
    nginx, processes = program("nginx"), {}
    monkeypatch.setenv("LAYERSCOPE_TOKEN", TOKEN)
    with ExitStack() as stack:
        for metrics in (kills.free_address(), kills.free_address()):
            arguments = "-m", "layerscope", "serve", "lenet", "--listen", "127.0.0.1:0", "--device", "cpu"
            arguments += "--metrics", metrics, "--log", ""
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            processes[metrics] = stack.enter_context(kills.process(*arguments, **pipes))
        addresses = [
            next(each for line in process.stdout for each in re.findall(r"127\.0\.0\.1:\d+", line) if each != metrics)
            for metrics, process in processes.items()
        ]
        yield stack.enter_context(balanced(nginx, *addresses)), processes


def test_an_evaluation_goes_on_when_its_replica_is_killed(replicas, tmp_path):
    address, processes = replicas
    rng = np.random.default_rng(0)
    batches = [(rng.standard_normal((32, 1, 32, 32), np.float32), rng.integers(0, 10, 32)) for _ in range(40)]

    def killing():
        yield from batches[:20]
        (serving,) = filter(busy, processes)
        processes[serving].kill()
        yield from batches[20:]

    with ls.connect(address) as scope:
        net, probes = scope.model("lenet"), (ls.tensors("type=Conv2d"), ls.stats("type=Conv2d"))
        net.evaluate(killing(), *probes, out=tmp_path / "broken", timeout=60)
        assert sorted(process.poll() is None for process in processes.values()) == [False, True]
        net.evaluate(iter(batches), *probes, out=tmp_path / "whole", timeout=60)
        with pytest.raises(ls.NotFound, match="nearest"):
            net.activations(batches[0][0], "feature.0")
    assert len(ls.open_run(tmp_path / "broken").ids) == 40 * 32
    assert kills.contents(tmp_path / "broken") == kills.contents(tmp_path / "whole")


def test_the_docs_show_the_configuration_that_is_tested():
    assert CONFIG.read_text() in (ROOT / "docs/scaling.md").read_text()
