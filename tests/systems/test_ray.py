"""The Ray Data stage, against a single server's run."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import layerscope as ls
from tests.models import tiny
from tests.systems.tools import ROOT, lacking, program, python_with

_READ = """
import json, sys, pyarrow.parquet
print(json.dumps(pyarrow.parquet.read_table(sys.argv[1]).sort_by(sys.argv[2]).to_pydict()))
"""


@pytest.fixture(scope="module")
def mapped(tmp_path_factory):
    """The folder with the data and the Parquet files, and what Ray printed."""
    # Ray looks for its own address, and for a cloud around it. In this network it can reach nothing.
    alone = [
        program("unshare"),
        "--map-root-user",
        "--net",
        "sh",
        "-c",
        '"$0" link set lo up && exec "$@"',
        program("ip"),
    ]
    if subprocess.run([*alone, "true"]).returncode:
        lacking("a network namespace")
    folder, rng = tmp_path_factory.mktemp("ray"), np.random.default_rng(0)
    (folder / "images").mkdir()
    for number in range(20):
        Image.fromarray(rng.integers(0, 256, (28, 28), np.uint8)).save(folder / f"images/{number:02}.png")
    (folder / "images/07.png").write_bytes(b"no image")
    np.save(folder / "arrays.npy", rng.standard_normal((20, 1, 32, 32), np.float32))
    tiny.bert(folder / "bert")
    (folder / "prompts.txt").write_text("a\na a a a\n")
    env = os.environ | {"RAY_USAGE_STATS_ENABLED": "0", "RAY_DATA_DISABLE_PROGRESS_BARS": "1", "HOME": str(folder)}
    env["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # On Linux too, Ray would otherwise swap 127.0.0.1 for another.
    with tempfile.TemporaryDirectory() as short:  # Ray puts sockets there, whose paths have a limit.
        command = [*alone, python_with("ray"), "-m", "tests.systems.ray_user", folder, short]
        done = subprocess.run(
            command, cwd=ROOT, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=200
        )
    assert not done.returncode, done.stdout
    return folder, done.stdout


@pytest.mark.parametrize(("way", "data", "key"), [("service", "images", "path"), ("resident", "arrays.npy", "row")])
def test_the_parquet_files_equal_a_single_servers_run(mapped, served, tmp_path, way, data, key):
    folder, _ = mapped
    table = json.loads(subprocess.check_output([python_with("ray"), "-c", _READ, folder / way, key]))
    probes = ls.tensors("features.0"), ls.tensors("features.3", pool="mean", dtype="bfloat16"), ls.prediction()
    with ls.connect(served) as scope:
        run = scope.model("lenet").evaluate(folder / data, *probes, out=tmp_path, batch_size=1)
    assert [Path(str(each)).name for each in table.pop(key)] == list(map(str, run.ids))
    assert set(table) == {"features.0", "features.3", "prediction"}
    for name, rows in table.items():
        assert np.array_equal(rows, np.asarray(run.tensor(name)).astype(np.float32)), name


def test_prompts_lose_their_padding(mapped):
    folder, _ = mapped
    table = json.loads(subprocess.check_output([python_with("ray"), "-c", _READ, folder / "text", "prompt"]))
    assert table["prompt"] == ["a", "a a a a"]
    with ls.embedded({"bert": f"hf:{folder / 'bert'}"}, device="cpu") as scope:
        for prompt, row in zip(table["prompt"], table["bert.embeddings"], strict=True):
            (alone,) = scope.model("bert").activations(ls.text(prompt), "bert.embeddings")["bert.embeddings"]
            np.testing.assert_allclose(row, alone, atol=1e-6)


@pytest.mark.parametrize("name", ["07.png", "alone.png", "none.png"])
def test_an_unreadable_file_is_named(mapped, name):
    assert any("left out" in line and name in line for line in mapped[1].splitlines())
