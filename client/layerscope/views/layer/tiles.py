"""Channels as numbered tiles: feature maps, volumes by slice, and kernels."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from layerscope.options import GridOptions
from layerscope.views.figure.form import Form
from layerscope.views.figure.page import Figure, Note, health
from layerscope.views.figure.panels import Panels
from layerscope.views.figure.ranges import Ranges, choose, measure_form
from layerscope.views.figure.scale import Scale, fit
from layerscope.views.raster import colours, lettering
from layerscope.views.raster.canvas import Canvas, Tiles
from layerscope.views.raster.colours import Pixels
from layerscope.views.raster.resample import Ints, averaged, ceil_div, evenly, mosaic, square_columns, stretch, within
from layerscope.views.subject import Subject
from layerscope.views.text import range_text

_GAP = 4
_SMALLEST = 32
"""The least side of a tile that can be read and numbered."""


@dataclass(frozen=True)
class Plan:
    """How many tiles are shown, and how large."""

    count: int
    columns: int
    zoom: int
    step: int
    """The side of the blocks that are averaged, for maps too large to show as they are."""


def draw_tiles(subject: Subject, form: Form, options: GridOptions, photos: Pixels | None = None) -> Figure:
    """Every channel that fits, beside each sample's photo if there are any."""
    ranges = measure_form(form)
    coloured = subject.layout == "CIHW" and form.values.shape[2] == 3 and "cmap" not in options
    planes, notes = _planes(subject, form)
    if coloured:
        notes = ["A tile is one filter, with its three inputs as red, green and blue."]
    panels = Panels.plan(form.samples, options, narrowest=110)
    photo_size = (0, 0) if photos is None else within(photos.shape[1:3], panels.height, (panels.width - 12) // 2)
    indent = 0 if photos is None else photo_size[1] + 12
    if photos is not None:
        panels = replace(panels, height=photo_size[0] + 40)
    plan = plan_tiles(form, 1 if coloured else len(planes), panels.width - indent, panels, options)

    shown, choice = choose(form, ranges, plan.count, options.get("sort", "index"))
    values = form.values[:, shown] if choice else form.values
    values = averaged(values if len(planes) == values.shape[2] else values[:, :, planes], plan.step)
    if plan.step > 1:
        notes.append(f"Averaged over blocks of {plan.step}×{plan.step}.")
    # On a shared scale, all but a few first-layer filters are grey smudges.
    colouring: GridOptions = {"scale": "channel", **options, "cmap": "gray"} if coloured else options
    scale = fit(values, ranges, shown, colouring, plain=coloured)

    bodies = []
    for sample, sample_values in enumerate(values):
        entries = scale.paint(sample_values)
        entries = _as_colour(entries) if coloured else entries
        zoomed = stretch(entries, entries.shape[2] * plan.zoom, entries.shape[3] * plan.zoom, axis=2)
        tiles = mosaic(zoomed, square_columns(zoomed.shape[1]), 1, colours.PAPER)
        sheet = tile_sheet(tiles, plan.columns, describe(form, ranges, sample, shown), panels.width - indent, scale)
        body = Canvas()
        if photos is not None:
            body.write(0, 0, "image", muted=True)
            body.framed(1, body.height + 1, stretch(photos[sample], *photo_size))
        body.nest(indent, 0, sheet)
        bodies.append(body)
    return Figure(panels.join(bodies), [*choice, *notes, *scale.notes, *health(ranges, form.noun)], scale)


def describe(form: Form, ranges: Ranges, sample: int, shown: Ints) -> Tiles:
    """What the channels at `shown` hold. Their places are still to be set."""
    at = (sample, shown)
    return Tiles(0, 0, form.samples[sample], form.channels[shown], ranges.low[at], ranges.high[at], ranges.dead[at])


def plan_tiles(form: Form, planes: int, room: int, panels: Panels, options: GridOptions) -> Plan:
    """The greatest zoom at which all channels fit, or else as many as can be read."""
    total, (height, width) = form.values.shape[1], form.values.shape[3:]
    across = square_columns(planes)
    down = ceil_div(planes, across)

    def size(zoom: int, step: int) -> tuple[int, int]:
        return down * (ceil_div(height, step) * zoom + 1) - 1, across * (ceil_div(width, step) * zoom + 1) - 1

    def attempt(zoom: int, step: int, tall: int) -> Plan:
        tile_height, tile_width = size(zoom, step)
        fitting = (room + _GAP - 2) // (max(tile_width, _SMALLEST) + _GAP)
        columns = min(options.get("columns", fitting), total)
        rows = tall // (tile_height + _GAP + lettering.line_height(_label_size(tile_width)))
        # More columns than fit may widen the picture, once the tiles are as small as they get.
        allowed = columns <= fitting or (zoom <= least and tile_width <= 2 * _SMALLEST)
        return Plan(min(total, columns * rows) if allowed else 0, columns, zoom, step)

    least = max(ceil_div(_SMALLEST, max(height * down, width * across)), 3 if form.noun == "filter" else 1)
    asked = "channels" in options or "columns" in options
    tall = panels.tallest if "channels" in options else min(panels.tallest, panels.height * (40 if asked else 13) // 10)
    low, high = least - 1, room // (width * across) + 1
    while high - low > 1:
        middle = (low + high) // 2
        fits = attempt(middle, 1, tall if "columns" in options else min(tall, panels.height * 6 // 5)).count == total
        low, high = (middle, high) if fits else (low, middle)
    plan = attempt(max(low, least), 1, tall)
    if plan.count < total and not asked:  # Some must go in any case, so the rest need not be crowded.
        tall = panels.height
        plan = attempt(least + (max(size(least, 1)) < 40), 1, tall)
    while (
        plan.count < min(total, 12) and max(size(plan.zoom, plan.step)) > 2 * _SMALLEST and plan.step < height * width
    ):
        step = plan.step + (plan.step // 8 + 1) * (plan.zoom == 1)
        plan = attempt(max(1, plan.zoom - 1), step, tall)
    return replace(plan, count=max(1, plan.count), columns=max(1, plan.columns))


def tile_sheet(tiles: Pixels, columns: int, facts: Tiles, room: int = 0, scale: Scale | None = None) -> Canvas:
    """Tiles in rows, each framed and under its channel's number. Dead ones are struck out."""
    count, height, width = tiles.shape[:3]
    size = _label_size(width)
    labels = lettering.numerals(np.asarray(facts.channels), size)
    top = labels.shape[1] + 1
    # Whole zooms leave some room over, which the gaps take up.
    spread = min((room - width - 2) // max(1, columns - 1), width + 12)
    across = max(width + _GAP, labels.shape[2] + 3, spread)
    down = top + height + _GAP - 1
    rows = ceil_div(count, columns)

    def tone(entries: Pixels) -> Pixels:
        return colours.true_colours(entries) if tiles.ndim == 4 else entries

    blank = np.full((down, across), colours.PAPER, np.uint8)
    cell = blank.copy()
    cell[top - 1 : top + height + 1, : width + 2] = colours.RULE
    sheet = np.empty((rows, down, columns, across, *tiles.shape[3:]), np.uint8)
    sheet[:] = np.repeat(tone(cell)[:, None], columns, axis=1)
    cells = sheet.swapaxes(1, 2)
    full, rest = divmod(count, columns)
    for part, y in ((tiles, top), (tone(labels), 0)):
        target = cells[:, :, y : y + part.shape[1], 1 : 1 + part.shape[2]]
        target[:full] = part[: full * columns].reshape(full, columns, *part.shape[1:])
        target[full:, :rest] = part[full * columns :]
    cells[full:, rest:] = tone(blank)
    row, column = np.divmod(np.arange(count), columns)
    dead: NDArray[np.bool_] = np.broadcast_to(facts.dead, count)
    if dead.any():
        cells[row[dead], column[dead], top : top + height, 1 : 1 + width] = tone(struck_out(height, width))

    canvas = Canvas()
    last = max(width, labels.shape[2]) + 2
    canvas.put(0, 0, sheet.reshape(rows * down, columns * across, *tiles.shape[3:])[:, : (columns - 1) * across + last])
    x, y = column * across + 1, row * down + top
    if scale is not None and len(scale.low) > 1 and width >= 100:
        for index, (low, high) in enumerate(zip(scale.low, scale.high, strict=True)):
            text = range_text(low, high)
            room = width - labels.shape[2] - 4
            canvas.write(int(x[index]) + width, int(y[index]) - top, text, size, align=1, muted=True, room=room)
    canvas.record(facts._replace(x=x, y=y), width, height, columns)
    return canvas


def struck_out(height: int, width: int) -> Pixels:
    """The mark of a dead channel."""
    tile = np.full((height, width), colours.DEAD, np.uint8)
    along = np.linspace(0, 1, max(height, width))
    rows, columns = ((along * (length - 1)).round().astype(int) for length in (height, width))
    tile[rows, columns] = tile[rows[::-1], columns] = colours.RULE
    return tile


def _label_size(tile_width: int) -> int:
    return lettering.SMALL if tile_width >= 64 else lettering.TINY


def _planes(subject: Subject, form: Form) -> tuple[Ints, list[Note]]:
    """The slices or kernels that each tile shows."""
    channels, total = form.values.shape[1:3]
    if total == 1:
        return np.arange(1), []
    if subject.is_parameter:
        count = min(total, 64 if form.values.shape[3] * form.values.shape[4] <= 9 else 16)
        which = f"its {total} kernels" if count == total else f"the first {count} of its {total:,} kernels"
        return np.arange(count), [f"A tile is one filter: {which}, row by row."]
    count = min(total, 64 if channels <= 4 else 16)
    which = f"its {total} slices" if count == total else f"{count} evenly spaced slices of {total:,}"
    return evenly(total, count), [f"A tile is one volume: {which}, row by row."]


def _as_colour(entries: Pixels) -> Pixels:
    """Filters × 3 × height × width of grey entries as filters × 1 × height × width × 3."""
    planes = np.moveaxis(entries, 1, -1)
    pixels = colours.palette("gray")[:, 0].take(planes)
    marks = planes.max(axis=-1)
    pixels[marks >= colours.LEVELS] = colours.true_colours(marks[marks >= colours.LEVELS])
    return pixels[:, None]
