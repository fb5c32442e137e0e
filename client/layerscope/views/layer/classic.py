"""The three classic recipes: grey tiles on black, with no zoom and no text."""

from dataclasses import dataclass, replace

import numpy as np

from layerscope.options import GridOptions
from layerscope.views.figure.form import Form
from layerscope.views.figure.page import Heading, non_finite
from layerscope.views.figure.ranges import Ranges, choose, measure_form, tame
from layerscope.views.figure.scale import quantise
from layerscope.views.grid import Grid
from layerscope.views.raster.canvas import Canvas, Tiles
from layerscope.views.raster.colours import Pixels
from layerscope.views.raster.encoding import MAX_PIXELS, MAX_SIDE, encode
from layerscope.views.raster.resample import Floats, Ints, ceil_div, extremes, folded, square_columns, stretch
from layerscope.views.subject import Subject

PADDING = 2
_STANDARDIZED_CHANNELS = 10
LEAST_RANGE = 1e-5  # torchvision divides by no less.
_SHORTEST, _LONGEST = 128, 2048  # The sides of the one tile that a tensor with no feature maps becomes.


@dataclass(frozen=True)
class Sheet:
    """Where tiles lie: samples side by side, each as rows of `columns`."""

    samples: int
    count: int
    height: int
    width: int
    columns: int

    @property
    def padding(self) -> int:
        return 0 if self.count == self.samples == 1 else PADDING  # torchvision returns a single image as it is.

    def blank(self) -> Pixels:
        rows, columns, padding = ceil_div(self.count, self.columns), self.samples * self.columns, self.padding
        return np.zeros(
            (padding + rows * (self.height + padding), padding + columns * (self.width + padding)), np.uint8
        )

    def corners(self) -> tuple[Ints, Ints]:
        """The x of samples × tiles, and the y of one sample's tiles."""
        row, column = np.divmod(np.arange(self.count), self.columns)
        column = np.arange(0, self.samples * self.columns, self.columns)[:, None] + column
        return self.padding + column * (self.width + self.padding), self.padding + row * (self.height + self.padding)

    def paste(self, tiles: Pixels) -> Pixels:
        """The picture of samples × tiles × height × width."""
        pixels, padding, (full, rest) = self.blank(), self.padding, divmod(self.count, self.columns)
        cells = pixels[padding:, padding:].reshape(
            -1, self.height + padding, self.samples, self.columns, self.width + padding
        )
        places = cells[:, : self.height, :, :, : self.width].transpose(2, 0, 3, 1, 4)
        places[:, :full] = tiles[:, : full * self.columns].reshape(places[:, :full].shape)
        places[:, full:, :rest] = tiles[:, None, full * self.columns :]
        return pixels

    def publish(self, pixels: Pixels, tiles: Tiles, title: str, notes: tuple[str, ...], options: GridOptions) -> Grid:
        canvas, format = Canvas(), options.get("format", "png")
        canvas.record(tiles, self.width, self.height, self.columns)
        data, (height, width) = encode(pixels, format), pixels.shape
        return Grid(data, format, options["style"], width, height, title=title, notes=notes, **canvas.tile_fields())


def draw_classic(subject: Subject, form: Form, options: GridOptions) -> Grid:
    style = options["style"]
    # torchvision's recipe is kept exactly wherever it applies, even to maps of one pixel.
    has_maps = form.kind == "maps" or (style == "make_grid" and "H" in subject.layout and "W" in subject.layout)
    form, columns = _fitted(_as_tiles(form, options), options) if has_maps else (_as_one_tile(form), 1)
    ranges = measure_form(form)
    levels = _standardized(form.values, ranges) if style == "standardized" else _min_to_max(form.values, ranges)
    tiles = levels[:, :, 0]
    if not has_maps:
        if form.kind == "vector":
            tiles = np.array([[folded(tile.reshape(-1), square_columns(form.area), 0)] for tile in tiles])
        zooms = [ceil_div(_SHORTEST, side) for side in tiles.shape[2:]]
        zooms = [min(zooms)] * 2 if form.kind == "vector" else zooms
        tiles = stretch(tiles, tiles.shape[2] * zooms[0], tiles.shape[3] * zooms[1], axis=2)

    samples, count, height, width = tiles.shape
    sheet = Sheet(samples, count, height, width, columns)
    facts = Tiles(*sheet.corners(), form.samples[:, None], form.channels, ranges.low, ranges.high, ranges.dead)
    notes = (*form.notes, *(f"{key.text[:-1]}, drawn black." for key in non_finite(ranges.nan, ranges.inf)))
    return sheet.publish(sheet.paste(tiles), facts, str(Heading.of(subject)), notes, options)


