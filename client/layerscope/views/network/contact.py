"""The files of the standardized recipe: one for each channel, and a contact sheet."""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path

import numpy as np

from layerscope.views.figure.page import Figure, Heading, body_width, publish, tallest_body
from layerscope.views.files import numbered_names, write_atomic
from layerscope.views.grid import Format, Grid
from layerscope.views.raster import lettering
from layerscope.views.raster.canvas import Canvas
from layerscope.views.raster.colours import Pixels
from layerscope.views.raster.encoding import encode
from layerscope.views.raster.resample import ceil_div, stretch
from layerscope.views.text import count_text

_NAMES = 170
_MOST_COLUMNS = 32


def save_channels(grids: Mapping[str, Grid], folder: Path, untrained: bool) -> list[Path]:
    """The time comes first in each name, so that the steps of a training run can share a folder."""
    time = datetime.now().strftime("%Y%m%d-%H%M%S-%f")
    paths = []
    for layer, grid in zip(numbered_names(grids), grids.values(), strict=True):
        seen: Counter[str] = Counter()
        for tile, pixels in zip(grid.tiles, _crops(grid), strict=True):
            channel = f"c{tile.channel}" if tile.channel >= 0 else "all"
            channel += f"_s{tile.sample}" if grid.samples.any() else ""
            seen[channel] += 1  # A volume has a tile for each slice of a channel.
            channel += f"_{seen[channel]}" if seen[channel] > 1 else ""
            paths.append(write_atomic(folder / f"{time}_{layer}_{channel}{grid.suffix}", encode(pixels, grid.format)))
    sheet = contact_sheet(grids, untrained, "png")
    return [*paths, sheet.save(folder / f"{time}_sheet.png")]


def contact_sheet(grids: Mapping[str, Grid], untrained: bool, format: Format) -> Grid:
    """The input's channels, then a row for each layer."""
    names = sorted(grids, key=lambda name: not name.startswith("@input"))
    most = max(len(grid.x) for grid in grids.values())
    columns = min(max(most, 10), _MOST_COLUMNS)
    pitch = max(4, min((body_width({}) - _NAMES) // columns, tallest_body({}) // len(names)))
    side, line = pitch - 3, lettering.line_height(lettering.SMALL)
    body = Canvas()
    for row, name in enumerate(names):
        if row % ceil_div(line, pitch) == 0:
            body.write(0, row * pitch + max(0, side - line) // 2, name, room=_NAMES - 8)
        for column, pixels in enumerate(_crops(grids[name])[:columns]):
            height, width = (max(1, length * side // max(pixels.shape)) for length in pixels.shape)
            body.put(_NAMES + column * pitch, row * pitch, stretch(pixels, height, width)[..., None].repeat(3, axis=2))
    notes = ["Each channel is mapped to mean 128 and std 64."]
    notes += [f"The first {columns} tiles of each layer."] * (most > columns)
    heading = Heading("standardized", count_text(len(names), "layer"), untrained)
    return publish(heading, Figure(body, notes), {"format": format}, "standardized")


def _crops(grid: Grid) -> list[Pixels]:
    pixels = np.asarray(grid.image.convert("L"))
    return [pixels[y : y + grid.tile_height, x : x + grid.tile_width] for x, y in zip(grid.x, grid.y, strict=True)]
