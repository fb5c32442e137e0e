"""Every public name and command, as spelled, from an installed wheel. Untrained models stand in for downloads."""

import json
import os
import re
import shlex
import shutil
from pathlib import Path

import httpx
import pytest

from tests.access.calling import listening_address, running
from tests.docs.files import write_files
from tests.models import tiny
from tests.packaging.installing import run

MODELS = """
[models]
resnet50 = { spec = "torchvision:resnet18" }
resnet50-half = { spec = "torchvision:resnet18", dtype = "bfloat16" }
bert = { spec = "hf:bert" }
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("user")
    write_files(folder)
    (folder / "photos/1.jpg").unlink()
    tiny.bert(folder / "bert")
    (folder / "models.toml").write_text(MODELS)
    (folder / "run3").mkdir()
    for name in ("run3/epoch2.pth", "AlexNet.pth"):
        shutil.copy(folder / "best.pth", folder / name)
    return folder


@pytest.fixture(scope="module")
def address(installed, folder):
    line = "serve lenet r50=torchvision:resnet50 timm:resnet18.a1_in1k hf:vit --config models.toml --weights none"
    line += " --checkpoints . --listen 127.0.0.1:0 --device cpu --log log"
    with running(installed / "layerscope", *line.split(), cwd=folder) as process:
        yield listening_address(process)


@pytest.fixture
def layerscope(installed, folder):
    return lambda line, **env: run(installed / "layerscope", *shlex.split(line), cwd=folder, env=os.environ | env)


def test_the_python_api(installed, folder, address):
    script = shutil.copy(Path(__file__).with_name("python_user.py"), folder)
    run(installed / "python", script, address, cwd=folder, env=os.environ | {"LAYERSCOPE_SERVER": address})


@pytest.mark.parametrize(
    ("line", "said", "written"),
    [
        ("info", "torch", ""),
        ("layers resnet50", "layer4.1.bn2", ""),
        ("summary resnet50", "11,689,512", ""),
        ("predict resnet50 cat.jpg", "%", ""),
        ("activations resnet50 cat.jpg -l conv1 -o conv1.npz", "conv1", "conv1.npz"),
        ("grids resnet50 cat.jpg -l 'type=Conv2d' -o pictures/", "", "pictures/*conv1.png"),
        ("stats resnet50 cat.jpg --json", '"std"', ""),
        ("params resnet50 -l conv1", "conv1.weight", ""),
        ("report resnet50 cat.jpg -l conv1 -o report.html", "", "report.html"),
        ("evaluate resnet50 photos/ -l layer4 -o runs/b", "", "runs/b/manifest.json"),
        ("explain resnet50 cat.jpg -o why.png", "", "why.png"),
        ("attention vit cat.jpg -o attention/", "", "attention/*rollout.png"),
        ("compare resnet50 cat.jpg --other-model resnet50-half -l conv1", "conv1", ""),
        ("find-nan resnet50 cat.jpg", "NaN", ""),
    ],
    ids=lambda value: value.partition(" ")[0],
)
def test_a_command_that_talks_to_a_server(layerscope, folder, address, line, said, written):
    assert said in layerscope(line, LAYERSCOPE_SERVER=address)
    assert not written or list(folder.glob(written))


def test_each_kind_of_spec_is_served_under_its_name(layerscope, address):
    states = {each["name"]: each["state"] for each in json.loads(layerscope(f"models --json --server {address}"))}
    assert [states[name] for name in ("lenet", "r50", "resnet18.a1_in1k", "vit")] == ["ready"] * 4


def test_serve_with_a_file_and_its_weights(installed, layerscope, folder):
    line = "serve mine=net.py:Net --weights best.pth --listen 127.0.0.1:0 --device cpu"
    with running(installed / "layerscope", *line.split(), cwd=folder) as process:
        assert "best.pth" in layerscope(f"models mine --server {listening_address(process)}")


def test_params_with_no_server(layerscope):
    assert "3.weight" in layerscope("params AlexNet.pth")


def test_train_and_watch(installed, layerscope, folder):
    line = "train lenet --data path/to/mnist --epochs 1000 --device cpu --listen 127.0.0.1:0"
    with running(installed / "layerscope", *line.split(), cwd=folder) as process:
        address = next(line for line in process.stderr if "layerscope watch" in line).split()[-1]
        assert json.loads(layerscope(f"watch lenet --every 1 --steps 1 --json --server {address}"))["index"] >= 0
        assert "test accuracy" in process.stdout.readline()


def test_ui(installed, folder, address):
    line = f"ui --server {address} --listen 127.0.0.1:0 --no-browser"
    with (
        running(installed / "layerscope", *line.split(), cwd=folder) as process,
        httpx.Client(follow_redirects=True, trust_env=False) as browser,
    ):
        page = browser.get(process.stdout.readline().split()[-1]).raise_for_status()
        script = re.search(r'<script[^>]* src="([^"]+)"', page.text)[1]
        assert "import" in browser.get(page.url.join(script)).raise_for_status().text
