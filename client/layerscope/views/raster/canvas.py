"""A drawing surface that grows as things are put on it, and remembers where its tiles are."""

import math
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from layerscope.views.raster import lettering
from layerscope.views.raster.colours import PAPER, RULE, Pixels, true_colours
from layerscope.views.raster.encoding import require_fit

MAX_TILES = 100_000
"""A grid lists no more, so that its description fits in one gRPC message."""


class Tiles(NamedTuple):
    """The per-tile fields of a `Grid`. They broadcast against each other."""

    x: ArrayLike
    y: ArrayLike
    samples: ArrayLike
    channels: ArrayLike
    low: ArrayLike
    high: ArrayLike
    dead: ArrayLike = False


_DTYPES = dict(zip(Tiles._fields, ("int64", "int64", "int64", "int64", "float64", "float64", "bool"), strict=True))


class _Group(NamedTuple):
    """Tiles of one size, whose places count from `left` and `top`."""

    left: int
    top: int
    tiles: Tiles
    width: int
    height: int
    columns: int


@dataclass
class Canvas:
    """Nothing is copied until `pixels`, so canvases nest at no cost."""

    width: int = 0
    height: int = 0
    _patches: list[tuple[int, int, Pixels]] = field(default_factory=list)
    _groups: list[_Group] = field(default_factory=list)

    def put(self, x: int, y: int, pixels: Pixels) -> None:
        self._patches.append((x, y, pixels))
        self.width, self.height = max(self.width, x + pixels.shape[1]), max(self.height, y + pixels.shape[0])

    def nest(self, x: int, y: int, other: "Canvas") -> None:
        self._patches += [(x + dx, y + dy, pixels) for dx, dy, pixels in other._patches]
        self._groups += [group._replace(left=x + group.left, top=y + group.top) for group in other._groups]
        self.width, self.height = max(self.width, x + other.width), max(self.height, y + other.height)

    def fill(self, x: int, y: int, width: int, height: int, entry: int) -> None:
        self.put(x, y, np.full((height, width), entry, np.uint8))

    def framed(self, x: int, y: int, pixels: Pixels) -> None:
        """Puts `pixels` with a line around them, since the colour of zero may be close to the paper's."""
        self.fill(x - 1, y - 1, pixels.shape[1] + 2, pixels.shape[0] + 2, RULE)
        self.put(x, y, pixels)

    def write(
        self,
        x: int,
        y: int,
        text: str,
        size: int = lettering.SMALL,
        *,
        align: float = 0,
        muted: bool = False,
        room: int | None = None,
    ) -> int:
        """Writes a line whose start (`align` 0), middle (0.5) or end (1) is at `x`. Returns where it ends."""
        pixels = lettering.line(text, size, muted=muted, room=room)
        x = max(0, x - round(align * pixels.shape[1]))
        self.put(x, y, pixels)
        return x + int(pixels.shape[1])

    def record(self, tiles: Tiles, width: int, height: int, columns: int) -> None:
        self._groups.append(_Group(0, 0, tiles, width, height, columns))

    def tile_fields(self) -> dict[str, Any]:
        """The recorded tiles, as arguments of `Grid`."""
        if not self._groups:
            return {}
        shapes = [np.broadcast(*group.tiles).shape for group in self._groups]
        counts = [math.prod(shape) for shape in shapes]
        arrays = {name: np.empty(sum(counts), dtype) for name, dtype in _DTYPES.items()}
        for group, shape, count, end in zip(self._groups, shapes, counts, accumulate(counts), strict=True):
            moved = group.tiles._replace(x=np.add(group.tiles.x, group.left), y=np.add(group.tiles.y, group.top))
            for array, values in zip(arrays.values(), moved, strict=True):
                array[end - count : end].reshape(shape)[...] = values
        heights, last = [group.height for group in self._groups], self._groups[-1]
        if min(heights) < max(heights):
            arrays["heights"] = np.repeat(heights, counts)
        sizes = {"tile_width": last.width, "tile_height": max(heights), "columns": last.columns}
        return sizes | {name: array[:MAX_TILES] for name, array in arrays.items()}

    def pixels(self, cmap: str) -> Pixels:
        """Palette entries, unless something was put in true colours."""
        require_fit(self.width, self.height, "png")
        coloured = any(pixels.ndim == 3 for _, _, pixels in self._patches)
        shape = (self.height, self.width)
        sheet = np.full((*shape, 3), 255, np.uint8) if coloured else np.full(shape, PAPER, np.uint8)
        for x, y, pixels in self._patches:
            patch = true_colours(pixels, cmap) if pixels.ndim < sheet.ndim else pixels
            sheet[y : y + patch.shape[0], x : x + patch.shape[1]] = patch
        return sheet


def in_rows(parts: list[Canvas], columns: int, pitch: int, gap: int) -> Canvas:
    """`parts` in rows of `columns`, `pitch` apart, with `gap` between the rows."""
    canvas = Canvas()
    for start in range(0, len(parts), columns):
        y = canvas.height + gap if start else 0
        for column, part in enumerate(parts[start : start + columns]):
            canvas.nest(column * pitch, y, part)
    return canvas
