"""What a view is given to draw."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

DEAD = 1e-6
"""A channel is dead if its range is at most this share of its layer's; a filter, if its greatest magnitude is."""


class Patches(NamedTuple):
    """How a token axis folds into a picture: `prefix` tokens such as the class token, then the patches row by row."""

    prefix: int
    rows: int
    columns: int


@dataclass(frozen=True)
class Subject:
    """One tensor on the host, already reduced, and what is known about it."""

    name: str
    values: NDArray[np.floating[Any]]
    """float32 or float64, in any memory order. Other views share it, so never write to it."""
    layout: str
    """A letter for each axis of `values`, as `Result.layout` in the contract. Any of them may be `?`."""
    shape: tuple[int, ...]
    """The shape before any reduction, for the title."""
    type: str = ""
    """The class of the module."""
    samples: Sequence[int] | None = None
    """The number in the whole batch of each entry of the N axis, where some were picked."""
    channels: Sequence[int] | None = None
    """The same for the C axis: set only where the caller picked channels."""
    patches: Patches | None = None
    """Set where the T axis is known to hold an image's patches in order."""
    tokens: Sequence[Sequence[str | None]] | None = None
    """The text of each entry of the T axis, for each sample in `values`. None at padding."""
    labels: Sequence[str] | None = None
    """Set where the C axis holds class scores: a label for each class of the whole tensor."""
    pixels: NDArray[np.uint8] | None = None
    """The image that the model saw, cropped and in true colours, for each sample in `values`: N × H × W × 3."""
    is_input: bool = False
    """This is the model's own input, which `pixels` shows if it was an image."""
    is_parameter: bool = False
    untrained: bool = False
