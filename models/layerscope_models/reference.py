"""Four classic networks. Module names and order are fixed, because people bring checkpoints trained with them."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

from layerscope_models.image_recipe import Steps


class LeNet(nn.Module):
    def __init__(self, num_classes: int = 10) -> None:
        super().__init__()
        self.features = nn.Sequential(
            *(nn.Conv2d(1, 6, 5), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
            *(nn.Conv2d(6, 16, 5), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
        )
        self.classifier = nn.Sequential(
            *(nn.Linear(400, 120), nn.ReLU(inplace=True)),
            *(nn.Linear(120, 84), nn.ReLU(inplace=True)),
            nn.Linear(84, num_classes),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.classifier(self.features(x).flatten(1))
        return logits


class Reshape(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.reshape(-1, 1, 28, 28)


def lenet_sigmoid(num_classes: int = 10) -> nn.Module:
    return nn.Sequential(
        Reshape(),
        *(nn.Conv2d(1, 6, 5, 1, 2), nn.Sigmoid(), nn.AvgPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.Sigmoid(), nn.AvgPool2d(2)),
        nn.Flatten(),
        *(nn.Linear(400, 120), nn.Sigmoid()),
        *(nn.Linear(120, 84), nn.Sigmoid()),
        nn.Linear(84, num_classes),
    )


class AlexNet(nn.Module):
    """Half as wide as the original, which was split over two GPUs."""

    def __init__(self, num_classes: int = 5) -> None:
        super().__init__()
        self.features = nn.Sequential(
            *(nn.Conv2d(3, 48, 11, 4, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2)),
            *(nn.Conv2d(48, 128, 5, 1, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2)),
            *(nn.Conv2d(128, 192, 3, 1, 1), nn.ReLU(inplace=True)),
            *(nn.Conv2d(192, 192, 3, 1, 1), nn.ReLU(inplace=True)),
            *(nn.Conv2d(192, 128, 3, 1, 1), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2)),
        )
        self.classifier = nn.Sequential(
            *(nn.Dropout(), nn.Linear(4608, 2048), nn.ReLU(inplace=True)),
            *(nn.Dropout(), nn.Linear(2048, 2048), nn.ReLU(inplace=True)),
            nn.Linear(2048, num_classes),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.classifier(self.features(x).flatten(1))
        return logits


def nin(num_classes: int = 10) -> nn.Module:
    def block(inputs: int, outputs: int, kernel: int, stride: int, padding: int) -> nn.Module:
        return nn.Sequential(
            *(nn.Conv2d(inputs, outputs, kernel, stride, padding), nn.ReLU()),
            *(nn.Conv2d(outputs, outputs, 1), nn.ReLU()),
            *(nn.Conv2d(outputs, outputs, 1), nn.ReLU()),
        )

    return nn.Sequential(
        *(block(1, 96, 11, 4, 0), nn.MaxPool2d(3, 2)),
        *(block(96, 256, 5, 1, 2), nn.MaxPool2d(3, 2)),
        *(block(256, 384, 3, 1, 1), nn.MaxPool2d(3, 2)),
        nn.Dropout(0.5),
        block(384, num_classes, 3, 1, 1),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
    )


@dataclass(frozen=True)
class Reference:
    build: Callable[..., nn.Module]
    recipe: Steps
    labels: tuple[str, ...] | None = None
    dataset: str | None = None
    """What `layerscope train` trains it on: "mnist" or "fashion-mnist"."""


_DIGITS = tuple("0123456789")
_CLOTHES = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")

REFERENCES: dict[str, Reference] = {
    "lenet": Reference(LeNet, Steps((32, 32), grey=True), _DIGITS, "mnist"),
    "lenet-sigmoid": Reference(lenet_sigmoid, Steps((28, 28), grey=True), _DIGITS, "mnist"),
    "alexnet": Reference(AlexNet, Steps((224, 224), mean=(0.5,), std=(0.5,))),
    "nin": Reference(nin, Steps((224, 224), grey=True), _CLOTHES, "fashion-mnist"),
}
