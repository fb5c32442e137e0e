"""A drawing surface that grows as things are put on it, and remembers where its tiles are."""

from dataclasses import dataclass, field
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


@dataclass
class Canvas:
    """Nothing is copied until `pixels`, so canvases nest at no cost."""

    width: int = 0
    height: int = 0
    _patches: list[tuple[int, int, Pixels]] = field(default_factory=list)
    _tiles: list[tuple[int, int, Tiles]] = field(default_factory=list)
    _geometry: dict[str, int] = field(default_factory=dict)

    def put(self, x: int, y: int, pixels: Pixels) -> None:
        self._patches.append((x, y, pixels))
        self.width, self.height = max(self.width, x + pixels.shape[1]), max(self.height, y + pixels.shape[0])

    def nest(self, x: int, y: int, other: "Canvas") -> None:
        self._patches += [(x + dx, y + dy, pixels) for dx, dy, pixels in other._patches]
        self._tiles += [(x + dx, y + dy, tiles) for dx, dy, tiles in other._tiles]
        self._geometry |= other._geometry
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
        self._tiles.append((0, 0, tiles))
        self._geometry = {"tile_width": width, "tile_height": height, "columns": columns}

    def tile_fields(self) -> dict[str, Any]:
        """The recorded tiles, as arguments of `Grid`."""
        if not self._tiles:
            return {}
        moved = [np.broadcast_arrays(np.add(tiles.x, x), np.add(tiles.y, y), *tiles[2:]) for x, y, tiles in self._tiles]
        dtypes = ("int64", "int64", "int64", "int64", "float64", "float64", "bool")
        columns = zip(Tiles._fields, dtypes, zip(*moved, strict=True), strict=True)
        return self._geometry | {
            name: np.concatenate(parts, axis=None, dtype=dtype)[:MAX_TILES] for name, dtype, parts in columns
        }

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
