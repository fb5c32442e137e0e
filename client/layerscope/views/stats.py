"""The statistics of one tensor."""

import math
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerscope.views.files import StrPath, expanded, write_atomic
from layerscope.views.grid import Format, Grid, picture_format
from layerscope.views.text import number_text, printable, shape_text


@dataclass(frozen=True, eq=False)
class Stats:
    """Counts over all elements; moments and a histogram over the finite ones (NaN where there is none)."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    count: int
    nan: int
    inf: int
    zeros: int
    min: float
    max: float
    mean: float
    std: float
    counts: NDArray[np.int64]
    edges: NDArray[np.float64]
    channels: int | None = None
    dead: int | None = None
    """How many of the `channels`, or of a parameter's filters, are dead. None where that was not counted."""
    untrained: bool = False

    @property
    def sparkline(self) -> str:
        """The histogram in at most 16 characters, from `min` to `max`. Only an empty stretch is blank."""
        if not self.counts.any():
            return ""
        peaks = peak_counts(self, 16)
        return "".join(" ▁▂▃▄▅▆▇█"[height] for height in np.ceil(peaks / peaks.max() * 8).astype(int))

    @property
    def remarks(self) -> list[str]:
        """What a reader should not miss: NaN, Inf, dead channels and untrained weights."""
        remarks = [f"{count:,} {what}" for count, what in ((self.nan, "NaN"), (self.inf, "Inf")) if count]
        if self.dead:
            remarks.append(f"{self.dead:,} of {self.channels:,} dead")
        return remarks + ["untrained"] * self.untrained

    def to_dict(self) -> dict[str, Any]:
        """Every field, ready for JSON: a number that is not finite becomes None."""
        return {field.name: _plain(getattr(self, field.name)) for field in fields(self)}

    def save(self, path: StrPath) -> Path:
        """Writes the histogram as a picture, or for `.json`, `to_dict()`."""
        if expanded(path).suffix.lower() == ".json":
            from layerscope.views.saving import json_bytes

            return write_atomic(path, json_bytes(self.to_dict()))
        return self._histogram(picture_format(path, ".json")).save(path)

    def __repr__(self) -> str:
        numbers = [f"{key} {number_text(getattr(self, key))}" for key in ("mean", "std", "min", "max")]
        facts = ", ".join([f"{shape_text(self.shape)} {self.dtype}", *numbers, *self.remarks])
        return f"<Stats {printable(self.name)}: {facts}>"

    def _repr_png_(self) -> bytes:
        return self._histogram("png").data

    def _repr_html_(self) -> str:
        return self._histogram("png")._repr_html_()

    def _histogram(self, format: Format) -> Grid:
        from layerscope.views.styles import draw_histogram

        return draw_histogram(self, {"format": format})


def peak_counts(stats: Stats, most: int) -> NDArray[np.int64]:
    """The histogram in at most `most` bars, each the tallest of its bins: sums of unequal groups would ripple."""
    bars = min(most, len(stats.counts))
    return np.maximum.reduceat(stats.counts, np.arange(bars) * len(stats.counts) // bars)


def is_lopsided(stats: Stats) -> bool:
    """One bin, such as a ReLU's zeros, would flatten all the others, so counts are drawn on a log scale."""
    peak = stats.counts.max(initial=0)
    return bool(np.count_nonzero(stats.counts) > 2 and peak >= 100 and peak > 20 * stats.counts.mean())


def bar_heights(stats: Stats, counts: NDArray[np.int64], height: int) -> NDArray[np.int64]:
    """How tall bars of `counts` are where the fullest bin has `height`. Only a count of zero has none."""
    peak = stats.counts.max()
    shares = np.log1p(counts) / np.log1p(peak) if is_lopsided(stats) else counts / peak
    heights: NDArray[np.int64] = np.ceil(shares * height).astype(np.int64)
    return heights


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
