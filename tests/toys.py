"""Small awkward models."""

from collections import OrderedDict

import torch
from torch import nn


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args, **kwargs):
        return self.function(*args, **kwargs)


class Wired(nn.Module):
    """Named children, and a function of `self` as the forward pass."""

    def __init__(self, function, **children):
        super().__init__()
        self.function = function
        for name, child in children.items():
            setattr(self, name, child)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def chain(**layers):
    return nn.Sequential(OrderedDict(layers))


class Block(nn.Module):
    """Overwrites its outputs in place, and calls one ReLU three times."""

    def __init__(self, width=4):
        super().__init__()
        self.conv = nn.Conv2d(width, width, 3, padding=1)
        self.bn = nn.BatchNorm2d(width)
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x):
        out = self.relu(self.bn(self.conv(x)))
        out -= 0.1
        out = self.relu(out)
        out += x
        return self.relu(out)


def small_cnn():
    body = nn.Sequential(Block(), Block())
    return chain(
        stem=nn.Conv2d(3, 4, 3), body=body, pool=nn.AdaptiveAvgPool2d(1), flat=nn.Flatten(), fc=nn.Linear(4, 5)
    )


def pictures(count=2, side=10):
    return torch.randn(count, 3, side, side)
