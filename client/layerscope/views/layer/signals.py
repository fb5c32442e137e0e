"""A few one-dimensional channels as line plots."""

import numpy as np

from layerscope.options import GridOptions
from layerscope.views.figure.form import Form
from layerscope.views.figure.page import Figure, health
from layerscope.views.figure.panels import Panels
from layerscope.views.figure.ranges import choose, measure_form
from layerscope.views.figure.scale import fit, quantise, tick_texts
from layerscope.views.layer.tiles import describe, struck_out
from layerscope.views.raster import colours, lettering
from layerscope.views.raster.canvas import Canvas
from layerscope.views.raster.colours import Pixels
from layerscope.views.raster.resample import Floats, ceil_div, envelope, place, stretch

MOST_LINES = 16
_LEFT, _RIGHT, _GAP = 34, 64, 8


def draw_signals(form: Form, options: GridOptions) -> Figure:
    ranges = measure_form(form)
    panels = Panels.plan(form.samples, options, narrowest=400)
    count = min(form.values.shape[1], max(1, panels.tallest // (40 + _GAP) - 1))
    shown, notes = choose(form, ranges, count, options.get("sort", "index"))
    values = form.values[:, shown, 0, 0]
    scale = fit(values, ranges, shown, options, plain=True)
    lows, highs = np.broadcast_to(scale.low, count), np.broadcast_to(scale.high, count)
    width, height = panels.width - _LEFT - _RIGHT, max(40, min(240, panels.height // count - _GAP))
    tops = 1 + np.arange(count) * (height + _GAP)
    bodies = []
    for sample, signals in enumerate(values):
        body = Canvas()
        for row, (y, low, high) in enumerate(zip(tops.tolist(), lows, highs, strict=True)):
            dead = ranges.dead[sample, shown[row]]
            body.framed(_LEFT, y, struck_out(height, width) if dead else _plot(signals[row], low, high, height, width))
            if (channel := form.channels[shown[row]]) >= 0:
                body.write(_LEFT - 6, y + height // 2 - 7, str(channel), align=1, room=_LEFT - 6)
            for at, text in zip((y + height - 11, y - 1), tick_texts([low, high]), strict=True):
                body.write(_LEFT + width + 5, at, text, lettering.TINY, muted=True, room=_RIGHT - 5)
        y = body.height + 2
        for align in (0, 0.5, 1):
            position = round(align * (values.shape[-1] - 1))
            x = _LEFT + round(position / (values.shape[-1] - 1) * width)
            body.write(x, y, f"{position:,}", align=align, muted=True)
        body.record(describe(form, ranges, sample, shown)._replace(x=_LEFT, y=tops), width, height, 1)
        bodies.append(body)
    return Figure(panels.join(bodies), [*notes, *scale.notes, *health(ranges, form.noun)])


def _plot(signal: Floats, low: float, high: float, height: int, width: int) -> Pixels:
    """Each column of pixels covers all the values that fall in it, so no peak is lost."""
    if len(signal) < width:
        signal = np.interp(np.linspace(0, len(signal) - 1, width), range(len(signal)), signal)
    ends = stretch(np.array(envelope(signal, ceil_div(len(signal), width), 0)), 2, width)
    joined = np.where(np.isfinite(ends), ends, np.nan)
    # Reach to the previous column, so that the line has no gaps.
    joined[:, 1:] = np.fmin(joined[0, 1:], joined[1, :-1]), np.fmax(joined[1, 1:], joined[0, :-1])
    bottom, top = quantise(joined, np.array([low]), np.array([high]), height).astype(int)
    rows = np.arange(height)[::-1, None]
    pixels = np.full((height, width), colours.PAPER, np.uint8)
    if low < 0 < high:
        pixels[-1 - place(0, low, high, height - 1)] = colours.DEAD
    pixels[(rows >= bottom) & (rows <= top + 1)] = colours.COOL
    pixels[:, np.isinf(ends).any(axis=0)] = colours.INF
    pixels[:, np.isnan(ends).any(axis=0)] = colours.NAN
    return pixels
