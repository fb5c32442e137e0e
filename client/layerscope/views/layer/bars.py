"""Labelled bars: class scores, short vectors, one value a token, and each token's top classes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from layerscope.options import GridOptions
from layerscope.views.figure.form import Form
from layerscope.views.figure.page import Figure, Note, non_finite
from layerscope.views.figure.panels import Panels
from layerscope.views.figure.ranges import choose, measure_form
from layerscope.views.layer.heat import token_rows, visible_spaces
from layerscope.views.layer.tiles import describe
from layerscope.views.raster import colours, lettering
from layerscope.views.raster.canvas import Canvas
from layerscope.views.raster.resample import Floats, Ints, place
from layerscope.views.text import number_text

MOST_BARS = 20
ROW = 24
_VALUE = 64
"""The room for a bar's number."""


class Axis(NamedTuple):
    low: float
    high: float
    base: float
    """Where bars start."""

    @classmethod
    def fit(cls, values: Floats, base: float, options: GridOptions) -> "Axis":
        wanted, finite = options.get("scale", "layer"), values[np.isfinite(values)].astype(np.float64)
        span = (float(finite.min(initial=base)), float(finite.max(initial=base)))
        return cls(*(span if isinstance(wanted, str) else wanted), base)


def draw_bars(form: Form, labels: Sequence[str] | None, options: GridOptions) -> Figure:
    """Every entry of a short vector, or the greatest of a long one."""
    ranges = measure_form(form)
    panels = Panels.plan(form.samples, options, narrowest=300)
    values = form.values[:, :, 0, 0, 0]
    total = values.shape[1]
    count = min(total, panels.tallest // ROW, total if "channels" in options else MOST_BARS)
    order, notes = choose(form, ranges, total, options.get("sort", "index"))
    orders = [order if count == total else greatest(row, count) for row in values]
    base = middle(values) if count < total else 0.0
    if count < total:
        low, high = map(number_text, ranges.span)
        notes = [f"The greatest {count} of {total:,} scores, which run from {low} to {high}."]
        notes.append(f"Bars start at the median, {number_text(base)}.")
    axis = Axis.fit(np.take_along_axis(values, np.array(orders), axis=1), base, options)
    bodies = []
    for sample, order in enumerate(orders):
        texts = [_numbered(channel, labels) for channel in form.channels[order]]
        body, left = bar_chart(texts, values[sample, order], axis, panels.width)
        facts = describe(form, ranges, sample, order)._replace(x=left, y=np.arange(count) * ROW)
        body.record(facts, panels.width - left, ROW, 1)
        bodies.append(body)
    return Figure(panels.join(bodies), [*notes, *non_finite(ranges.nan, ranges.inf)])


def draw_token_bars(form: Form, options: GridOptions) -> Figure:
    """One number a token, such as its id."""
    panels = Panels.plan(form.samples, options, narrowest=300)
    axis = Axis.fit(form.values, 0, options)
    bodies = []
    for sample, values in enumerate(form.values):
        rows = token_rows(form, sample)
        row = min(ROW, max(16, panels.tallest // len(rows)))
        bodies.append(bar_chart(list(rows.values()), values.reshape(-1)[list(rows)], axis, panels.width, row)[0])
    ranges = measure_form(form)
    return Figure(panels.join(bodies), ["One value for each token.", *non_finite(ranges.nan, ranges.inf)])


def draw_top_classes(form: Form, labels: Sequence[str], options: GridOptions) -> Figure:
    """For each token, the classes that score highest. A heat map of a whole vocabulary would show nothing."""
    ranges = measure_form(form)
    panels = Panels.plan(form.samples, options, narrowest=10_000)
    left = min(130, panels.width // 4)
    count = max(1, min(form.values.shape[1], 5, (panels.width - left) // 150))
    pitch, most = (panels.width - left) // count, max(1, min(256, panels.tallest // (ROW + 2)))
    notes: list[Note] = [
        f"The top {count} of {form.values.shape[1]:,} classes at each token, with their scores.",
        "A bar is the class's share of a softmax.",
    ]
    if form.values.shape[-1] > most:
        notes.append(f"The last {most} of {form.values.shape[-1]:,} tokens.")
    bodies = []
    for sample, values in enumerate(form.values):
        body = Canvas()
        for row, (position, text) in enumerate(list(token_rows(form, sample).items())[-most:]):
            scores, y = values[:, 0, 0, position], row * (ROW + 2)
            shares = np.exp(scores - scores.max())
            shares = np.nan_to_num(shares / shares.sum())
            body.write(left - 16, y, text, lettering.BODY, align=1, room=left - 16)
            for rank, index in enumerate(greatest(scores, count)):
                x, width = left + rank * pitch, pitch - 14
                end = body.write(x + width, y + 1, number_text(scores[index]), align=1, muted=True)
                name = visible_spaces(class_label(form.channels[index], labels))
                body.write(x, y, name, lettering.BODY, room=max(20, end - x - 46))
                body.fill(x, y + 17, width, 4, colours.FAINT)
                body.fill(x, y + 17, math.ceil(shares[index] * width), 4, colours.WARM)
        body.fill(left - 9, 0, 1, body.height, colours.MUTED)
        bodies.append(body)
    return Figure(panels.join(bodies), [*notes, *non_finite(ranges.nan, ranges.inf)])


def bar_chart(texts: Sequence[str], values: Floats, axis: Axis, width: int, row: int = ROW) -> tuple[Canvas, int]:
    """Bars, each with its text and value, and the x at which the plot begins."""
    canvas = Canvas()
    labels = [lettering.line(text, room=width * 9 // 20, start=1) for text in texts]
    left = max(label.shape[1] for label in labels) + 8
    room = max(8, width - left - _VALUE)
    zero = left + place(axis.base, axis.low, axis.high, room)
    for index, (label, value) in enumerate(zip(labels, values.tolist(), strict=True)):
        y, inset = index * row, (row - label.shape[0]) // 2
        canvas.put(left - 8 - label.shape[1], y + inset, label)
        mark = colours.FAINT if math.isfinite(value) else colours.NAN if math.isnan(value) else colours.INF
        canvas.fill(left, y + 2, room + 1, row - 4, mark)
        if math.isfinite(value):
            start, end = sorted((zero, left + place(value, axis.low, axis.high, room)))
            canvas.fill(start, y + 2, end - start + 1, row - 4, colours.WARM if value > axis.base else colours.COOL)
        text = f"{value:.0f}" if value.is_integer() and abs(value) < 1e7 else number_text(value)
        canvas.write(left + room + 7, y + inset, text, lettering.BODY, room=_VALUE - 7)
    canvas.fill(zero, 0, 1, len(labels) * row, colours.MUTED)
    return canvas, left


def greatest(values: Floats, count: int) -> Ints:
    """The positions of the `count` greatest values, greatest first. NaN comes last."""
    top = np.sort(np.argpartition(-values, count - 1)[:count])
    return top[np.argsort(-values[top], kind="stable")]


def _numbered(channel: int, labels: Sequence[str] | None) -> str:
    label = class_label(channel, labels)
    return "" if channel < 0 else label if label == str(channel) else f"{label} ({channel})"


def class_label(channel: int, labels: Sequence[str] | None) -> str:
    return labels[channel] if labels and 0 <= channel < len(labels) else str(channel)


def middle(scores: Floats) -> float:
    """Where the bars of the top scores start. From zero, the best of negative scores would have the shortest bar."""
    finite = np.sort(scores[np.isfinite(scores)])
    return float(finite[(len(finite) - 1) // 2]) if len(finite) > 1 else 0.0
