import json
from pathlib import Path

import numpy as np
import pytest
import torch

import layerscope as ls
from layerscope import cli

NET = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = torch.nn.Linear(3, 3, bias=False), torch.nn.Linear(3, 2, bias=False)
        self.a.weight.data, self.b.weight.data = torch.eye(3), torch.tensor([[1.0, 2, 3], [4, 5, 6]])

    def forward(self, x):
        return self.b(self.a(x).sqrt())
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("net.py").write_text(NET)
    for name, values in {"x": [[1, 4, 9]], "y": [[16, 25, -1]], "v": [3, 5, 7]}.items():
        np.save(name, np.float32(values))

    def run(line, status=0):
        command, *rest = line.split()
        assert cli.run([command, "net.py:Net", *rest]) == status
        captured = capsys.readouterr()
        return json.loads(captured.out) if "--json" in rest else captured.out + captured.err

    return run


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("-l a --zero a[0,2]", [0, 4, 0]),
        ("-l a --scale-by type=Linear[channels=1:;samples=0]=2", [1, 8, 18]),
        ("-l a --add a=v.npy --add a[0]=-1", [3, 9, 16]),
        ("-l a --patch a[2]=0.5 --patch-from a[0]=y.npy", [16, 4, 0.5]),
        ("-l :sqrt@grad --target 0", [1, 2, 3]),
        ("-l a@grad --target :sqrt[1]", [0, 0.25, 0]),
        ("-l b@input --zero :sqrt#0[1]", [1, 0, 3]),
    ],
)
def test_steering_flags(run, flags, expected):
    run(f"activations x.npy -o out.npy {flags}")
    assert np.load("out.npy").tolist() == [expected]


@pytest.mark.parametrize(
    "flags", ["--zero a=5", "--zero a[x]", "--zero a[pool=max]", "--add a", "--scale-by a=b", "--patch a=no.npy"]
)
def test_a_malformed_edit_gets_one_line(run, flags):
    assert len(run(f"stats x.npy {flags}", 1).splitlines()) == 1


def test_predict_and_evaluate_take_edits(run):
    assert run("predict x.npy --predicts classes --zero b[1] --json")["samples"][0]["classes"][0]["id"] == 0
    run("evaluate x.npy -o stored -l a --zero a[1]")
    assert ls.open_run("stored").tensor("a")[:].tolist() == [[1, 0, 9]]


def test_operations_are_listed(run):
    assert ":sqrt" in run("layers x.npy --ops")
    assert ":sqrt" in run("summary x.npy --ops")
    assert ":sqrt" not in run("layers")


def test_find_nan(run):
    assert "no NaN or Inf" in run("find-nan x.npy --check")
    assert run("find-nan y.npy --check --json -o nan.png", 3)["name"] == ":sqrt"
    assert Path("nan.png").exists()
    assert "give an input" in run("find-nan", 1)


def test_compare(run):
    assert "first diverges at a" in run("compare x.npy --other y.npy --check", 3)
    assert run("compare x.npy --zero b[0] --json")["diverges_at"] == "b"
    assert run("compare x.npy --other-dtype float16 --check --json")["tolerance"] == 2**-5
    torch.save({"a.weight": torch.eye(3), "b.weight": torch.ones(2, 3)}, "tuned.pth")
    assert run("compare x.npy --other-weights tuned.pth --json")["diverges_at"] == "b"
    assert "no layer diverges" in run("compare x.npy --other-model net.py:Net")
    assert "nothing to compare" in run("compare x.npy", 1)
