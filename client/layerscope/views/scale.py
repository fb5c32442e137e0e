"""Which value gets which colour."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from layerscope.options import GridOptions
from layerscope.views.colours import DIVERGING, INF, LEVELS, NAN, SEQUENTIAL, Pixels
from layerscope.views.ranges import Ranges
from layerscope.views.resample import Floats, Ints
from layerscope.views.text import number_text

_BLOCK = 1 << 16  # Values that stay in the cache between the steps of `quantise`.
_SAMPLE = 1 << 13
_PERCENTILES = (99.5, 99.0, 98.0, 97.0, 95.0)


@dataclass(frozen=True)
class Scale:
    low: Floats
    high: Floats
    """One entry, or one for each channel that is shown."""
    cmap: str
    ticks: tuple[str, str, str]
    """What to write at the start, middle and end of the colour bar."""
    notes: tuple[str, ...] = ()
    broken: bool = False

    def paint(self, values: Floats) -> Pixels:
        """The palette entries of one sample's channels × anything."""
        entries = quantise(values, self.low, self.high, LEVELS)
        if self.broken:
            entries[np.isnan(values)] = NAN
            entries[np.isinf(values)] = INF
        return entries


def fit(values: Floats, ranges: Ranges, shown: Ints, options: GridOptions, *, clip: bool = True) -> Scale:
    """The scale for `values`, which stand for the channels at `shown`."""
    lows, highs = np.fmin.reduce(ranges.low[:, shown], axis=0), np.fmax.reduce(ranges.high[:, shown], axis=0)
    least, greatest = (float(np.nan_to_num(end)) for end in (np.fmin.reduce(lows), np.fmax.reduce(highs)))
    signed, broken = least < 0 < greatest, bool(ranges.broken.any())
    wanted = options.get("scale", "layer")
    if wanted == "channel":
        lows, highs = np.nan_to_num(lows), np.nan_to_num(highs)
        peaks = np.maximum(-lows, highs)
        cmap = options.get("cmap", DIVERGING if signed else SEQUENTIAL)
        own = ("Each channel has its own scale.",)
        if signed:
            return Scale(-peaks, peaks, cmap, ("-peak", "0", "peak"), own, broken)
        return Scale(lows, highs, cmap, ("min", "", "max"), own, broken)

    how = "the fixed range"
    if isinstance(wanted, str):
        low, high = (-max(-least, greatest), max(-least, greatest)) if signed else (least, greatest)
        anchor = 0.0 if signed else high if high <= 0 else low
        if clip and (cut := outlier_limit(values, anchor, max(high - anchor, anchor - low))):
            low, high, how = max(low, anchor - cut[0]), min(high, anchor + cut[0]), f"the {cut[1]:g}th percentile"
    else:
        low, high = wanted
    reach = f"Clipped at {how}; values run from {number_text(least)} to {number_text(greatest)}."
    start, middle, end = tick_texts([low, low / 2 + high / 2, high])
    ticks = ("≤ " * (least < low) + start, middle, "≥ " * (greatest > high) + end)
    cmap = options.get("cmap", DIVERGING if low == -high != 0 else SEQUENTIAL)
    notes = (reach,) if least < low or greatest > high else ()
    return Scale(np.array([low], float), np.array([high], float), cmap, ticks, notes, broken)


def outlier_limit(values: Floats, anchor: float, reach: float) -> tuple[float, float] | None:
    """How far from `anchor` colours should go, and the percentile that this is, if well short of `reach`.

    Values at the anchor take no part, or a sparse layer would be clipped to nothing. The percentile drops while it
    lies far outside the bulk, as it does when a few whole tokens are outliers.
    """
    flat = values.reshape(-1)
    sample = flat if flat.size <= _SAMPLE else flat.take((_positions() * flat.size).astype(np.intp))
    distances = np.abs(sample.astype(np.float64) - anchor)
    distances = np.sort(distances[(distances > 0) & (distances < np.inf)])
    if len(distances) < 40:
        return None
    bulk, *limits = (float(distances[math.ceil(p / 100 * len(distances)) - 1]) for p in (90, *_PERCENTILES))
    near = [cut for cut in zip(limits, _PERCENTILES, strict=True) if cut[0] <= 4 * bulk]
    limit, percentile = near[0] if near else (limits[-1], _PERCENTILES[-1])
    return (limit, percentile) if limit < reach / 1.2 else None


@cache
def _positions() -> Floats:
    """Fixed, so that a picture is the same each time, and irregular, so that they fall in step with no axis."""
    return np.sort(np.random.default_rng(0).random(_SAMPLE))


def quantise(values: Floats, low: Floats, high: Floats, levels: int, *, clip: bool = True) -> Pixels:
    """Maps `low`..`high`, given once or for each entry of the first axis, to 0..`levels` - 1. NaN gives any level."""
    rows = values.reshape(len(low), -1)
    half = (high / 2 - low / 2)[:, None]
    half = np.where(half > 0, half, np.inf)
    start, top = low[:, None], levels - 0.01
    if np.any((half < 1e-30) | ((half > 1e30) & (half < np.inf))):  # The quick way would overflow.
        shares = np.clip((rows.astype(np.float64) / 2 - start / 2) / half, 0, 1)
        return (shares * top).astype(np.uint8).reshape(values.shape)
    start, factor = start.astype(rows.dtype), (top / 2 / half).astype(rows.dtype)
    entries = np.empty(rows.shape, np.uint8)
    width = min(rows.shape[1], _BLOCK)
    height = _BLOCK // width
    scratch = np.empty((min(height, len(rows)), width), rows.dtype)
    for y in range(0, len(rows), height):
        for x in range(0, rows.shape[1], width):
            source = rows[y : y + height, x : x + width]
            block = np.subtract(source, start[y : y + height], out=scratch[: source.shape[0], : source.shape[1]])
            block *= factor[y : y + height]
            entries[y : y + height, x : x + width] = block.clip(0, top, out=block) if clip else block
    return entries.reshape(values.shape)


def tick_texts(values: list[float]) -> list[str]:
    """Numbers with as many digits as it takes to tell them apart."""
    for digits in range(3, 17):
        texts = [number_text(value, digits) for value in values]
        if len(set(texts)) == len(set(values)):
            break
    return texts