def _as_tiles(form: Form, options: GridOptions) -> Form:
    """The channels in the order asked for, with each slice or kernel as a tile of its own."""
    if options.get("sort", "index") != "index":
        order, notes = choose(form, measure_form(form), len(form.channels), options["sort"])
        form = replace(form, values=form.values[:, order], channels=form.channels[order], notes=(*form.notes, *notes))
    samples, _, planes, height, width = form.values.shape
    count = _STANDARDIZED_CHANNELS if options["style"] == "standardized" and "channels" not in options else None
    values = form.values.reshape(samples, -1, 1, height, width)[:, :count]
    return replace(form, values=values, channels=form.channels.repeat(planes)[:count])


def _as_one_tile(form: Form) -> Form:
    """A tensor with no feature maps. Drawn by the recipe, it would be a line or a column of flat dots."""
    values = form.values[:, :, 0, 0]
    values = values if form.kind in ("matrix", "signal") else values.swapaxes(1, 2)
    longest = _LONGEST**2 // len(values) if form.kind == "vector" else _LONGEST // square_columns(len(values))
    steps = [ceil_div(side, longest) for side in values.shape[1:]]
    note = "There are no feature maps, so the whole tensor is one tile"
    note += f", with the greatest magnitude in each block of {steps[0]}×{steps[1]}." if steps != [1, 1] else "."
    values = extremes(values, *steps)[:, None, None]
    return replace(form, values=values, channels=np.array([-1]), noun="map", notes=(*form.notes, note))


def fit_sheet(samples: int, total: int, height: int, width: int, options: GridOptions) -> tuple[Sheet, int]:
    """As many of `total` tiles as a picture file can hold, and the step through their pixels that this takes."""
    wanted = {"make_grid": 8, "square": square_columns(total), "standardized": total}[options["style"]]
    side = MAX_SIDE[options.get("format", "png")] - PADDING
    step = max(ceil_div(height, side // 2), ceil_div(width * samples, side // 2))
    step = max(step, square_columns(ceil_div(height * width * samples, MAX_PIXELS // 2)))
    down, across = ceil_div(height, step) + PADDING, (ceil_div(width, step) + PADDING) * samples
    most = (MAX_PIXELS - 1_000_000) // (down * across)
    columns = max(1, min(options.get("columns", wanted), total, side // across, most))
    count = min(total, max(1, min(side // down, most // columns)) * columns)
    return Sheet(samples, count, ceil_div(height, step), ceil_div(width, step), columns), step


def _fitted(form: Form, options: GridOptions) -> tuple[Form, int]:
    """What `fit_sheet` has room for, and the tiles in a row."""
    samples, total, _, height, width = form.values.shape
    sheet, step = fit_sheet(samples, total, height, width, options)
    count = sheet.count
    notes = [f"The first {count:,} of {total:,} tiles: a picture holds no more."] * (count < total)
    notes += [f"Every {step} pixels of a side are drawn as one: a picture holds no more."] * (step > 1)
    values = form.values[:, :count, :, ::step, ::step]
    return replace(form, values=values, channels=form.channels[:count], notes=(*form.notes, *notes)), sheet.columns


def _min_to_max(values: Floats, ranges: Ranges) -> Pixels:
    low = np.nan_to_num(ranges.low.reshape(-1))
    levels = quantise(values, low, np.fmax(ranges.high.reshape(-1), low + LEAST_RANGE), 256, clip=False)
    if ranges.broken.any():
        levels[~np.isfinite(values)] = 0
    return levels


def _standardized(values: Floats, ranges: Ranges) -> Pixels:
    finite = np.isfinite(values)
    tamed = tame(values, ranges)[0].astype(np.float64)
    count = np.maximum(finite.sum(axis=(3, 4), keepdims=True), 1)
    centred = (tamed - tamed.sum(axis=(3, 4), keepdims=True) / count) * finite
    std = np.sqrt(np.square(centred).sum(axis=(3, 4), keepdims=True) / count)
    std[(ranges.low == ranges.high) | (std[:, :, 0, 0, 0] == 0)] = np.inf  # A constant channel is mid-grey.
    levels: Pixels = ((centred / std * 64 + 128).clip(0, 255).round() * finite).astype(np.uint8)
    return levels
