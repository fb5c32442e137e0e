"""How each reference network is initialised and optimised."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import nn


@dataclass(frozen=True)
class Plan:
    epochs: int
    batch_size: int
    lr: float
    optimiser: Callable[..., torch.optim.Optimizer]
    initialise: Callable[[nn.Module], None]
    anneal: bool
    """Whether the learning rate falls along a cosine to zero at the end of the run."""
    max_gradient_norm: float | None = None


def _weighted_layers(module: nn.Module) -> list[nn.Conv2d | nn.Linear]:
    return [layer for layer in module.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]


def _xavier(module: nn.Module, gain: float = 1.0) -> None:
    for layer in _weighted_layers(module):
        nn.init.xavier_uniform_(layer.weight, gain)


@torch.no_grad()
def _initialise_nin(module: nn.Module) -> None:
    """torch's default shrinks the signal at each of the twelve convolutions, until nothing is left to learn from."""
    layers = _weighted_layers(module)
    for layer in layers:
        assert layer.bias is not None
        nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
        # The last block has one channel a class, and one that starts below zero gets no gradient through its ReLU.
        # Softmax ignores an offset that all classes share.
        nn.init.constant_(layer.bias, 1.0 if layer is layers[-3] else 0.0)
    scores, *mixers = layers[-3:]
    scores.weight.mul_(0.1)
    for layer in mixers:
        nn.init.dirac_(layer.weight)


PLANS = {
    "lenet": Plan(10, 64, 2e-3, torch.optim.Adam, _xavier, anneal=True),
    # A sigmoid's slope is at most 1/4. Without the gain that undoes it, the loss stalls for hundreds of steps.
    "lenet-sigmoid": Plan(10, 64, 5e-3, torch.optim.Adam, partial(_xavier, gain=4.0), anneal=True),
    # With no normalisation layers, one large step at this rate can switch off most of the ReLUs for good.
    "nin": Plan(10, 128, 0.1, torch.optim.SGD, _initialise_nin, anneal=False, max_gradient_norm=1.0),
}
