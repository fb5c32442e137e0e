import gzip
import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.evaluation import kills

MNIST = Path(__file__).parents[3] / "shared" / "data" / "mnist"

_CLIENT = """
import json, sys, numpy as np, psutil, layerscope as ls
address, pid, folder, times = sys.argv[1:]
x = np.fromfile(folder + "/images", np.uint8, offset=16).reshape(-1, 28, 28, 1)
y = np.fromfile(folder + "/labels", np.uint8, offset=8)
ends, memory = (psutil.Process(), psutil.Process(int(pid))), []

def batches():
    for _ in range(int(times)):
        for at in range(0, len(x), 100):
            memory.append([end.memory_info().rss / 1e6 for end in ends])
            yield ls.image(x[at : at + 100]), y[at : at + 100]

with ls.connect(address) as scope:
    probes = ls.tensors("features.0", size=14), ls.stats("type=Conv2d"), ls.top("type=Conv2d")
    run = scope.model("lenet").evaluate(batches(), *probes, out=folder + "/run")
print(json.dumps([len(run), run.accuracy, memory]))
"""


@pytest.mark.skipif(not MNIST.is_dir(), reason="needs MNIST's idx files")
@pytest.mark.timeout(900)
@pytest.mark.parametrize("times", [1, 10])
def test_memory_is_flat_on_both_ends(tmp_path, times):
    for name, file in (("images", "t10k-images-idx3-ubyte.gz"), ("labels", "t10k-labels-idx1-ubyte.gz")):
        (tmp_path / name).write_bytes(gzip.decompress((MNIST / file).read_bytes()))
    with kills.server(address := kills.free_address()) as server:
        command = [sys.executable, "-c", _CLIENT, address, str(server.pid), tmp_path, str(times)]
        samples, accuracy, memory = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert samples == 10_000 * times and accuracy > 0.97
    stored = sum(path.stat().st_size for path in (tmp_path / "run" / "shards").iterdir()) / 1e6
    for end, sizes in zip(("client", "server"), zip(*memory, strict=True), strict=True):
        early, late = max(sizes[: len(sizes) // 2]), max(sizes[len(sizes) // 2 :])
        print(f"{end}: {early:.0f} MB in the first half, {late:.0f} MB in the second, for {stored:.0f} MB stored")
        assert late - early < 40  # A shard more or less may be in memory at a reading.


@pytest.mark.parametrize("seed", range(3))
def test_many_kills_change_no_bit(served, tmp_path, seed):
    kills.finish(served, tmp_path / "unbroken")
    kills.kill_clients(served, tmp_path / "clients", seed, count=12)
    kills.kill_servers(tmp_path / "servers", seed, count=4)
    unbroken = kills.contents(tmp_path / "unbroken")
    assert kills.contents(tmp_path / "clients") == unbroken
    assert kills.contents(tmp_path / "servers") == unbroken
