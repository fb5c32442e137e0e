"""What a balancer costs, and what a second replica on the same machine gives."""

import os
import secrets
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import numpy as np

import layerscope as ls
from benchmarks import models, processes
from benchmarks.timing import race
from tests.systems.balancer import balanced

_STREAMS = 2


def _streams(net: ls.Model, x: np.ndarray) -> list[np.ndarray]:
    def stream(part: np.ndarray) -> np.ndarray:
        with net.stream(part, ls.tensors("@output"), batch_size=256) as batches:
            return np.concatenate([batch.results["@output"] for batch in batches])

    with ThreadPoolExecutor(_STREAMS) as pool:
        return list(pool.map(stream, np.split(x, _STREAMS)))


def run() -> None:
    if not (nginx := shutil.which("nginx", path=os.environ["PATH"] + os.pathsep + "/usr/sbin")):
        print("\nReplicas are not timed without nginx: run scripts/install_test_tools.sh")
        return
    x, token = np.random.default_rng(0).random((8192, 1, 32, 32), np.float32), secrets.token_urlsafe(32)
    # One thread stands for one device, so that a second replica brings more to compute with.
    env = {"LAYERSCOPE_TOKEN": token, "OMP_NUM_THREADS": "1"}
    command = "layerscope", "serve", "lenet", "--device", "cpu", "--listen", "127.0.0.1:0", "--log", os.devnull
    with ExitStack() as stack:
        first, second = (stack.enter_context(processes.started(*command, env=env)).address for _ in range(2))
        fronts = [stack.enter_context(balanced(nginx, first, other)) for other in (first, second)]
        direct, one, two = (
            stack.enter_context(ls.connect(address, token=token)).model("lenet") for address in (first, *fronts)
        )
        for size, repeat in ((1, 100), (1024, 1)):
            models.assert_equal(one.activations(x[:size]), direct.activations(x[:size]))
            nets = {"direct": direct, "through nginx": one}
            calls = {name: partial(net.activations, x[:size]) for name, net in nets.items()}
            race(f"All 11 layers of LeNet, batch {size:,}", calls, 7, repeat=repeat)
        assert np.array_equal(_streams(two, x), _streams(direct, x))
        nets = {"one replica, direct": direct, "one replica, through nginx": one, "two replicas, through nginx": two}
        calls = {name: partial(_streams, net, x) for name, net in nets.items()}
        race(f"{len(x):,} digits in {_STREAMS} streams at once, on one machine", calls, 5)
