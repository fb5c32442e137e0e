"""What `evaluate` and `stream` take."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from layerscope.why.steering import Steering


@dataclass(frozen=True)
class Remote:
    path: str


class StreamOptions(Steering, total=False):
    batch_size: int
    """Default 32. An iterable's batches are taken as they come."""
    ids: Sequence[str | int]
    """A name for each sample, in order."""
    labels: Any
    """A label for each sample, in order."""
    retry: float
    """For how many seconds a lost server is tried again. Default 60."""
    timeout: float | None
    """Seconds for the whole call."""


class RunOptions(StreamOptions, total=False):
    classes: Mapping[str, int] | Mapping[int, int] | Literal["sorted"]
    """The model's class for each label. "sorted" numbers the names as torchvision's ImageFolder does."""
    progress: bool
    """Whether to draw a bar where stderr is a terminal. Default True."""
