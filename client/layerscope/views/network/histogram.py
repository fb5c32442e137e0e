"""Histograms, alone or many on a sheet."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from layerscope.options import GridOptions
from layerscope.views.figure.page import Figure, Heading, Note, body_width, tallest_body
from layerscope.views.figure.scale import tick_texts
from layerscope.views.raster import colours, lettering
from layerscope.views.raster.canvas import Canvas, in_rows
from layerscope.views.raster.resample import ceil_div, evenly, place, stretch
from layerscope.views.stats import Stats, bar_heights, is_lopsided, peak_counts
from layerscope.views.text import count_text, number_text, shape_text

_GAP = 18
_LEFT = 56


def draw_one(stats: Stats, options: GridOptions) -> tuple[Heading, Figure]:
    width = body_width(options) - _LEFT
    height = max(100, width * 2 // 5)
    body = Canvas()
    body.nest(_LEFT, 8, _plot(stats, width, height, lettering.SMALL))
    for count in _count_ticks(stats):
        y = 8 + height - int(bar_heights(stats, np.array([count]), height)[0])
        body.write(_LEFT - 7, y - 7, number_text(count), align=1, muted=True)
        body.fill(_LEFT - 4, y, 4, 1, colours.RULE)
    low, high = tick_texts([stats.min, stats.max])
    notes: list[Note] = [f"mean {number_text(stats.mean, 4)}", f"std {number_text(stats.std, 4)}"]
    notes += [f"min {low}", f"max {high}", count_text(stats.count, "value")]
    if stats.zeros:
        notes.append(f"{100 * stats.zeros / stats.count:.3g}% zeros")
    if is_lopsided(stats):
        notes.append("counts on a log scale")
    heading = Heading(stats.name, f"{stats.dtype} · {shape_text(stats.shape)}", stats.untrained)
    return heading, Figure(body, [*notes, *replace(stats, untrained=False).remarks])


def draw_many(stats: Sequence[Stats], options: GridOptions) -> tuple[Heading, Figure]:
    room, total = body_width(options), len(stats)
    ideal = 320 if total <= 12 else 240 if total <= 400 else 160
    columns = min(options.get("columns", max(1, round(room / ideal))), max(1, room // 110))
    width = (room + _GAP) // columns - _GAP
    most = tallest_body(options) // 86 * columns
    notes: list[Note] = ["Each has its own axes. The red mark is the mean, and “log” means counts on a log scale."]
    if total > most:
        notes.append(f"{most:,} evenly spaced tensors of {total:,}.")
    kept = [stats[index] for index in evenly(total, most)]
    height = min(width * 2 // 5, tallest_body(options) // max(1, ceil_div(len(kept), columns)) - 62)
    cells = []
    for one in kept:
        cell = Canvas()
        cell.write(0, 0, one.name, room=width)
        broken = "".join(f" · {remark}" for remark in replace(one, untrained=False).remarks)
        facts = f"mean {number_text(one.mean)} · std {number_text(one.std)}{' · log' * is_lopsided(one)}{broken}"
        cell.write(0, 14, facts, lettering.TINY, muted=not broken, room=width)
        cell.nest(0, 28, _plot(one, width, height, lettering.TINY))
        cells.append(cell)
    heading = Heading("histograms", count_text(total, "tensor"), any(one.untrained for one in stats))
    return heading, Figure(in_rows(cells, columns, width + _GAP, 12), notes)


def _plot(stats: Stats, width: int, height: int, size: int) -> Canvas:
    """The bars, and under them the axis of values."""
    canvas = Canvas()
    canvas.fill(0, 0, width, height, colours.FAINT)
    if not stats.counts.any():
        canvas.write(6, 4, "no finite values", size, muted=True)
        return canvas
    bins = len(stats.counts)
    counts = peak_counts(stats, width)
    tops = stretch(bar_heights(stats, counts, height)[None], 1, width)[0]
    if width >= 6 * bins:
        tops[np.flatnonzero(np.diff(stretch(np.arange(bins)[None], 1, width)[0]))] = 0
    bars = np.arange(height)[::-1, None] < tops
    canvas.put(0, 0, np.where(bars, np.uint8(colours.COOL), np.uint8(colours.FAINT)))
    canvas.fill(0, height, width, 1, colours.MUTED)

    low, high = float(stats.edges[0]), float(stats.edges[-1])
    ticks = round_ticks(low, high, max(2, width // (5 * size + 10)))
    free = 0
    for tick, text in zip(ticks, tick_texts(ticks), strict=True):
        label, at = lettering.line(text, size, muted=True, room=width), place(tick, low, high, width - 1)
        x = min(max(at - label.shape[1] // 2, 0), width - label.shape[1])
        if x >= free:
            canvas.fill(at, height + 1, 1, 3, colours.MUTED)
            canvas.put(x, height + 5, label)
            free = x + label.shape[1] + 8
    if math.isfinite(stats.mean):
        canvas.fill(place(stats.mean, low, high, width - 3), height - 3, 3, 8, colours.WARM)
    return canvas


def round_ticks(low: float, high: float, most: int) -> list[float]:
    """Round numbers between `low` and `high`."""
    least = high / most - low / most
    if not 1e-300 < least < 1e300 or least < 1e-14 * abs(high):
        return [low, high]
    power = 10.0 ** math.floor(math.log10(least))
    step = next((base * power for base in (1, 2, 5) if base * power >= least * 0.8), 10 * power)
    ticks = [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]
    return ticks if len(ticks) > 1 else [low, high]


def _count_ticks(stats: Stats) -> list[int]:
    peak = int(stats.counts.max(initial=0))
    if is_lopsided(stats):
        return [10**power for power in range(len(str(peak)))]
    return [int(tick) for tick in round_ticks(0, peak, 5) if float(tick).is_integer()] if peak else []
