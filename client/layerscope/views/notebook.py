"""Results as HTML for notebooks. A notebook stores its outputs, so each is bounded in size."""

from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from itertools import islice
from typing import Any

import numpy as np

from layerscope.views.grid import Grid
from layerscope.views.stats import Stats
from layerscope.views.text import number_text, printable, shape_text

_BYTES = 4_000_000
"""The most that the pictures of one output weigh."""
_MOST_PICTURES, _MOST_ROWS = 200, 500
_LONGEST = 300


def html(values: Mapping[str, Any], layouts: Mapping[str, str], caption: str = "") -> str:
    """A gallery of the grids, a table of the statistics, and a table of anything else."""
    grids = {name: value for name, value in values.items() if isinstance(value, Grid)}
    stats = {name: value for name, value in values.items() if isinstance(value, Stats)}
    others = {name: value for name, value in values.items() if name not in grids and name not in stats}
    parts = [f"<p>{_text(caption)}</p>"] if caption else []
    if grids:
        parts.append(_gallery(grids))
    if stats:
        head = ("name", "shape", "dtype", "mean", "std", "min", "max", "histogram", "zeros", "remarks")
        parts.append(_table(head, (_stats_row(name, one) for name, one in stats.items()), len(stats)))
    if others:
        rows = (_array_row(name, value, layouts.get(name, "")) for name, value in others.items())
        parts.append(_table(("name", "shape", "dtype", "layout"), rows, len(others)))
    return f"<div>{''.join(parts)}</div>"


def png(grid: Grid) -> bytes:
    data = grid.encoded("png")
    return data if len(data) <= _BYTES else _shrunk(grid, 1100, "png")


def _gallery(grids: Mapping[str, Grid]) -> str:
    shown = dict(islice(grids.items(), _MOST_PICTURES))
    whole = sum(len(grid.data) for grid in shown.values()) <= _BYTES
    side = min(1600, int((_BYTES / len(shown) / 0.8) ** 0.5))  # A JPEG of noisy tiles takes over half a byte a pixel.
    style = "margin:0;max-width:100%" if len(shown) == 1 else "margin:0;flex:0 1 480px;min-width:0"
    figures, room = [], _BYTES
    for name, grid in shown.items():
        data, format = (grid.data, grid.format) if whole else (_shrunk(grid, side, "jpeg"), "jpeg")
        if (room := room - len(data)) < 0:
            break
        source = f"data:image/{escape(format)};base64,{b64encode(data).decode()}"
        figures.append(
            f'<figure style="{style}"><figcaption>{_text(grid.title or name)}</figcaption>'
            f'<img src="{source}" alt="{_text(name)}" title="{_text(" ".join(grid.notes))}" style="max-width:100%">'
            "</figure>"
        )
    gallery = f'<div style="display:flex;flex-wrap:wrap;gap:12px">{"".join(figures)}</div>'
    return gallery + _more(len(grids) - len(figures))


def _shrunk(grid: Grid, side: int, format: str) -> bytes:
    from layerscope.views.raster.encoding import encode

    image = grid.image
    image.thumbnail((side, side))
    return encode(np.asarray(image), format)


def _stats_row(name: str, stats: Stats) -> Sequence[str]:
    numbers = map(number_text, (stats.mean, stats.std, stats.min, stats.max))
    zeros = f"{stats.zeros / stats.count:.1%}" if stats.count else ""
    return name, shape_text(stats.shape), stats.dtype, *numbers, stats.sparkline, zeros, ", ".join(stats.remarks)


def _array_row(name: str, value: Any, layout: str) -> Sequence[str]:
    if isinstance(value, np.ndarray):
        return name, shape_text(value.shape), str(value.dtype), layout
    return name, repr(value), "", layout


def _table(head: Sequence[str], rows: Iterable[Sequence[str]], count: int) -> str:
    cell = '<td style="text-align:left;white-space:pre;font-family:monospace">{}</td>'
    titles = "".join(f'<th style="text-align:left">{title}</th>' for title in head)
    body = "".join(f"<tr>{''.join(cell.format(_text(text)) for text in row)}</tr>" for row in islice(rows, _MOST_ROWS))
    # The classes keep Jupyter from typesetting a name between dollar signs as mathematics.
    table = (
        f'<table class="tex2jax_ignore mathjax_ignore"><thead><tr>{titles}</tr></thead><tbody>{body}</tbody></table>'
    )
    return table + _more(count - _MOST_ROWS)


def _more(count: int) -> str:
    return f"<p>{count:,} more are not shown. Look one up by name, or save them all.</p>" if count > 0 else ""


def _text(text: str) -> str:
    return escape(printable(text if len(text) <= _LONGEST else f"{text[:_LONGEST]}…"))
