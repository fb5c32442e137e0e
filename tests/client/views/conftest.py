from collections import OrderedDict

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import layerscope as ls
from tests.client.views.reading import HOSTILE


@pytest.fixture(scope="package")
def module():
    torch.manual_seed(0)
    layers = OrderedDict(
        conv=nn.Conv2d(3, 6, 5),
        relu=nn.ReLU(inplace=True),
        wide=nn.Conv2d(6, 13, 3, stride=4),
        point=nn.Conv2d(13, 4, 1),
        flat=nn.Flatten(),
        fc=nn.Linear(196, 120),
    )
    with torch.no_grad():
        for name in ("conv", "wide", "point"):
            layers[name].weight[2] = 0
    return nn.Sequential(layers).eval()


@pytest.fixture(scope="package")
def scope(module):
    hostile = nn.Sequential(OrderedDict((name, nn.Tanh()) for name in HOSTILE))
    with ls.embedded({"net": module, "hostile": hostile}) as scope:
        yield scope


@pytest.fixture(scope="package")
def net(scope):
    return scope.model("net")


@pytest.fixture(scope="package")
def lenet():
    with ls.embedded("lenet") as scope:
        yield scope.model("lenet")


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def x(random):
    return random.standard_normal((2, 3, 32, 32), np.float32)


@pytest.fixture
def corner():
    """A black picture with a white square at its top right."""
    pixels = np.zeros((32, 32), np.uint8)
    pixels[4:12, 20:28] = 255
    return Image.fromarray(pixels)
