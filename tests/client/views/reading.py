"""Reads values back out of pictures, with matplotlib's colour maps as the oracle."""

import matplotlib
import numpy as np

from layerscope.views.raster import lettering
from layerscope.views.raster.colours import true_colours

NAN, INF, DEAD = (0, 255, 0), (255, 0, 255), (213, 216, 220)
HOSTILE = [
    "<script>alert(1)</script>",
    "file",
    "File",
    "CON",
    "слой",
    "层一",
    "层二",
    "a\\b",
    "\x1b[31m",
    "=1+1",
    "n" * 300,
]


def crops(grid):
    pixels = np.asarray(grid.image)
    return [pixels[tile.y : tile.y + grid.tile_height, tile.x : tile.x + grid.tile_width] for tile in grid.tiles]


def cells(crop, rows, columns):
    """The colour at the centre of each cell."""
    at = [
        (2 * np.arange(count) + 1) * size // (2 * count)
        for count, size in zip((rows, columns), crop.shape[:2], strict=True)
    ]
    return crop[np.ix_(*at)]


def shares(colours, cmap):
    """Where each colour lies along the colour map, from 0 to 1."""
    table = matplotlib.colormaps[cmap](np.linspace(0, 1, 256))[:, :3] * 255
    return np.square(colours[..., None, :] - table).sum(axis=-1).argmin(axis=-1) / 255


def has(pixels, colour):
    return (np.asarray(pixels) == colour).all(axis=-1)


def says(grid, text, size=lettering.SMALL, *, muted=False):
    """The picture holds this very text."""
    wanted = true_colours(lettering.line(text, size, muted=muted))[..., 0]
    pixels = np.ascontiguousarray(np.asarray(grid.image)[..., 0])
    row = int(wanted.std(axis=1).argmax())
    flat, start = pixels.tobytes(), -1
    while (start := flat.find(wanted[row].tobytes(), start + 1)) >= 0:
        y, x = divmod(start, grid.width)
        if np.array_equal(pixels[y - row : y - row + wanted.shape[0], x : x + wanted.shape[1]], wanted):
            return True
    return False


def states(grid, words):
    """A note has these words, and they are in the picture too."""
    return any(words in note for note in grid.notes) and says(grid, words, muted=True)
