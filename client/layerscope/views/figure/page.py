"""The frame of every titled picture: title, colour bar and notes above a body."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from layerscope.options import GridOptions
from layerscope.views.figure.ranges import Ranges
from layerscope.views.figure.scale import Scale
from layerscope.views.grid import Grid
from layerscope.views.raster import colours, lettering
from layerscope.views.raster.canvas import Canvas
from layerscope.views.raster.encoding import MAX_PIXELS, encode
from layerscope.views.subject import Subject
from layerscope.views.text import count_text, shape_text

WIDTH = 1000
MARGIN = 14
_BAR = 250
_TALLEST = 15_000  # With its heading, such a body still fits in a WebP.


class Key(NamedTuple):
    """A note that explains a colour."""

    entry: int
    text: str


Note = str | Key


@dataclass(frozen=True)
class Heading:
    name: str
    details: str = ""
    untrained: bool = False

    @classmethod
    def of(cls, subject: Subject) -> "Heading":
        return cls(subject.name, " · ".join(filter(None, [subject.type, shape_text(subject.shape)])), subject.untrained)

    def __str__(self) -> str:
        return " · ".join(filter(None, [self.name, self.details, "untrained" * self.untrained]))


@dataclass(frozen=True)
class Figure:
    """A body, and what a reader must be told about it."""

    body: Canvas
    notes: Sequence[Note] = ()
    scale: Scale | None = None


def body_width(options: GridOptions) -> int:
    return options.get("width", WIDTH) - 2 * MARGIN


def tallest_body(options: GridOptions) -> int:
    return min(_TALLEST, MAX_PIXELS // options.get("width", WIDTH) - 1000)


def health(ranges: Ranges, noun: str) -> list[Note]:
    """Notes on dead channels, NaN and Inf, over the whole tensor."""
    notes: list[Note] = [*non_finite(ranges.nan, ranges.inf)]
    if dead := int(ranges.dead.sum()):
        samples = len(ranges.dead)
        among = count_text(ranges.dead.size, noun) + (f" (over {samples} samples)" if samples > 1 else "")
        notes.append(
            Key(colours.DEAD, f"{dead:,} of {among} dead ({'all zero' if noun == 'filter' else 'flat on this input'}).")
        )
    return notes


def non_finite(nan: int, inf: int) -> list[Key]:
    counts = ((colours.NAN, nan, "NaN"), (colours.INF, inf, "Inf"))
    return [Key(entry, f"{count:,} {what}.") for entry, count, what in counts if count]


def publish(heading: Heading, figure: Figure, options: GridOptions, style: str) -> Grid:
    """The finished picture."""
    room = max(body_width(options), figure.body.width)
    page = Canvas()
    beside = figure.scale is not None and room >= 3 * _BAR
    text_room = room - (_BAR + 24) * beside
    page.nest(MARGIN, MARGIN - 3, _title(heading, text_room))
    page.nest(MARGIN, page.height + 3, _notes(figure.notes, text_room))
    if figure.scale:
        bar = _colour_bar(figure.scale, min(_BAR, room))
        page.nest(MARGIN + (room - _BAR) * beside, MARGIN if beside else page.height + 6, bar)
    page.nest(MARGIN, page.height + 8, figure.body)
    page.width, page.height = room + 2 * MARGIN, page.height + MARGIN

    cmap = figure.scale.cmap if figure.scale else colours.SEQUENTIAL
    format = options.get("format", "png")
    data = encode(page.pixels(cmap), format, colours.palette(cmap))
    notes = tuple(note if isinstance(note, str) else note.text for note in figure.notes)
    return Grid(data, format, style, page.width, page.height, title=str(heading), notes=notes, **page.tile_fields())


def _title(heading: Heading, room: int) -> Canvas:
    canvas = Canvas()
    x = canvas.write(0, 0, heading.name, lettering.TITLE, room=room) + 12
    y = lettering.TITLE - lettering.BODY
    details = lettering.line(heading.details, muted=True, room=room - 90 * heading.untrained)
    if x + details.shape[1] + 90 * heading.untrained > room:
        x, y = 0, canvas.height
    canvas.put(x, y, details)
    if heading.untrained:
        x += details.shape[1] + 12
        canvas.fill(x, y + 3, 10, 10, colours.WARM)
        canvas.write(x + 14, y, "untrained", lettering.BODY)
    return canvas


def _notes(notes: Sequence[Note], room: int) -> Canvas:
    """Notes run on, as many to a line as fit."""
    canvas = Canvas()
    x = y = 0
    for note in notes:
        indent = 0 if isinstance(note, str) else 15
        lines = lettering.paragraph(note if isinstance(note, str) else note.text, lettering.SMALL, room - indent)
        if x and (len(lines) > 1 or x + indent + lines[0].shape[1] > room):
            x, y = 0, canvas.height + 1
        if isinstance(note, Key):
            canvas.framed(x + 1, y + 3, np.full((8, 8), note.entry, np.uint8))
        for index, pixels in enumerate(lines):
            y = canvas.height + 1 if index else y
            canvas.put(x + indent, y, pixels)
        x += indent + lines[-1].shape[1] + 12
    return canvas


def _colour_bar(scale: Scale, width: int) -> Canvas:
    canvas = Canvas()
    ramp = (np.arange(width - 2) * (colours.LEVELS - 1) // (width - 3)).astype(np.uint8)
    canvas.framed(1, 1, np.broadcast_to(ramp, (11, width - 2)))
    ticks = scale.ticks
    while len(ticks) > 2 and max(map(len, ticks)) * 7 * len(ticks) > width:
        ticks = ticks[::2]
    size = lettering.SMALL if len(ticks) <= 3 else lettering.TINY
    for index, text in enumerate(ticks):
        at = index / (len(ticks) - 1)
        canvas.fill(round(at * (width - 1)), 13, 1, 3, colours.RULE)
        canvas.write(round(at * width), 16, text, size, align=at if at in (0, 1) else 0.5, room=width // 2)
    return canvas
