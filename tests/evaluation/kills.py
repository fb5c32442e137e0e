"""Evaluations in real processes, killed at seeded points."""

import random
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np

import layerscope as ls
from layerscope._endpoint import find_endpoint
from layerscope.runs.manifest import read_manifest

SAMPLES = 600
_CLIENT = """
import sys, layerscope as ls, numpy as np
from layerscope.runs import writer
writer.SHARD_BYTES = 1
rng = np.random.default_rng(0)
x, y = rng.standard_normal((int(sys.argv[3]), 1, 32, 32), np.float32), rng.integers(0, 10, int(sys.argv[3]))
probes = ls.tensors("type=Conv2d", pool="mean"), ls.stats("type=Conv2d"), ls.top("type=Conv2d", k=2)
with ls.connect(sys.argv[1]) as scope:
    scope.model("lenet").evaluate((x, y), *probes, out=sys.argv[2], batch_size=7)
"""


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


@contextmanager
def process(*arguments, **keywords):
    with subprocess.Popen([sys.executable, *map(str, arguments)], text=True, **keywords) as started:
        try:
            yield started
        finally:
            started.kill()


@contextmanager
def server(address):
    arguments = "-m", "layerscope", "serve", "lenet", "--listen", address, "--device", "cpu"
    with process(*arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as started:
        next(line for line in started.stdout if re.search(r"127\.0\.0\.1:\d+", line))
        yield started


def client(address, out):
    return process("-c", _CLIENT, address, out, SAMPLES)


def wait_until(out, samples, running):
    while not (out / "manifest.json").exists() or read_manifest(out).samples < samples:
        assert running.poll() is None
        time.sleep(0.002)


def points(seed, count):
    """Numbers of samples, each with a delay that moves the kill about within the writing of a shard."""
    rng = random.Random(seed)
    return [(at, rng.random() * 0.01) for at in sorted(rng.sample(range(1, SAMPLES * 2 // 3), count))]


def kill_clients(address, out, seed, count):
    for samples, delay in points(seed, count):
        with client(address, out) as running:
            wait_until(out, samples, running)
            time.sleep(delay)
        ls.open_run(out).verify()
    assert not ls.open_run(out).complete
    finish(address, out)


def kill_servers(out, seed, count):
    """One client, which has to get through each outage by itself."""
    address, kills = free_address(), points(seed, count)
    with server(address) as first, client(address, out) as running:
        _kill(first, out, running, *kills[0])
        for point in kills[1:]:
            with server(address) as serving:
                _kill(serving, out, running, *point)
        assert not ls.open_run(out).complete
        with server(address):
            assert running.wait() == 0


def _kill(serving, out, running, samples, delay):
    wait_until(out, samples, running)
    time.sleep(delay)
    serving.kill()
    serving.wait()


def finish(address, out):
    with client(address, out) as running:
        assert running.wait() == 0


def contents(out):
    """Everything that a run holds, as bytes."""
    run = ls.open_run(out)
    run.verify()
    assert run.complete
    arrays = [run.labels, run.predictions, run.confidences]
    arrays += [np.asarray(run.tensor(name)) for _, name in run.names()]
    arrays += [each for name in run.stats for each in vars(run.channels(name)).values()]
    arrays += [each for _, name in run.names("top") for each in (run.top(name).rows, run.top(name).scores)]
    sheets = [run.top(name).sheet().data for _, name in run.names("top")]
    return run.ids, [each.to_dict() for each in run.stats.values()], [each.tobytes() for each in arrays], sheets


def token_of(address):
    return find_endpoint(address, {}).secrets()[0] or None
