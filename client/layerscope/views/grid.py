"""A finished picture."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Tile(NamedTuple):
    x: int
    y: int
    sample: int
    channel: int
    low: float
    high: float
    dead: bool


@dataclass(frozen=True, eq=False)
class Grid:
    """An encoded picture, and where each channel lies in it. The fields are those of `Grid` in the contract."""

    data: bytes
    format: str
    style: str
    width: int
    height: int
    tile_width: int = 0
    tile_height: int = 0
    columns: int = 0
    x: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    y: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    samples: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    channels: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    low: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))
    high: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))
    dead: NDArray[np.bool_] = field(default_factory=lambda: np.empty(0, np.bool_))
    title: str = ""
    notes: tuple[str, ...] = ()
