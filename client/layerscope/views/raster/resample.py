"""Making arrays larger, smaller and squarer."""

import math
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from layerscope.views.raster.colours import Pixels

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.int64]
T = TypeVar("T", bound=np.generic)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def stretch(array: NDArray[T], height: int, width: int, axis: int = 0) -> NDArray[T]:
    """Resizes `axis` and the next by nearest neighbour."""
    for along, length in ((axis + 1, width), (axis, height)):
        if length != array.shape[along]:
            at = (2 * np.arange(length) + 1) * array.shape[along] // (2 * length)
            array = array.take(at, axis=along, mode="clip")
    return array


def within(size: tuple[int, ...], room_height: int, room_width: int) -> tuple[int, int]:
    """The greatest size of the same shape that fits, at a whole zoom if it is larger."""
    height, width = size
    factor = min(room_height / height, room_width / width)
    factor = math.floor(factor) or factor
    return max(1, int(height * factor)), max(1, int(width * factor))


def averaged(values: Floats, step: int) -> Floats:
    """The mean of each block of `step` × `step` in the last two axes. A NaN marks its whole block."""
    for axis in (-2, -1) if step > 1 else ():
        starts = np.arange(0, values.shape[axis], step)
        sizes = np.diff(starts, append=values.shape[axis]).reshape(-1, *[1] * (-1 - axis))
        values = np.add.reduceat(values / step, starts, axis) * (step / sizes).astype(values.dtype)
    return values


def envelope(values: Floats, step: int, axis: int) -> tuple[Floats, Floats]:
    """The least and greatest of each run of `step` along `axis`."""
    runs = np.moveaxis(values, axis, 0)
    low, high = runs[::step].copy(order="K"), runs[::step].copy(order="K")
    for offset in range(1, step):
        part = runs[offset::step]
        np.minimum(low[: len(part)], part, out=low[: len(part)])
        np.maximum(high[: len(part)], part, out=high[: len(part)])
    return np.moveaxis(low, 0, axis), np.moveaxis(high, 0, axis)


def extremes(values: Floats, row_step: int, column_step: int) -> Floats:
    """The value of greatest magnitude in each block of the last two axes. A mean would cancel signed values."""
    for axis, step in ((-2, row_step), (-1, column_step)):
        if step > 1:
            low, high = envelope(values, step, axis)
            values = np.where(high >= -low, high, low)
    return values


def mosaic(tiles: Pixels, columns: int, gap: int, background: int) -> Pixels:
    """Sheets × tiles × height × width, and perhaps colour, as one picture a sheet, with `gap` between tiles."""
    sheets, count, height, width, *colour = tiles.shape
    if count == 1:
        return tiles[:, 0]
    rows = ceil_div(count, columns)
    cells = np.full((sheets, rows, height + gap, columns, width + gap, *colour), background, np.uint8)
    places = cells[:, :, :height, :, :width].swapaxes(2, 3)
    full = count // columns
    places[:, :full] = tiles[:, : full * columns].reshape(sheets, full, columns, height, width, *colour)
    places[:, full:, : count - full * columns] = tiles[:, None, full * columns :]
    whole = cells.reshape(sheets, rows * (height + gap), columns * (width + gap), *colour)
    return whole[:, : whole.shape[1] - gap, : whole.shape[2] - gap]


def folded(entries: Pixels, columns: int, background: int) -> Pixels:
    """A vector as rows of `columns`."""
    return np.pad(entries, (0, -len(entries) % columns), constant_values=background).reshape(-1, columns)


def place(value: float, low: float, high: float, length: int) -> int:
    """Where `value` lies on an axis from `low` at 0 to `high` at `length`. Halves, because a range can overflow."""
    return round(min(max((value / 2 - low / 2) / (high / 2 - low / 2 or 1), 0), 1) * length)


def evenly(total: int, most: int) -> Ints:
    """At most `most` positions out of `total`, evenly spaced from the first to the last."""
    return np.linspace(0, total - 1, min(total, most)).round().astype(np.int64)


def square_columns(count: int) -> int:
    return math.isqrt(count - 1) + 1
