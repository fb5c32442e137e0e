import importlib.metadata
import json
import os
import struct
from pathlib import Path
from typing import get_type_hints

import numpy as np
import pytest
import torch
from PIL import Image, ImageShow
from torch import nn

from layerscope.cli.commands import COMMANDS
from layerscope.options import GridOptions, Reduction, StatsOptions

CUSTOM = "net.py:Net --weights net.pth --image-size 32 --image-mean 0.5,0.4,0.3 --image-std 0.25"


@pytest.fixture
def net(cli):
    """The network of net.py, saved as net.pth."""
    net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3))
    net.requires_grad_(False)[0].weight[1] = 0
    torch.save(net.state_dict(), "net.pth")
    return net


def fed(*files):
    pixels = np.stack([np.asarray(Image.open(file)) for file in files]) / 255
    return torch.tensor((pixels - [0.5, 0.4, 0.3]) / 0.25).float().permute(0, 3, 1, 2)


def test_version_and_help(cli):
    assert cli("--version").out.split() == ["layerscope", importlib.metadata.version("layerscope")]
    assert all(f"\n  {name} " in cli("").out for name in COMMANDS)
    for name, command in COMMANDS.items():
        assert f"{command.summary}\n" in cli(f"{name} --help").out


@pytest.mark.parametrize(
    ("command", "options"), [("activations", Reduction), ("grids", GridOptions), ("stats", StatsOptions)]
)
def test_each_probe_option_is_a_flag(cli, command, options):
    text = " ".join(cli(f"{command} --help").out.split())
    for name, hint in get_type_hints(options, include_extras=True).items():
        assert f"--{name} " in text
        assert hint.__metadata__[0][:12] in text


def test_listings(cli):
    assert cli("info --json").json["torch_version"] == torch.__version__
    assert cli("info").row("GPUs") == ["GPUs", str(torch.cuda.device_count())]
    assert "resize to 32×32" in cli("models lenet").out
    assert cli("layers lenet -l type=Linear").row("classifier.4") == ["classifier.4", "Linear", "2", "850"]


def test_summary(cli):
    assert [row["name"] for row in cli("summary lenet --depth 1 --json").json["tree"]] == ["features", "classifier"]
    assert cli("summary lenet a.png b.png --timed --json").json["tree"][0]["seconds"] > 0
    assert "Total params: 137" in cli("summary net.py:Net --arg num_classes=5 --input-shape 3,8,8").out


@pytest.mark.parametrize(
    "command", ["models", "layers", "summary", "params", "predict", "stats", "activations", "report"]
)
def test_untrained_is_never_silent(cli, command):
    image = ["a.png"] * (command in ("predict", "stats", "activations", "report"))
    assert "untrained" in cli(f"{command} lenet --weights none", *image).out
    assert "untrained" not in cli(f"{command} lenet", *image).out


def test_a_custom_model_gives_its_own_numbers(cli, net):
    Path("labels.txt").write_text("cat\ndog\n鳥\n", encoding="utf-8")
    ran = cli(f"predict {CUSTOM} a.png b.png --labels labels.txt --arg noisy=true --json -o out.json")
    for sample, expected in zip(ran.json["samples"], net(fed("a.png", "b.png")).softmax(1).tolist(), strict=True):
        got = {each["label"]: each["probability"] for each in sample["classes"]}
        assert got == pytest.approx(dict(zip(["cat", "dog", "鳥"], expected, strict=True)), abs=1e-5)
    assert "debugging" in ran.err
    assert json.loads(Path("out.json").read_text()) == ran.json


def test_activations_are_reduced_and_say_which_sample_is_which(cli, net):
    ran = cli(f"activations {CUSTOM} a.png b.png -l 0 --samples 1,0,1 --channels 1:3 --pool mean -o x.npz --json")
    a, b = {"index": 0, "input": "a.png"}, {"index": 1, "input": "b.png"}
    assert ran.json["samples"] == [b, a, b]
    with np.load("x.npz") as saved:
        np.testing.assert_allclose(saved["0"], net[0](fed("b.png", "a.png", "b.png"))[:, 1:3].mean((2, 3)), atol=1e-5)


def test_the_two_dtypes_are_apart(cli):
    line = "activations lenet a.png -l features.0 --json --model-dtype float64"
    assert cli(line).json["results"]["features.0"]["dtype"] == "float64"
    assert cli(f"{line} --dtype float16").json["results"]["features.0"]["dtype"] == "float16"


def test_stats(cli, net):
    stats = cli(f"stats {CUSTOM} a.png --stop-after 1 --bins 7 --dead --json").json["results"]
    assert list(stats) == ["0", "1"]
    assert stats["0"]["mean"] == pytest.approx(net[0](fed("a.png")).mean().item(), abs=1e-5)
    assert (len(stats["0"]["counts"]), stats["0"]["dead"]) == (7, 1)
    assert "█" in cli("stats lenet a.png").out


def test_grids(cli):
    ran = cli("grids lenet a.png b.png -l type=Conv2d --scale -1,1 -o pictures/")
    assert sorted(each.name for each in Path("pictures").iterdir()) == ["00_features.0.png", "01_features.3.png"]
    assert "Sample 0: a.png" in ran.out
    assert "1 of the 2 samples" in ran.err
    cli("grids lenet a.png -l features.0 --style make_grid -o one.jpg")
    with Image.open("one.jpg") as picture:
        assert (picture.format, picture.size) == ("JPEG", (182, 32))


