"""32 clients on one server: 24 that behave, and 8 that cancel, stall, err, freeze and die.

LAYERSCOPE_SOAK_SECONDS shortens the ten minutes.
"""

import os
import random
import signal
import statistics
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import psutil
import pytest
import torch

import layerscope as ls
from layerscope_models.config import model_config
from layerscope_models.loading import load
from tests.access.calling import (
    LAYERSCOPE,
    SERVICE,
    bearer,
    half_an_upload,
    listening_address,
    local_token,
    running,
    silence,
    until,
)

SECONDS = float(os.environ.get("LAYERSCOPE_SOAK_SECONDS", 600))
STALL_SECONDS = 8
PATIENCE = 120
LARGE = np.zeros((1500, 1, 32, 32), np.float32)  # Its results are more than every buffer on the way holds.
VICTIM = """
import sys, numpy as np, layerscope as ls
results = ls.connect(sys.argv[1]).model("lenet").inspect(np.zeros((1500, 1, 32, 32), np.float32), ls.tensors())
input(next(results).name + "\\n")
"""


def close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)


class Client:
    """Each method is one thing that a user does, and checks what comes back against plain torch."""

    def __init__(self, address, scope, module, seed):
        self.address, self.net, self.module = address, scope.model("lenet"), module
        self.rng = np.random.default_rng(seed)

    def digits(self, count=None):
        x = self.rng.random((count or self.rng.integers(1, 9), 1, 32, 32), np.float32)
        with torch.no_grad():
            return x, self.module.features[0](torch.from_numpy(x)).numpy(), self.module(torch.from_numpy(x)).numpy()

    def activations(self, count=None):
        x, first, last = self.digits(count)
        results = self.net.activations(x, ["features.0", "@output"], timeout=PATIENCE)
        close(results["features.0"], first)
        close(results["@output"], last)

    def upload(self):
        self.activations(600 if self.rng.random() < 0.05 else None)

    def stats(self):
        x, first, _ = self.digits()
        stats = self.net.stats(x, timeout=PATIENCE)["features.0"]
        close([stats.count, stats.mean, stats.max], [first.size, first.mean(), first.max()])

    def grids(self):
        grid = self.net.grids(self.digits()[0], "features.0", timeout=PATIENCE)["features.0"]
        assert grid.image.convert("L").getextrema()[0] < 255

    def parameters(self):
        weight = self.net.parameters(ls.tensors("features.0.weight"), timeout=PATIENCE)["features.0.weight"]
        np.testing.assert_array_equal(weight, self.module.features[0].weight.detach())

    def evaluate(self):
        x, _, last = self.digits(24)
        with self.net.stream(x, ls.tensors("@output"), batch_size=8) as batches:
            close(np.concatenate([batch.results["@output"] for batch in batches]), last)

    def reconnect(self):
        with ls.connect(self.address) as scope:
            Client(self.address, scope, self.module, self.rng.integers(2**32)).activations()

    def cancel(self):
        x, first, _ = self.digits(200)
        with self.net.inspect(x, ls.tensors(), timeout=PATIENCE) as results:
            close(next(results).value, first)

    def deadline(self):
        with pytest.raises(ls.Timeout):
            self.net.activations(LARGE, timeout=0.005)

    def mistakes(self):
        with pytest.raises(ls.ModelError):
            self.net.predict(LARGE[:1, :, :20], timeout=PATIENCE)
        with ls.connect(self.address, token="wrong") as scope, pytest.raises(ls.Unauthenticated):
            scope.models(timeout=PATIENCE)

    def stall_reading(self):
        with self.net.inspect(LARGE, ls.tensors()) as results:
            next(results)
            time.sleep(2 * STALL_SECONDS)
            try:
                assert len(list(results)) == 10  # The buffers took it all.
            except ls.Unavailable as error:
                assert "--max-stall-seconds" in str(error)

    def stall_sending(self):
        with grpc.insecure_channel(self.address) as channel, silence() as requests:
            upload = channel.stream_stream(SERVICE + "Upload")
            call = upload(requests(*half_an_upload("lenet")), PATIENCE, bearer(local_token(self.address)))
            assert call.code() is grpc.StatusCode.CANCELLED

    def die(self, frozen_for=0):
        with running(sys.executable, "-c", VICTIM, self.address) as victim:
            assert victim.stdout.readline() == "features.0\n", victim.stderr.read()
            victim.send_signal(signal.SIGSTOP)
            time.sleep(frozen_for)

    def freeze(self):
        self.die(1.5 * STALL_SECONDS)


GOOD = ["activations", "upload", "stats", "grids", "parameters", "evaluate", "reconnect"]
BAD = ["cancel", "cancel", "deadline", "mistakes", "stall_reading", "stall_sending", "die", "freeze"]


@pytest.mark.timeout(SECONDS + 300)
def test_32_mixed_clients(tmp_path, capsys):
    module = load(model_config(spec="lenet", device="cpu")).module
    done, over, lock = Counter(), threading.Event(), threading.Lock()
    line = f"serve lenet --device cpu --listen 127.0.0.1:0 --max-stall-seconds {STALL_SECONDS} --log {tmp_path}/log"
    with (tmp_path / "errors").open("w") as errors, running(*LAYERSCOPE, *line.split(), stderr=errors) as process:
        address, server = listening_address(process), psutil.Process(process.pid)
        idle_descriptors = server.num_fds()

        def work(seed, habits):
            choices = random.Random(seed)
            try:
                with ls.connect(address) as scope:
                    client = Client(address, scope, module, seed)
                    while not over.wait(choices.random() * (0.3 if habits is GOOD else 2)):
                        getattr(client, habit := choices.choice(habits))()
                        with lock:
                            done[habit] += 1
            finally:
                over.set()

        samples, end = [], time.monotonic() + SECONDS
        with ThreadPoolExecutor(32) as pool:
            clients = [pool.submit(work, *each) for each in enumerate([GOOD] * 24 + [[habit] for habit in BAD])]
            try:
                while not over.wait(0.5) and time.monotonic() < end:
                    samples.append((server.memory_info().rss / 1e6, server.num_threads(), server.num_fds()))
            finally:
                over.set()
        for client in clients:
            client.result()
        until(lambda: server.num_fds() <= idle_descriptors + 2)
        process.terminate()
        assert process.wait(60) == 0
    # The first third is for pools and allocators to reach their working size.
    third = len(samples) // 3
    middle, last = (
        list(map(statistics.median, zip(*part, strict=True))) for part in (samples[third:-third], samples[-third:])
    )
    with capsys.disabled():
        print(f"\n{dict(done)}")
        for name, before, after in zip(("MB", "threads", "descriptors"), middle, last, strict=True):
            print(f"median {name}: {before:.0f} in the middle third, {after:.0f} in the last")
    assert set(done) == {*GOOD, *BAD}
    assert "Traceback" not in (tmp_path / "errors").read_text()
    assert '"INTERNAL"' not in (tmp_path / "log").read_text()
    assert last[0] <= 1.1 * middle[0] and last[1] <= middle[1] + 12 and last[2] <= middle[2] + 4
