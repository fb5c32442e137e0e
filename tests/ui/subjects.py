"""What the viewer's tests look at."""

from collections import OrderedDict

import torch
from torch import nn

from tests.models import tiny

MARKUP = "<img src=x onerror=alert(1)>"
LABELS = ["cat", "dog", MARKUP]
PHOTO, OTHER = (tiny.encoded(tiny.photo(seed=seed)) for seed in (0, 1))


def small():
    """Channel 3 of `conv` is dead, and one ReLU runs twice."""
    torch.manual_seed(0)
    conv, relu = nn.Conv2d(3, 4, 3), nn.ReLU()
    conv.weight.data[3] = 0
    conv.bias.data.fill_(0.5)
    block = nn.Sequential(relu, nn.Conv2d(4, 6, 3), relu)
    layers = {"conv": conv, "block": block, MARKUP: nn.AdaptiveAvgPool2d(1), "flat": nn.Flatten()}
    return nn.Sequential(OrderedDict(layers, fc=nn.Linear(6, 3))).eval()