def test_show_opens_the_viewer(cli, monkeypatch):
    opened = []
    monkeypatch.setattr(ImageShow, "show", lambda image: not opened.append(image.size))
    cli("grids lenet a.png -l features.0 --style make_grid --show")
    assert opened == [(182, 32)]
    cli("stats lenet a.png --show")
    cli("params lenet -l features.0.weight --style default --show")
    assert len(opened) == 3


def test_params_of_a_file(cli, net):
    ran = cli("params net.pth")
    weight = net[0].weight.numpy()
    expected = [weight.mean(), weight.std(), weight.min(), weight.max()]
    assert list(map(float, ran.row("0.weight")[2:6])) == pytest.approx(expected, rel=6e-3)
    assert ran.row("0.weight")[-2:] == ["1/4", "(25%)"]
    assert "net.pth (your file)" in ran.out
    assert len(cli("params net.pth -o histograms/ --json").json["files"]) == 4
    assert cli("params net.pth -o sheet.png --json").json["files"] == ["sheet.png"]
    assert cli("params net.pth -l 0.weight --style default -o k.png --json").json["files"] == ["k.png"]
    cli("params net.pth -o raw.npz")
    with np.load("raw.npz") as saved:
        np.testing.assert_array_equal(saved["0.weight"], weight)


def test_params_compares(cli, net):
    torch.save(net.state_dict() | {"0.bias": net[0].bias * 1.5, "4.bias": torch.ones(9)}, "later.pth")
    for line in ("params net.pth later.pth", "params net.py:Net later.pth --weights net.pth"):
        ran = cli(line)
        assert ran.row("0.bias") == ["0.bias", "changed", "4", "0.5", "1.000000"]
        assert ran.row("4.bias") == ["4.bias", "reshaped", "3", "→", "9"]
    assert {each["path"] for each in cli("checkpoints . --json").json} == {"net.pth", "later.pth"}


def test_a_name_from_a_config(cli):
    Path("models.toml").write_text('[models."a.b"]\nspec = "lenet"\n[models.other]\nspec = "lenet-sigmoid"\n')
    assert cli("predict other a.png --config models.toml --json").json["source"] == "other"
    assert cli("params a.b --config models.toml --json").json["source"] == "a.b"


@pytest.mark.parametrize("line", ["models raw", "layers raw", "report raw a.png"])
def test_a_model_that_is_not_loaded_yet_says_that_it_is_untrained(cli, line):
    Path("models.toml").write_text('[models.raw]\nspec = "lenet"\nweights = "none"\n')
    assert "raw (untrained)" in cli(f"{line} --config models.toml").out
    if line.startswith("report"):
        assert "resize to 32×32" in Path("report.html").read_text(encoding="utf-8")


def test_a_remote_server(cli, served, monkeypatch):
    embedded = cli("predict lenet a.png --device cpu").out
    assert cli(f"predict lenet a.png --server {served}").out == embedded
    monkeypatch.setenv("LAYERSCOPE_SERVER", served)
    assert [each["name"] for each in cli("models --json").json] == ["lenet"]
    assert "nearest: lenet" in cli("params lenett").error
    assert "--weights is for loading" in cli("predict lenet a.png --weights none").error
    assert cli("predict lenet a.png --weights none --json --server", "").json["untrained"]


def test_hostile_names_stay_text(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("COLUMNS", "80")
    np.save("x.npy", np.ones((1, 2), np.float32))
    Path("labels.txt").write_text("[red]a\n\x1b]0;title\x07\n")
    lines = ["layers", "params", "summary x.npy", "stats x.npy", "grids x.npy -o out/"]
    for command, *rest in map(str.split, lines):
        out = cli(f"{command} net.py:hostile", *rest).out
        assert "\x1b" not in out
        assert all(text in out for text in ("[bold]x[", r"\x1b[2J", "猫", "long" * 40))
    assert len(os.listdir(tmp_path / "out")) == 5  # noqa: PTH208
    out = cli("predict net.py:hostile x.npy --labels labels.txt").out
    assert "[red]a" in out
    assert r"\x1b]0;title\x07" in out


def test_a_narrow_terminal_keeps_whole_rows(cli, monkeypatch):
    piped = cli("params lenet").out
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    narrow = cli("params lenet").out
    assert max(map(len, narrow.splitlines())) <= 80
    assert narrow.replace("─", "").split() == piped.replace("─", "").split()


def test_train(cli):
    rng = np.random.default_rng(0)
    for split in ("train", "t10k"):
        Path(f"{split}-images-idx3-ubyte").write_bytes(struct.pack(">4i", 2051, 20, 28, 28) + rng.bytes(20 * 784))
        Path(f"{split}-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 2049, 20) + bytes(range(10)) * 2)
    lines = cli("train lenet --data . --epochs 2 --batch-size 8 --device cpu").out.splitlines()
    assert len(lines) == 2
    assert all(word in lines[1] for word in ("2/2", "loss", "test accuracy", "examples/s"))
    assert "features.0.weight" in torch.load(lines[1].split()[-1])
    assert "another run" in cli("train lenet --data .").error
    assert cli("train lenet --data . --epochs 1 -o other --json").json[0]["loss"] == pytest.approx(np.log(10), abs=0.3)
