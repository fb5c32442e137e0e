"""A small network, and a plain loop that trains it."""

import torch
from torch import nn

from tests.oracle import to_numpy
from tests.toys import chain


class Block(nn.Module):
    """Overwrites an output in place, and calls one ReLU twice."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(4, 4, 3, padding=1)
        self.bn = nn.BatchNorm2d(4)
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x):
        return self.relu(self.relu(self.bn(self.conv(x))) + x)


def network():
    torch.manual_seed(1)
    return chain(
        conv=nn.Conv2d(3, 4, 3), block=Block(), drop=nn.Dropout(0.2), flat=nn.Flatten(), fc=nn.Linear(4 * 6 * 6, 5)
    )


def loss_of(call, count=4):
    return nn.functional.cross_entropy(call(torch.randn(count, 3, 8, 8)).float(), torch.randint(5, (count,)))


def gradients(model):
    return {f"{key}@grad": to_numpy(each.grad.to_dense().clone()) for key, each in model.named_parameters()}


def train(model, steps, call=None, optimiser=None):
    """Returns each step's gradients."""
    optimiser = optimiser or torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)
    seen = []
    for _ in range(steps):
        optimiser.zero_grad()
        loss_of(model if call is None else call).backward()
        seen.append(gradients(model))
        optimiser.step()
    return seen


def outcome(model):
    return {key: to_numpy(each) for key, each in (model.state_dict() | {"rng": torch.get_rng_state()}).items()}
