import re

import numpy as np
import pytest
import torch
from torch import nn

import layerscope as ls
from layerscope.cli.digit import drawn_digit
from layerscope.report import build_report

X = np.random.default_rng(0).normal(size=(2, 8)).astype(np.float32)
IMAGE = np.random.default_rng(0).normal(size=(1, 3, 24, 24)).astype(np.float32)


@pytest.fixture
def findings(serve):
    return lambda module, x=X: {each.title: each for each in build_report(serve(module), x).findings}


def gain(factor):
    layer = nn.Linear(8, 8, bias=False)
    layer.weight.data = torch.eye(8) * factor
    return layer


def test_a_sound_model_has_none(serve, findings):
    assert build_report(serve("lenet"), ls.image(drawn_digit())).findings == []
    assert findings(nn.Sequential(gain(1), nn.Tanh(), gain(100), nn.Sigmoid())) == {}
    assert findings(nn.Sequential(gain(1), gain(1)), X * 1e6) == {}
    assert findings(nn.Sequential(gain(1e-6), gain(1e6), gain(1))) == {}


def test_nan_and_inf_name_the_first_layer(findings):
    found = findings(nn.Sequential(gain(1e30), gain(1e30), gain(1)))
    assert next(iter(found)) == "NaN and Inf in the pass"
    assert found["NaN and Inf in the pass"].evidence[0] == ("1", "0 NaN and 16 Inf in 16 values")
    assert "the input itself" in findings(nn.Sequential(gain(1)), X * np.nan)["NaN in the pass"].text
    assert findings(nn.Sequential(gain(1), gain(np.nan)))["NaN in the parameters"].evidence[0][0] == "1.weight"


@pytest.mark.parametrize(("factor", "title", "first"), [(20, "Exploding scale", "2"), (0.02, "Vanishing scale", "2")])
def test_scale(findings, factor, title, first):
    found = findings(nn.Sequential(*(gain(factor) for _ in range(6))))
    assert list(found) == [title]
    name, seen = found[title].evidence[0]
    assert name == first
    assert float(seen.split()[-1]) == pytest.approx(np.sqrt(np.mean(X**2)) * factor**3, rel=6e-3)


@pytest.mark.parametrize(("kind", "low"), [(nn.Sigmoid, 0), (nn.Tanh, -1)])
def test_saturation_is_a_close_lower_bound(findings, kind, low):
    x = np.random.default_rng(1).normal(size=(500, 8)).astype(np.float32)
    ((name, seen),) = findings(nn.Sequential(gain(12), kind(), gain(1)), x)["Saturation"].evidence
    values = (kind()(torch.tensor(x) * 12) - low) / (1 - low)
    true = ((values <= 0.02) | (values >= 0.98)).float().mean().item() * 100
    assert name == "1"
    assert true - 6 < int(re.search(r"(\d+)%", seen)[1]) <= true


def test_dead_channels_layers_and_filters(findings):
    conv = nn.Conv2d(3, 8, 3).requires_grad_(False)
    net = nn.Sequential(conv, nn.ReLU(), nn.Dropout())
    conv.bias[:5] = -50
    assert findings(net, IMAGE)["Dead channels"].evidence == (("1", "5 of 8 channels"),)
    conv.bias[:] = -50
    assert [name for name, _ in findings(net, IMAGE)["Dead layers"].evidence] == ["1"]
    conv.weight[:2] = 0
    assert findings(net, IMAGE)["Dead filters"].evidence == (("0.weight", "2 of 8 filters"),)
