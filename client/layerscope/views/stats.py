"""The statistics of one tensor."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Stats:
    """Counts over all elements; moments and a histogram over the finite ones (NaN where there is none)."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    count: int
    nan: int
    inf: int
    zeros: int
    min: float
    max: float
    mean: float
    std: float
    counts: NDArray[np.int64]
    edges: NDArray[np.float64]
    channels: int | None = None
    dead: int | None = None
    """How many of the `channels`, or of a parameter's filters, are dead. None where that was not counted."""
    untrained: bool = False
