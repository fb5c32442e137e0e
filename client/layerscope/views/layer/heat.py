"""Heat maps with labelled rows and columns: tokens × features, matrices, and folded vectors."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from layerscope.options import GridOptions
from layerscope.views.figure.form import Form
from layerscope.views.figure.page import Figure, Note, health
from layerscope.views.figure.panels import Panels
from layerscope.views.figure.ranges import Ranges, choose, measure, measure_form
from layerscope.views.figure.scale import fit
from layerscope.views.layer.tiles import describe
from layerscope.views.raster import colours, lettering
from layerscope.views.raster.canvas import MAX_TILES, Canvas, Tiles
from layerscope.views.raster.colours import Pixels
from layerscope.views.raster.resample import ceil_div, extremes, folded, stretch
from layerscope.views.text import number_text

_LINE = lettering.line_height(lettering.SMALL)
_TOP = _LINE + 4
_NUMBERS = 54
"""The room for row numbers."""


def draw_tokens(form: Form, options: GridOptions) -> Figure:
    """A row for each token, with its text, and a column for each feature."""
    ranges = measure_form(form)
    panels = Panels.plan(form.samples, options, narrowest=10_000)
    length = form.values.shape[-1]
    rows = [token_rows(form, sample) for sample in range(len(form.values))]
    widest = max((lettering.line(text, lettering.SMALL).shape[1] for row in rows for text in row.values()), default=0)
    left = min(max(widest + 10, 24), panels.width // 5)
    room = panels.width - left - 1
    shown, notes = choose(
        form,
        ranges,
        room if len(form.channels) <= room or "channels" in options else room // 2,
        options.get("sort", "index"),
    )
    values = form.values[:, shown, 0, 0]
    scale = fit(values, ranges, shown, options)

    tall = min(panels.tallest, 4 * panels.height) if form.tokens else panels.height
    step = ceil_div(length, tall - _TOP)
    zoom = (max(1, min((tall - _TOP) // length, max(_LINE + 2, min(32, 400 // length)))), room // len(shown))
    if step > 1:
        notes.append(f"Each row is the greatest magnitude among {step} tokens.")
    bodies = []
    for sample, row in enumerate(rows):
        entries = scale.paint(extremes(values[sample][:, list(row)], 1, step))
        entries[ranges.dead[sample, shown]] = colours.DEAD
        body = heat_map(entries.T, zoom, left, list(row.values())[::step], form.channels[shown].tolist())
        facts = describe(form, ranges, sample, shown)._replace(x=left + np.arange(len(shown)) * zoom[1], y=_TOP)
        body.record(facts, zoom[1], entries.shape[1] * zoom[0], len(shown))
        bodies.append(body)
    axes = f"A row for each token, a column for each {form.noun}."
    return Figure(panels.join(bodies), [axes, *notes, *scale.notes, *health(ranges, form.noun)], scale)


def token_rows(form: Form, sample: int) -> dict[int, str]:
    """The label of each token that is not padding, by position."""
    texts = form.tokens[sample] if form.tokens else []
    rows = {index: visible_spaces(text) for index, text in enumerate(texts) if text is not None}
    return rows or {index: "(padding)" if texts else str(index) for index in range(form.values.shape[-1])}


def visible_spaces(token: str) -> str:
    """A space at either end is part of a token."""
    core = token.lstrip(" ")
    return "␣" * (len(token) - len(core)) + core.rstrip(" ").ljust(len(core), "␣")


def draw_matrix(form: Form, options: GridOptions) -> Figure:
    """A row for each channel or filter."""
    ranges = measure_form(form)
    panels = Panels.plan(form.samples, options, narrowest=400)
    total, length = form.values.shape[1], form.values.shape[-1]
    room, tall = panels.width - _NUMBERS - 8, panels.height * 11 // 10 - _TOP
    order, choice = choose(form, ranges, total, options.get("sort", "index"))
    steps = ceil_div(total, tall), ceil_div(length, room)
    values = extremes((form.values[:, order] if choice else form.values)[:, :, 0, 0], *steps)
    notes = [f"A row for each {form.noun}."] * (form.noun != "row") + choice
    if steps != (1, 1):
        notes.append(f"Each cell is the greatest magnitude in a block of {steps[0]}×{steps[1]}.")
    rows, columns = values.shape[1:]
    scale = fit(values, measure(values), np.arange(rows), options)
    across = min(room // columns, 120)
    zoom = (min(tall // rows, max(across, ceil_div(240, rows))), across)

    bodies = []
    for sample, sample_values in enumerate(values):
        entries = scale.paint(sample_values)
        # A constant row of a matrix is no dead channel.
        dead = ranges.dead[sample, order] & (form.noun != "row")
        starts = np.arange(0, total, steps[0])
        entries[np.logical_and.reduceat(dead, starts)] = colours.DEAD
        numbers = form.channels[order[starts]].tolist()
        body = heat_map(entries, zoom, _NUMBERS, numbers, range(0, length, steps[1]))
        if dead.any():  # Thin grey rows are easy to miss, and a block may hold dead and live rows.
            marks = np.where(np.logical_or.reduceat(dead, starts), colours.MUTED, colours.PAPER).astype(np.uint8)
            body.put(_NUMBERS + columns * zoom[1] + 2, _TOP, stretch(marks[:, None], rows * zoom[0], 6))
        if steps[0] == 1:
            facts = describe(form, ranges, sample, order)
            facts = facts._replace(x=_NUMBERS, y=_TOP + np.arange(rows) * zoom[0], dead=dead)
            body.record(facts, columns * zoom[1], zoom[0], 1)
        else:
            body.record(_whole(form, ranges, sample), columns * zoom[1], rows * zoom[0], 1)
        bodies.append(body)
    ranges = replace(ranges, dead=ranges.dead & (form.noun != "row"))
    return Figure(panels.join(bodies), [*notes, *scale.notes, *health(ranges, form.noun)], scale)


def draw_vector(form: Form, options: GridOptions) -> Figure:
    """A vector folded into rows. An entry's number is its row's plus its column's."""
    ranges = measure_form(form)
    panels = Panels.plan(form.samples, options, narrowest=300)
    total, room = form.values.shape[1], panels.width - _NUMBERS - 1
    step = ceil_div(total, room * panels.height // 8)
    values = extremes(form.values.reshape(len(form.values), 1, total), 1, step)
    count = values.shape[-1]
    scale = fit(values, measure(values), np.arange(1), options)
    columns = min(options.get("columns", fold_columns(count, 2.5 if count < 400 else 1.6)), count, room)
    zoom = max(1, min(room // columns, panels.tallest // ceil_div(count, columns), 96))
    notes: list[Note] = [f"{total:,} values, {columns * step:,} to a row."]
    if step > 1:
        notes.append(f"Each cell is the greatest magnitude among {step}.")

    bodies = []
    for sample, sample_values in enumerate(values):
        entries = folded(scale.paint(sample_values)[0], columns, colours.PAPER)
        starts, offsets = range(0, total, columns * step), range(0, columns * step, step)
        body = heat_map(entries, (zoom, zoom), _NUMBERS, starts, [f"+{offset}" for offset in offsets])
        for index, value in enumerate(sample_values[0].tolist() if zoom >= 50 else ()):
            x, y = _NUMBERS + index % columns * zoom, _TOP + (index // columns + 1) * zoom
            body.write(x + 2, y - _LINE, f" {number_text(value)} ", lettering.TINY, room=zoom - 5)
        if total * len(values) <= MAX_TILES and step == 1:
            row, column = np.divmod(np.arange(total), columns)
            facts = describe(form, ranges, sample, np.arange(total))
            body.record(facts._replace(x=_NUMBERS + column * zoom, y=_TOP + row * zoom), zoom, zoom, columns)
        else:
            body.record(_whole(form, ranges, sample), columns * zoom, len(entries) * zoom, 1)
        bodies.append(body)
    return Figure(panels.join(bodies), [*notes, *scale.notes, *health(ranges, form.noun)], scale)


def fold_columns(count: int, aspect: float) -> int:
    """A row length that makes a block about `aspect` times as wide as high: a round one that divides, if any does."""
    ideal = (count * aspect) ** 0.5
    near = range(max(1, int(ideal / 1.45)), int(ideal * 1.45) + 2)
    return min(near, key=lambda n: (count % n > 0, n % 10 > 0 and n % 8 > 0, abs(n - ideal)))


def heat_map(
    entries: Pixels, zoom: tuple[int, int], left: int, rows: Sequence[object], columns: Sequence[object]
) -> Canvas:
    """Cells of `zoom` pixels from (`left`, `_TOP`), with as many of the labels as there is room for."""
    canvas = Canvas()
    pixels = stretch(entries, entries.shape[0] * zoom[0], entries.shape[1] * zoom[1])
    if zoom[0] >= 24:
        pixels[zoom[0] - 1 : -1 : zoom[0]] = colours.PAPER
        if zoom[1] >= 24:
            pixels[:, zoom[1] - 1 : -1 : zoom[1]] = colours.PAPER
    canvas.framed(left, _TOP, pixels)
    for index in range(0, len(rows), 1 if zoom[0] >= _LINE else _round_step(3 * _LINE / zoom[0])):
        middle = _TOP + index * zoom[0] + zoom[0] // 2
        if rows[index] != -1:
            is_number = not isinstance(rows[index], str)
            canvas.write(left - 6, middle - _LINE // 2, str(rows[index]), align=1, muted=is_number, room=left - 6)
            canvas.fill(left - 4, middle, 3, 1, colours.RULE)
    widest = 8 * max(len(str(label)) for label in columns)
    for index in range(0, len(columns), _round_step((widest + (4 if zoom[1] >= _LINE else 24)) / zoom[1])):
        middle = index * zoom[1] + zoom[1] // 2
        if columns[index] != -1 and middle + widest // 2 <= pixels.shape[1]:
            canvas.write(left + middle, 0, str(columns[index]), align=0.5, muted=True)
            canvas.fill(left + middle, _LINE, 1, 3, colours.RULE)
    return canvas


def _round_step(least: float) -> int:
    return int(next(step for power in range(12) for base in (1, 2, 5) if (step := base * 10**power) >= least))


def _whole(form: Form, ranges: Ranges, sample: int) -> Tiles:
    low, high = np.fmin.reduce(ranges.low[sample]), np.fmax.reduce(ranges.high[sample])
    return Tiles(_NUMBERS, _TOP, form.samples[sample], -1, low, high)
