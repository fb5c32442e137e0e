"""Each example, run as its first lines say. tests/live runs `attach` in more ways."""

import json
import os
import re
import runpy
import subprocess
from pathlib import Path

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image

import layerscope as ls
from tests.access.calling import local_token
from tests.evaluation.kills import process
from tests.systems.tools import EXAMPLES, lacking, program


@pytest.fixture
def digit(tmp_path):
    Image.fromarray(np.eye(28, dtype=np.uint8) * 255).save(tmp_path / "digit.png")
    return tmp_path / "digit.png"


@pytest.fixture
def lenet(served, monkeypatch):
    monkeypatch.setenv("LAYERSCOPE_SERVER", served)
    monkeypatch.setenv("LAYERSCOPE_TOKEN", local_token(served))
    with ls.connect() as scope:
        yield scope.model("lenet")


def test_fastapi_returns_a_layers_picture(lenet, digit):
    with TestClient(runpy.run_path(str(EXAMPLES / "fastapi_service.py"))["app"]) as client:
        reply = client.post("/lenet/features.1", content=digit.read_bytes())
        assert reply.headers["content-type"] == "image/png"
        assert reply.content == lenet.grids(digit, "features.1")["features.1"].data
        assert client.post("/lenet/feature.1", content=digit.read_bytes()).status_code == 404
        assert client.post("/lenet/features.1", content=b"no image").status_code == 422


def test_node_reads_layers_from_the_proto_files_alone(served, lenet, digit):
    if not (EXAMPLES / "node/node_modules").exists():
        lacking("the Node example's packages")
    output = subprocess.check_output([program("node"), EXAMPLES / "node/layers.js", served, "lenet", digit, "*"])
    assert list(map(json.loads, output.splitlines())) == [
        {"name": name, "shape": list(value.shape), "mean": pytest.approx(value.mean(dtype=float), 1e-9)}
        for name, value in lenet.activations(digit, "*").items()
    ]


def test_grpcurl_classifies_an_image(served, lenet, digit, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(program("grpcurl")).parent), prepend=os.pathsep)
    (sample,) = json.loads(subprocess.check_output([EXAMPLES / "grpcurl.sh", served, "lenet", digit]))["samples"]
    assert [(each["label"], each["probability"]) for each in sample["classes"]] == [
        (each.label, pytest.approx(each.probability)) for each in lenet.predict(digit).top(3)
    ]


def test_a_training_script_can_be_watched():
    with process(EXAMPLES / "train_with_attach.py", "--listen", "127.0.0.1:0", stdout=subprocess.PIPE) as script:
        address = re.search(r"127\.0\.0\.1:\d+", script.stdout.readline())[0]
        with ls.connect(address) as scope, scope.model("stripes").watch(ls.tensors("conv1")) as steps:
            assert next(iter(steps)).results["conv1"].shape == (64, 10, 26, 26)
