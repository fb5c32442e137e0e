"""The attention of one layer's heads: over the image, along the prompt, or as matrices."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from layerscope.options import GridOptions
from layerscope.views.figure.page import Figure, Heading, Note, body_width, non_finite, publish
from layerscope.views.figure.scale import Scale
from layerscope.views.grid import Grid
from layerscope.views.raster import colours, lettering
from layerscope.views.raster.canvas import Canvas, Tiles, in_rows
from layerscope.views.raster.colours import Pixels
from layerscope.views.raster.resample import Floats, stretch
from layerscope.views.subject import Patches
from layerscope.views.text import number_text, shape_text
from layerscope.views.why.shading import over_photo, peak_of, resized, shaded_tokens, shares, unit_scale

_GAP, _LABEL = 10, 72
_MOST_TOKENS = 64  # A matrix with more has no room for their text.
_MOST_SHADED = 4096
_MOST_HEADS = 64
_ROOM_FOR_SHARE = 224  # In a narrower tile, the caption would be cut in the middle of a number.
_PERCENTILE = 98  # Of a rollout. Some models pool most of their attention in a patch or two.


@dataclass(frozen=True)
class Heads:
    name: str
    shape: tuple[int, ...]
    values: Floats
    """Heads × queries × keys of one sample. With `patches`, or `tokens` and a `query`, only the row to draw."""
    sample: int
    query: int | None
    tokens: Sequence[str | None] | None
    patches: Patches | None
    photo: Pixels | None
    windows: bool
    untrained: bool

    def title(self, head: int) -> str:
        return f"head {head}" if len(self.shape) == 4 else "all heads and layers"


def _mark(tile: Pixels, patches: Patches, query: int) -> None:
    """Outlines the query's patch."""
    row, column = divmod(query - patches.prefix, patches.columns)
    top, bottom = (len(tile) * at // patches.rows for at in (row, row + 1))
    left, right = (tile.shape[1] * at // patches.columns for at in (column, column + 1))
    cell = tile[top:bottom, left:right]
    cell[:2] = cell[-2:] = cell[:, :2] = cell[:, -2:] = (0, 229, 255)


def _over_image(heads: Heads, patches: Patches, photo: Pixels, options: GridOptions) -> Figure:
    scale, rows = unit_scale(options.get("cmap", colours.SEQUENTIAL), root=True), heads.values[:_MOST_HEADS, 0]
    if rollout := len(heads.shape) == 3:  # It is close to even, so its differences would be lost on a scale from zero.
        scale = replace(scale, ticks=("least", f"{_PERCENTILE}th percentile"), curve="linear")
    columns = 2 if len(rows) == 1 else min(len(rows), math.ceil(math.sqrt(len(rows) * 4 / 3)), 8)
    pitch = (body_width(options) + _GAP) // columns
    image, panels = resized(photo, pitch - _GAP - 2), []
    y = lettering.line_height(lettering.SMALL) + 2
    if len(rows) == 1:
        panels.append(Canvas())
        panels[0].framed(1, y, np.asarray(image))
    for head, row in enumerate(rows):
        heat = row[patches.prefix :].reshape(patches.rows, patches.columns)
        peak, canvas = peak_of(heat), Canvas()
        floor, top = np.percentile(np.nan_to_num(heat), (0, _PERCENTILE)).tolist() if rollout else (0, peak)
        tile = over_photo(image, shares(heat - floor, scale, top - floor or peak), scale.cmap)
        span = f"{number_text(floor, 2)} to" if rollout else "peak"
        if heads.query is not None and heads.query >= patches.prefix:
            _mark(tile, patches, heads.query)
        share = f" · {heat.sum():.0%} on patches" * bool(patches.prefix)
        caption = f"{heads.title(head)} · {span} {number_text(peak, 2)}"
        canvas.write(0, 0, caption + share * (image.width >= _ROOM_FOR_SHARE), room=image.width)
        canvas.framed(1, y, tile)
        canvas.record(Tiles(1, y, heads.sample, head, heat.min(), peak), image.width, image.height, columns)
        panels.append(canvas)
    if heads.query is None:
        who = "the mean patch"
    elif heads.query < patches.prefix:
        who = f"prefix token {heads.query}" if heads.query else "the class token"
    else:
        who = "the patch in row {}, column {}".format(*divmod(heads.query - patches.prefix, patches.columns))
    return Figure(
        in_rows(panels, columns, pitch, 8), [f"Where {who} looks.", *["Square-root scale."] * (not rollout)], scale
    )


def _along_prompt(heads: Heads, words: list[str], real: list[int], options: GridOptions) -> Figure:
    scale, panels = unit_scale(options.get("cmap", "magma_r"), root=True), []
    for head, row in enumerate(heads.values[: min(_MOST_HEADS, max(1, _MOST_SHADED // len(words))), 0][:, real]):
        canvas, peak = Canvas(), peak_of(row)
        canvas.write(0, 0, f"{heads.title(head)} · peak {number_text(peak, 2)}")
        shaded = shaded_tokens(words, shares(row, scale, peak), scale.cmap, body_width(options))
        canvas.nest(0, canvas.height + 1, shaded)
        panels.append(canvas)
    word = words[real.index(heads.query or 0)]
    notes = [f"Where token {heads.query}, {word!r}, looks.", "Square-root scale."]
    notes += [f"The first {len(panels)} heads."] * (len(panels) < min(len(heads.values), _MOST_HEADS))
    return Figure(in_rows(panels, 1, 0, 8), notes, scale)


def _shrunk(matrix: Floats, side: int) -> Floats:
    """By the largest weight of each block, since attention is sparse."""
    for axis, length in enumerate(matrix.shape):
        matrix = np.maximum.reduceat(matrix, np.arange(0, length, math.ceil(length / side)), axis)
    return matrix


def _matrices(heads: Heads, values: Floats, words: list[str] | None, options: GridOptions) -> Figure:
    room, (queries, keys), notes = body_width(options), values.shape[1:], ["Each row looks at the columns."]
    scale = Scale(
        np.zeros(1), np.ones(1), options.get("cmap", colours.SEQUENTIAL), ("0", "0.25", "1"), (), True, "root"
    )
    least = lettering.line_height(lettering.TINY)
    if words and (len(words) > _MOST_TOKENS or len(words) * least + _LABEL + _GAP > room):
        words = None
        notes.append("Too many tokens to write out; query= shows one token's row with its text.")
    labels = [lettering.line(word.strip(" "), lettering.TINY, room=_LABEL, start=1) for word in words or ()]
    margin = max((label.shape[1] + 4 for label in labels), default=1)
    columns = max(1, min(len(values), 4, (room + _GAP) // (len(labels) * least + margin + _GAP + 2)))
    pitch = (room + _GAP) // columns
    side = min(pitch - _GAP - margin - 1, max(480, len(labels) * least))
    cell = min(side // max(queries, keys), 36)
    height, width = (queries * cell, keys * cell) if labels else (max(8, side * queries // max(queries, keys)), side)
    panels = []
    for head, matrix in enumerate(values):
        canvas = Canvas()
        canvas.write(margin, 0, heads.title(head))
        y = canvas.height + 2
        canvas.framed(margin, y, stretch(scale.paint(_shrunk(matrix, min(height, width))[None])[0], height, width))
        canvas.record(Tiles(margin, y, heads.sample, head, matrix.min(), matrix.max()), width, height, columns)
        for at, label in enumerate(labels):
            middle = at * cell + (cell - least) // 2
            canvas.put(margin - 3 - label.shape[1], y + middle, label)
            canvas.put(margin + middle, y + height + 3, np.rot90(label))
        panels.append(canvas)
    notes += ["The first window."] * heads.windows
    return Figure(in_rows(panels, columns, pitch, 8), [*notes, "Square-root scale."], scale)


def draw_heads(heads: Heads, options: GridOptions) -> Grid:
    values = heads.values[:_MOST_HEADS]
    real = [at for at, token in enumerate(heads.tokens or ()) if token is not None]
    words = [token for token in heads.tokens or () if token is not None]
    with np.errstate(all="ignore"):
        if heads.patches and heads.photo is not None:
            figure = _over_image(heads, heads.patches, heads.photo, options)
        elif words and heads.query is not None:
            figure = _along_prompt(heads, words, real, options)
        else:
            figure = _matrices(heads, values[:, real][..., real] if words else values, words, options)
    notes: list[Note] = [*figure.notes, *non_finite(int(np.isnan(values).sum()), 0)]
    notes += [f"The first {_MOST_HEADS} heads."] * (len(heads.values) > _MOST_HEADS)
    details = shape_text(heads.shape) + f" · sample {heads.sample}" * (heads.shape[0] > 1)
    heading = Heading(heads.name, details, heads.untrained)
    return publish(heading, Figure(figure.body, notes, figure.scale), options, "attention")
