"""What a scan of a tensor finds, and the choices that both kinds of scan make alike."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_LARGEST, _TINY = float(np.finfo(np.float64).max), float(np.finfo(np.float64).tiny)


class Scan(NamedTuple):
    low: float
    high: float
    centre: float
    unit: float
    total: float
    squares: float
    """The sum, and the sum of squares, of `(value - centre) / unit` over the finite values."""
    nan: int
    zeros: int
    edges: NDArray[np.float64]
    counts: NDArray[np.int64]


def plan(low: Any, high: Any, steps: Any) -> tuple[Any, Any, Any]:
    """The edges, centre and unit for a finite range. `steps` is 0 to the number of bins. All are numpy's or torch's.

    The edges are as `np.histogram` places them, but a constant too large for its ±0.5 to show gets a wider margin.
    Moments are taken about the point of the range nearest zero, which loses least, in a unit that cannot overflow.
    """
    margin = (abs(low) * 1e-9).clip(0.5, None) * (low == high)
    # In halves, which is exact, so that a range wider than float64's largest value does not overflow.
    first, last = (
        (end / 2 + side * margin / 2).clip(-_LARGEST / 2, _LARGEST / 2) for end, side in ((low, -1), (high, 1))
    )
    edges = steps * ((last - first) / (len(steps) - 1)) + first
    edges[-1] = last
    return edges * 2, (low * 0).clip(low, high), abs(low).clip(abs(high), None).clip(_TINY, None)
