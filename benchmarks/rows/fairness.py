"""How long a small call takes while another client evaluates a data set on the same server."""

import itertools
import multiprocessing
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

import layerscope as ls
from benchmarks import processes
from benchmarks.timing import note

_SECONDS = 8
_PAUSE_SECONDS = 0.02
_BATCH = 16


def _evaluate(address: str, done) -> None:
    batch = np.random.default_rng(0).random((_BATCH, 3, 224, 224), np.float32)
    with (
        ls.connect(address) as scope,
        scope.model("resnet").stream(itertools.repeat(batch), ls.tensors("layer4", pool="mean")) as batches,
    ):
        for _ in batches:
            done.value += _BATCH


@contextmanager
def _evaluation(address: str) -> Iterator:
    """In a process of its own, so that it shares no interpreter lock with the small calls. Yields its sample count."""
    spawn = multiprocessing.get_context("spawn")
    done = spawn.Value("q", 0)
    process = spawn.Process(target=_evaluate, args=(address, done))
    process.start()
    try:
        while not done.value:
            if not process.is_alive():
                raise RuntimeError("the evaluation ended early")
            time.sleep(0.05)
        yield done
    finally:
        process.kill()
        process.join()


def _latency(what: str, net: ls.Model, x: np.ndarray, expected: np.ndarray) -> None:
    seconds, end = [], time.perf_counter() + _SECONDS
    while (start := time.perf_counter()) < end:
        output = net.activations(x, "@output")["@output"]
        seconds.append(time.perf_counter() - start)
        np.testing.assert_allclose(output, expected, rtol=1e-4, atol=1e-5)
        time.sleep(_PAUSE_SECONDS)
    median, slow = np.percentile(seconds, [50, 95]) * 1e3
    note(what, f"{median:.1f} ms median, {slow:.1f} ms at 95%, {len(seconds)} calls")


def run() -> None:
    arguments = "lenet", "resnet=torchvision:resnet18", "--weights", "none"
    with processes.layerscope(*arguments) as server, ls.connect(server.address) as scope:
        calls = {}
        for title, name, shape in [("LeNet", "lenet", (1, 1, 32, 32)), ("ResNet-18", "resnet", (1, 3, 224, 224))]:
            net, x = scope.model(name), np.random.default_rng(1).random(shape, np.float32)
            calls[title] = net, x, net.activations(x, "@output")["@output"]
        print(f"\nOne image, beside an evaluation of ResNet-18 in batches of {_BATCH}")
        for title, call in calls.items():
            _latency(f"{title}, idle server", *call)
        with _evaluation(server.address) as done:

            def rate(work, *arguments) -> str:
                before, start = done.value, time.perf_counter()
                work(*arguments)
                return f"{(done.value - before) / (time.perf_counter() - start):.0f} images/s"

            note("the evaluation alone", rate(time.sleep, _SECONDS))
            for title, call in calls.items():
                note("  the evaluation meanwhile", rate(_latency, f"{title}, beside the evaluation", *call))
