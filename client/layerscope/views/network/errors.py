"""Relative error by layer, with depth running down the page."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from layerscope.views.figure.page import Figure, Heading, Key, Note, body_width, publish
from layerscope.views.grid import Format, Grid
from layerscope.views.raster import colours, lettering
from layerscope.views.raster.canvas import Canvas
from layerscope.views.raster.resample import ceil_div, place
from layerscope.views.text import number_text

_ROW = lettering.line_height(lettering.SMALL) + 1
_TOP, _NUMBER, _MOST_ROWS = 20, 80, 400


class Bar(NamedTuple):
    name: str
    error: float | None
    diverges: bool
    status: str


def draw_errors(heading: Heading, bars: Sequence[Bar], tolerance: float, verdict: str, format: Format) -> Grid:
    notes: list[Note] = [verdict, "Relative error, log scale.", Key(colours.COOL, "Within the tolerance (the line).")]
    notes.append(Key(colours.WARM, "Past it."))
    if (step := ceil_div(len(bars), _MOST_ROWS)) > 1:
        notes.append(f"Each row is the worst of {step} layers.")
        groups = (bars[start : start + step] for start in range(0, len(bars), step))
        bars = [max(group, key=lambda bar: (bar.diverges, bar.error or 0)) for group in groups]
    powers = [math.log10(x) for x in (tolerance, *(bar.error for bar in bars)) if x and x < math.inf] or [0]
    least, most = math.ceil(min(powers)) - 1, math.floor(max(powers)) + 1
    body, room = Canvas(), body_width({})
    ends = [body.write(0, _TOP + row * _ROW, bar.name, room=room * 3 // 10) for row, bar in enumerate(bars)]
    left = max(ends, default=0) + 18
    width, height = room - left - _NUMBER, max(1, len(bars)) * _ROW

    def length(error: float) -> int:
        return place(min(math.log10(error), most), least, most, width)

    body.fill(left, _TOP, width, height, colours.FAINT)
    for power in range(least, most + 1, ceil_div(most - least, 12)):
        x = left + place(power, least, most, width)
        body.write(x, 2, f"1e{power}" if power else "1", lettering.TINY, align=0.5, muted=True)
        body.fill(x, _TOP, 1, height, colours.PAPER)
    for row, bar in enumerate(bars):
        y = _TOP + row * _ROW
        if bar.error:
            body.fill(left, y + 2, length(bar.error), _ROW - 4, colours.WARM if bar.diverges else colours.COOL)
        elif bar.diverges:
            body.fill(left, y + 2, width, _ROW - 4, colours.NAN)
        text = number_text(bar.error) if bar.error else bar.status
        body.write(left + width + 6, y + 1, text, lettering.TINY, muted=True, room=_NUMBER - 6)
    if tolerance:
        body.fill(left + length(tolerance), _TOP, 2, height, colours.MUTED)
    return publish(heading, Figure(body, notes), {"format": format}, "errors")
