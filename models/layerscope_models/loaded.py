"""A model with everything that is needed to feed it and to read its output."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image


@dataclass(frozen=True)
class Feed:
    """The arguments of one call of a model, on the CPU."""

    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    tokens: list[list[str]] | None = None
    """For prompts: each token as people read it, padding included."""
    mask: torch.Tensor | None = None
    """For prompts: bool, prompts × tokens, False at padding."""


class ImageRecipe(Protocol):
    """`str()` describes the recipe in one line, as it does for the next two."""

    def __call__(self, images: Sequence[Image.Image]) -> Feed: ...

    def pixels(self, batch: torch.Tensor) -> NDArray[np.uint8]:
        """Undoes the normalisation of an N × C × H × W batch on the CPU, giving N × H × W × 3 in true colours."""


class TextRecipe(Protocol):
    def __call__(self, prompts: Sequence[str]) -> Feed: ...


class SoundRecipe(Protocol):
    def __call__(self, waveforms: Sequence[NDArray[np.float32]], rate: int) -> Feed: ...


@dataclass(frozen=True)
class LoadedModel:
    module: torch.nn.Module
    spec: str
    weights: str
    """Where the weights came from, for people to read: "untrained" if they are random."""
    untrained: bool = False
    image: ImageRecipe | None = None
    text: TextRecipe | None = None
    sound: SoundRecipe | None = None
    labels: Sequence[str] | None = None
    example: Callable[[], Feed] | None = None
    """Makes a valid blank batch of one, where the loader knows how."""
