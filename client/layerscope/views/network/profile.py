"""Mean, spread and share of zeros by layer, with depth running down the page."""

import math
from collections.abc import Sequence

import numpy as np

from layerscope.options import GridOptions
from layerscope.views.figure.page import Figure, Heading, Key, Note, body_width, tallest_body
from layerscope.views.raster import colours, lettering
from layerscope.views.raster.canvas import Canvas
from layerscope.views.raster.resample import Floats, ceil_div, place
from layerscope.views.stats import Stats
from layerscope.views.text import count_text, number_text

_LINE = lettering.line_height(lettering.SMALL)
_TOP = 34
_NUMBER = 58


def draw_depth(stats: Sequence[Stats], options: GridOptions) -> tuple[Heading, Figure]:
    heading = Heading("profile", count_text(len(stats), "layer"), any(one.untrained for one in stats))
    notes: list[Note] = ["A row for each layer, in order."]
    if (step := ceil_div(len(stats), tallest_body(options) - _TOP)) > 1:
        notes.append(f"One layer in {step} is shown.")
    stats = stats[:: max(step, 1)]
    if not stats:
        return heading, Figure(Canvas(), notes)
    room = body_width(options)
    row = max(1, min(_LINE + 4 if len(stats) <= 60 else _LINE + 1, (tallest_body(options) - _TOP) // len(stats)))
    named = range(0, len(stats), ceil_div(_LINE, row))
    names = [lettering.line(stats[index].name, lettering.SMALL, room=room * 3 // 10) for index in named]
    left = max(name.shape[1] for name in names) + 18
    inset = max(0, row - _LINE) // 2
    body = Canvas()
    for index, name in zip(named, names, strict=True):
        body.put(0, _TOP + index * row + inset, name)
    for entry, what, counts in (
        (colours.INF, "Inf", [s.inf for s in stats]),
        (colours.NAN, "NaN", [s.nan for s in stats]),
    ):
        for index in np.flatnonzero(counts).tolist():
            body.fill(left - 13, _TOP + index * row, 9, row, entry)
        if any(counts):
            notes.append(Key(entry, f"{what} in {count_text(sum(map(bool, counts)), 'layer')}."))

    means, stds = np.array([one.mean for one in stats]), np.array([one.std for one in stats])
    zeros = np.array([100 * one.zeros / one.count if one.count else np.nan for one in stats])
    low, high = (float(extreme(means[np.isfinite(means)], initial=0)) for extreme in (np.min, np.max))
    logs = np.log10(stds)
    powers = logs[np.isfinite(logs)].tolist() or [0]
    least, most = math.ceil(min(powers)) - 1, math.floor(max(powers)) + 1
    charts = [
        ("mean", means, means, (low, high), 0, (number_text(low), number_text(high))),
        ("std, log scale", stds, logs, (least, most), least, (_power(least), _power(most))),
        ("zeros, %", zeros, zeros, (0, 100), 0, ("0", "100")),
    ]
    pitch = (room - left) // 3
    numbered = pitch >= 2 * _NUMBER
    width = pitch - (_NUMBER if numbered else 6)
    for column, (title, values, lengths, span, base, ends) in enumerate(charts):
        x = left + column * pitch
        body.write(x, 0, title, lettering.BODY, room=pitch - 4)
        for align, text in enumerate(ends):
            body.write(x + align * width, 20, text, lettering.TINY, align=align, muted=True, room=width // 2)
        body.put(x, _TOP, _bars(lengths, span, base, width, row))
        for index in named if numbered else ():
            y = _TOP + index * row + inset + 1
            body.write(x + width + 4, y, number_text(values[index]), lettering.TINY, muted=True, room=_NUMBER - 6)
    return heading, Figure(body, notes)


def _power(exponent: int) -> str:
    return number_text(10.0**exponent) if abs(exponent) < 5 else f"1e{exponent}"


def _bars(values: Floats, span: tuple[float, float], base: float, width: int, row: int) -> colours.Pixels:
    """A bar a row, from `base` to each value."""
    ends = np.array([[place(value, *span, width - 1)] for value in np.nan_to_num(values, nan=base).tolist()])
    start, x = place(base, *span, width - 1), np.arange(width)
    entries = np.where((x > start) & (x <= ends), colours.WARM if span[0] < base else colours.COOL, colours.FAINT)
    entries[(x < start) & (x >= ends)] = colours.COOL
    pixels: colours.Pixels = entries.astype(np.uint8).repeat(row, axis=0)
    if row > 4:
        pixels[::row] = pixels[row - 1 :: row] = colours.PAPER
    pixels[:, start] = colours.MUTED
    return pixels
