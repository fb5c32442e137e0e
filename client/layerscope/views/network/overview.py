"""A whole network on one sheet: a few telling channels of each layer, in execution order."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from layerscope.options import GridOptions
from layerscope.views.figure.form import Form, arrange
from layerscope.views.figure.page import Figure, Heading, Note, body_width, non_finite, tallest_body
from layerscope.views.figure.ranges import Ranges, choose, measure, measure_form
from layerscope.views.figure.scale import Scale, fit
from layerscope.views.layer.bars import MOST_BARS, Axis, bar_chart, class_label, greatest, middle
from layerscope.views.layer.default import input_photos
from layerscope.views.layer.heat import fold_columns, token_rows
from layerscope.views.layer.tiles import struck_out
from layerscope.views.raster import colours, lettering
from layerscope.views.raster.canvas import Canvas, in_rows
from layerscope.views.raster.colours import Pixels
from layerscope.views.raster.resample import Floats, averaged, ceil_div, evenly, extremes, folded, stretch
from layerscope.views.subject import Subject
from layerscope.views.text import count_text, range_text, shape_text

_MOST_TILES = 6
_SIDE = 128
"""The most pixels of a side that a panel keeps."""
_GAP = 20


class Thumbnail(NamedTuple):
    position: int
    """Its place among those that are shown. Index order lets the eye follow a channel from layer to layer."""
    label: str
    pixels: Pixels | None
    """None for a dead channel."""


@dataclass(frozen=True)
class Panel:
    """The little that the sheet needs of one tensor. It holds tiles, a strip or bars."""

    heading: Heading
    shape: str
    reach: str = ""
    cmap: str = colours.SEQUENTIAL
    tiles: list[Thumbnail] = field(default_factory=list)
    """Those that most deserve a place come first."""
    strip: Pixels | None = None
    bars: tuple[list[str], Floats] | None = None
    base: float = 0
    """Where the bars start."""
    nan: int = 0
    inf: int = 0
    guessed: bool = False
    samples: tuple[int, ...] = (0,)


def make_panel(subject: Subject, options: GridOptions) -> Panel:
    panel = Panel(Heading(subject.name, subject.type, subject.untrained), shape_text(subject.shape))
    if subject.values.size == 0:
        return replace(panel, reach="empty")
    form = arrange(subject)
    form = replace(form, values=form.values[:_MOST_TILES], samples=form.samples[:_MOST_TILES])
    ranges = measure_form(form)
    panel = replace(panel, nan=ranges.nan, inf=ranges.inf, guessed="?" in subject.layout)
    panel = replace(panel, samples=tuple(form.samples.tolist()))
    if form.kind == "maps":
        return _with_tiles(panel, subject, form, ranges, options)
    values = form.values[0, :, 0, 0]
    if form.kind == "tokens":
        values = values[:, list(token_rows(form, 0))]
    if form.kind in ("vector", "tokens") and (subject.labels or (form.kind == "vector" and len(values) <= MOST_BARS)):
        top = greatest(values[:, -1], min(4, len(values)))
        bars = [class_label(channel, subject.labels) for channel in form.channels[top]], values[top, -1]
        reach = ("last token's " if form.kind == "tokens" else "") + "greatest, from the median"
        return replace(panel, bars=bars, base=middle(values[:, -1]), reach=reach)
    values = values.T if form.kind in ("vector", "tokens") else values
    longest = 8192 if form.kind == "vector" else 2 * _SIDE
    values = extremes(values, ceil_div(len(values), _SIDE // 2), ceil_div(values.shape[1], longest))[None, None]
    scale = fit(values, measure(values), np.arange(1), options)
    strip = scale.paint(values[0])[0]
    if form.kind == "vector":
        strip = folded(strip[0], fold_columns(strip.size, 4), colours.PAPER)
    return replace(panel, strip=strip, cmap=scale.cmap, reach=_reach(scale))


def _with_tiles(panel: Panel, subject: Subject, form: Form, ranges: Ranges, options: GridOptions) -> Panel:
    # By default the channels that vary most: the greatest energy often belongs to a flat one.
    sort = options.get("sort", "std" if subject.channels is None else "index")
    shown = choose(form, ranges, len(form.channels), sort)[0][:_MOST_TILES]
    values = form.values[:, shown, form.values.shape[2] // 2]
    values = averaged(values, ceil_div(max(values.shape[2:]), _SIDE))
    scale = fit(values, ranges, shown, options)
    painted = [scale.paint(sample) for sample in values]
    suffixes = [f" · s{sample}" * (len(values) > 1) for sample in form.samples]
    tiles = [
        Thumbnail(
            index if "sort" in options else at,
            f"{channel if channel >= 0 else ''}{suffix}",
            None if ranges.dead[sample, at] else painted[sample][index],
        )
        for index, (at, channel) in enumerate(zip(shown, form.channels[shown], strict=True))
        for sample, suffix in enumerate(suffixes)
    ]
    if (photos := input_photos(subject, form)) is not None:
        step = ceil_div(max(photos.shape[1:3]), 2 * _SIDE)
        tiles[:0] = [
            Thumbnail(-1, f"image{end}", photo[::step, ::step].copy())
            for end, photo in zip(suffixes, photos, strict=False)
        ]
    return replace(panel, tiles=tiles[:_MOST_TILES], cmap=scale.cmap, reach=_reach(scale))


def _reach(scale: Scale) -> str:
    if len(scale.low) > 1:
        return ""
    return range_text(scale.low[0], scale.high[0]) + ", sqrt" * (scale.curve != "linear")


def draw_sheet(panels: Sequence[Panel], options: GridOptions) -> tuple[Heading, Figure]:
    total, room = len(panels), body_width(options)
    samples = max((panel.samples for panel in panels), key=len, default=(0,))
    ideal, count = (480, 6) if total <= 14 or len(samples) > 1 else (232, 3) if total <= 240 else (184, 5)
    columns = min(options.get("columns", max(1, round(room / ideal))), max(1, room // 90))
    width = (room + _GAP) // columns - _GAP
    count = min(_MOST_TILES, max(count, width // 100))
    side = (width + 3) // count - 5
    most = tallest_body(options) // (side + 56) * columns
    notes: list[Note] = [
        f"In order, row by row: the top channels by {options.get('sort', 'std')}, each layer on its own scale."
        if "channels" not in options and options.get("sort") != "index" and any(panel.tiles for panel in panels)
        else "In order, row by row."
    ]
    if isinstance(options.get("scale", "layer"), str) and options.get("scale") != "channel":
        notes.append("Outliers are clipped by percentile; “sqrt” marks a square-root scale.")
    if len(samples) > 1:
        notes.append("A layer with no feature maps shows the first sample alone.")
    if total > most:
        notes.append(f"{most:,} evenly spaced layers of {total:,}.")
    if guessed := sum(panel.guessed for panel in panels):
        notes.append(f"A ? marks {count_text(guessed, 'layout')} drawn by a guess.")
    notes += non_finite(sum(panel.nan for panel in panels), sum(panel.inf for panel in panels))
    kept = [panels[index] for index in evenly(total, most)]

    body = _legend(panels, room)
    cells = [_cell(panel, width, side, count) for panel in kept]
    body.nest(0, body.height + 10, in_rows(cells, columns, width + _GAP, 10))
    details = count_text(total, "layer") + f" · sample {', '.join(map(str, samples))}" * (samples != (0,))
    return Heading("overview", details, any(panel.heading.untrained for panel in panels)), Figure(body, notes)


def _legend(panels: Sequence[Panel], room: int) -> Canvas:
    canvas = Canvas()
    ramp = np.linspace(0, colours.LEVELS - 1, min(110, room // 6)).astype(np.uint8)
    for cmap in sorted({panel.cmap for panel in panels if panel.tiles or panel.strip is not None}):
        start, end = ("negative", "positive") if cmap == colours.DIVERGING else ("low", "high")
        x = canvas.write(canvas.width + 20 * bool(canvas.width), 0, start, lettering.TINY, muted=True) + 5
        canvas.framed(x, 2, colours.true_colours(np.tile(ramp, (8, 1)), cmap))
        canvas.write(canvas.width + 4, 0, end, lettering.TINY, muted=True)
    return canvas


def _cell(panel: Panel, width: int, side: int, count: int) -> Canvas:
    cell = Canvas()
    roomy = width > 200
    end = cell.write(0, 0, panel.heading.name, lettering.BODY if roomy else lettering.SMALL, room=width)
    kind = lettering.line(panel.heading.details, lettering.TINY, muted=True)
    if end + 8 + kind.shape[1] <= width:
        cell.put(width - kind.shape[1], 2 + roomy, kind)
    y = cell.height
    broken = " NaN" * bool(panel.nan) + " Inf" * bool(panel.inf)
    reach = lettering.line(panel.reach + broken, lettering.TINY, muted=not broken, room=width * 3 // 5)
    cell.put(width - reach.shape[1], y, reach)
    cell.write(0, y, panel.shape + " ?" * panel.guessed, lettering.TINY, muted=True, room=width - reach.shape[1] - 6)
    y = cell.height + 2
    if panel.strip is not None:
        cell.framed(1, y, colours.true_colours(stretch(panel.strip, side, width - 2), panel.cmap))
    if panel.bars is not None:
        (texts, values), rows = panel.bars, max(1, side // 18)
        axis = Axis.fit(values, panel.base, {})
        cell.nest(0, y, bar_chart(texts[:rows], values[:rows], axis, width, 18)[0])
    for index, (_, label, tile) in enumerate(sorted(panel.tiles[:count], key=lambda tile: tile.position)):
        x = 1 + index * (width - side - 2) // (count - 1)
        pixels = struck_out(side, side) if tile is None else _fill_square(tile, side, panel.cmap)
        cell.framed(x, y, pixels)
        cell.write(x, y + len(pixels) + 1, label, lettering.TINY, muted=True, room=side)
    return cell


def _fill_square(tile: Pixels, side: int, cmap: str) -> Pixels:
    """True colours, with the longer side `side` pixels long."""
    height, width = (max(min(side, 8), length * side // max(tile.shape[:2])) for length in tile.shape[:2])
    pixels = colours.true_colours(tile, cmap) if tile.ndim == 2 else tile
    if len(tile) <= height or (tile.ndim == 2 and tile.max() >= colours.LEVELS):
        return stretch(pixels, height, width)
    return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BOX))
