import json
from dataclasses import dataclass

import numpy as np
import pytest
from PIL import Image

from layerscope.cli import run

NET = """
from torch import nn

class Net(nn.Sequential):
    def __init__(self, num_classes=3, noisy=False):
        head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, num_classes)
        super().__init__(nn.Conv2d(3, 4, 3), nn.ReLU(), *head)
        self.noisy = noisy

    def forward(self, x):
        if self.noisy:
            print("debugging", x.shape)
        return super().forward(x)

class Difference(nn.Module):
    def forward(self, a, b):
        return a - b

def hostile():
    net = nn.Sequential()
    for name in ["[bold]x[/bold]", "\\x1b[2J", "猫/层", "/etc", "long" * 40]:
        net.add_module(name, nn.Linear(2, 2))
    return net
"""


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)

    @property
    def error(self):
        assert self.status != 0
        assert not self.out
        (line,) = self.err.splitlines()
        return line

    def row(self, first):
        assert self.status == 0, self.err
        return next(line.split() for line in self.out.splitlines() if line.split()[:1] == [first])


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs a command line in a folder that holds net.py and two pictures."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.py").write_text(NET, encoding="utf-8")
    for seed, name in enumerate(["a.png", "b.png"]):
        Image.fromarray(np.random.default_rng(seed).integers(0, 256, (32, 32, 3), np.uint8)).save(name)

    def call(line, *more):
        status = run([*line.split(), *more])
        return Ran(status, *capsys.readouterr())

    return call
