"""A model with everything that is needed to feed it and to read its output."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from layerscope_models.errors import BadInput, TooLarge

Activation = Literal["softmax", "sigmoid", "exp", "none"]
Predicts = Literal["classes", "next_token", "next_decoder_token", "nothing"]


@dataclass(frozen=True)
class Feed:
    """The arguments of one call of a model, on the CPU."""

    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    tokens: list[list[str]] | None = None
    """For prompts: each token as people read it, padding included."""
    mask: torch.Tensor | None = None
    """For prompts: bool, prompts × tokens, False at padding."""
    samples: int | None = None
    """Set where it is not the number of things that were sent: the frames of a clip are one sample."""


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
class TokenLimits:
    """What one argument of token ids may hold. On CUDA an id out of range would take the whole device down."""

    vocabulary: int | None = None
    length: int | None = None

    def check(self, name: str, ids: torch.Tensor) -> None:
        if self.length and ids.ndim and ids.shape[-1] > self.length:
            raise TooLarge(f"{name} has {ids.shape[-1]} tokens and the model takes {self.length}: shorten it")
        if self.vocabulary and ids.numel():
            for value in map(int, ids.long().aminmax()):
                if not 0 <= value < self.vocabulary:
                    raise BadInput(
                        f"{name} holds the id {value}, and the model knows 0 to {self.vocabulary - 1}: "
                        "use the model's own tokenizer, or send text"
                    )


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
    predicts: Predicts | None = None
    """None where only the output's shape can tell."""
    activation: Activation | None = None
    """What turns the output into probabilities. None where only the output's values can tell."""
    limits: Mapping[str | int, TokenLimits] = field(default_factory=dict)
    """By the keyword or the position of an argument."""

    def check(self, feed: Feed) -> None:
        """Refuses token ids that the model cannot take."""
        arguments: list[tuple[str | int, Any]] = [*enumerate(feed.args), *feed.kwargs.items()]
        for key, value in arguments:
            if key in self.limits and isinstance(value, torch.Tensor) and not value.is_floating_point():
                self.limits[key].check(key if isinstance(key, str) else "the input", value)
