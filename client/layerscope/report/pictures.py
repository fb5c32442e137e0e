"""Pictures as data URLs that together fit a budget, and histograms as SVG paths."""

import io
from base64 import b64encode
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from layerscope import Grid, Stats

_QUALITIES = (75, 45, 25)
_BARS, _HEIGHT = 50, 40


def data_urls(grids: Sequence[Grid], budget: int) -> list[str]:
    """Small pictures stay as they are. The others share the bytes that are left, in lossy WebP."""
    share = budget
    for done, size in enumerate(sorted(len(grid.data) for grid in grids)):
        share = budget // (len(grids) - done)
        if size > share:
            break
        budget -= size
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda grid: _data_url(grid, share), grids))


def _data_url(grid: Grid, most: int) -> str:
    data, format = (grid.data, grid.format) if len(grid.data) <= most else (_squeezed(grid, most), "webp")
    return f"data:image/{format};base64,{b64encode(data).decode()}"


def _squeezed(grid: Grid, most: int) -> bytes:
    image = grid.image
    image.thumbnail((16_000, 16_000))  # WebP's limit.
    qualities = iter(_QUALITIES)
    quality = next(qualities)
    while True:
        file = io.BytesIO()
        image.save(file, "webp", quality=quality, method=1)
        if file.tell() <= most or max(image.size) < 64:
            return file.getvalue()
        if lower := next(qualities, None):
            quality = lower
        else:
            scale = 0.95 * (most / file.tell()) ** 0.5
            image = image.resize((max(1, int(image.width * scale)), max(1, int(image.height * scale))))


def is_lopsided(stats: Stats) -> bool:
    """Whether one bar would flatten the others, so that the heights are drawn on a log scale."""
    return bool(stats.counts.max(initial=0) > 0.3 * stats.counts.sum())


def histogram_path(stats: Stats) -> str:
    """The outline of the bars, in a box of 50 × 40. Only an empty bin has no height."""
    if not stats.counts.any():
        return ""
    counts = np.array([group.sum() for group in np.array_split(stats.counts, _BARS)], float)
    heights = np.log1p(counts) if is_lopsided(stats) else counts
    tops = _HEIGHT - np.ceil(heights / heights.max() * _HEIGHT).astype(int)
    return f"M0 {_HEIGHT}" + "".join(f"V{top}h1" for top in tops) + f"V{_HEIGHT}z"
