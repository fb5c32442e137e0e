"""Which value gets which colour."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np

from layerscope.options import GridOptions
from layerscope.views.figure.ranges import Ranges
from layerscope.views.raster.colours import DIVERGING, INF, LEVELS, NAN, SEQUENTIAL, Pixels
from layerscope.views.raster.resample import Floats, Ints
from layerscope.views.text import number_text

Curve = Literal["linear", "root", "signed root"]
"""A root spreads the colours near the scale's start; a signed root, near its middle."""

_BLOCK = 1 << 16  # Values that stay in the cache between the steps of `quantise`.
_SAMPLE = 1 << 13
_PERCENTILES = (99.5, 99.0, 98.0, 97.0, 95.0)


@dataclass(frozen=True)
class Scale:
    low: Floats
    high: Floats
    """One entry, or one for each channel that is shown."""
    cmap: str
    ticks: tuple[str, ...]
    """What to write along the colour bar, at even steps."""
    notes: tuple[str, ...] = ()
    broken: bool = False
    curve: Curve = "linear"

    def paint(self, values: Floats) -> Pixels:
        """The palette entries of one sample's channels × anything."""
        entries = quantise(values, self.low, self.high, LEVELS, curve=self.curve)
        if self.broken:
            entries[np.isnan(values)] = NAN
            entries[np.isinf(values)] = INF
        return entries


def fit(values: Floats, ranges: Ranges, shown: Ints, options: GridOptions, *, plain: bool = False) -> Scale:
    """The scale for `values`, which stand for the channels at `shown`. A `plain` one is linear and clips nothing."""
    lows, highs = np.fmin.reduce(ranges.low[:, shown], axis=0), np.fmax.reduce(ranges.high[:, shown], axis=0)
    least, greatest = (float(np.nan_to_num(end)) for end in (np.fmin.reduce(lows), np.fmax.reduce(highs)))
    signed, broken = least < 0 < greatest, bool(ranges.broken.any())
    wanted = options.get("scale", "layer")
    if wanted == "channel":
        lows, highs = np.nan_to_num(lows), np.nan_to_num(highs)
        peaks = np.maximum(-lows, highs)
        cmap = options.get("cmap", DIVERGING if signed else SEQUENTIAL)
        own = ("No shared scale: each spans its own range.",)
        if signed:
            return Scale(-peaks, peaks, cmap, ("-peak", "0", "peak"), own, broken)
        return Scale(lows, highs, cmap, ("min", "max"), own, broken)

    how = "the fixed range"
    curve: Curve = "linear"
    if isinstance(wanted, str):
        low, high = (-max(-least, greatest), max(-least, greatest)) if signed else (least, greatest)
        anchor = 0.0 if signed else high if high <= 0 else low
        distances = _distances(values, anchor)
        if not plain and len(distances) >= 40:
            limit, percentile = _limit(distances)
            if limit < max(high - anchor, anchor - low) / 1.2:
                low, high, how = max(low, anchor - limit), min(high, anchor + limit), f"the {percentile:g}th percentile"
            # On a linear scale, half of such a layer would be too faint to see.
            if _percentile(distances, 50) < (high - anchor) / 8:
                curve = "signed root" if signed else "root"
    else:
        low, high = wanted

    shares = {"linear": (0, 0.5, 1), "root": (0, 0.25, 1), "signed root": (0, 0.375, 0.5, 0.625, 1)}[curve]
    start, *middle, end = tick_texts([low * (1 - share) + high * share for share in shares])
    ticks = ("≤" * (least < low) + start, *middle, "≥" * (greatest > high) + end)
    notes = ["Square-root scale."] * (curve != "linear")
    if least < low or greatest > high:
        which = "values" if len(shown) == ranges.low.shape[1] else "those shown"
        notes.append(f"Clipped at {how}; {which} run from {' to '.join(tick_texts([least, greatest]))}.")
    cmap = options.get("cmap", DIVERGING if low == -high != 0 else SEQUENTIAL)
    return Scale(np.array([low], float), np.array([high], float), cmap, ticks, tuple(notes), broken, curve)


def _distances(values: Floats, anchor: float) -> Floats:
    """How far a sample of the values lie from `anchor`, sorted.

    Those at the anchor take no part, or a sparse layer would be clipped to nothing.
    """
    flat = values.reshape(-1)
    sample = flat if flat.size <= _SAMPLE else flat.take((_positions() * flat.size).astype(np.intp))
    distances = np.sort(np.abs(sample - anchor))
    return distances[distances.searchsorted(0, "right") : distances.searchsorted(np.inf)]


@cache
def _positions() -> Floats:
    """Fixed, so that a picture is the same each time, and irregular, so that they fall in step with no axis."""
    return np.sort(np.random.default_rng(0).random(_SAMPLE))


def _percentile(ordered: Floats, percent: float) -> float:
    return float(ordered[math.ceil(percent / 100 * len(ordered)) - 1])


def _limit(distances: Floats) -> tuple[float, float]:
    """How far colours should go, and which percentile that is.

    The percentile drops while it lies far outside the bulk, as it does when a few whole tokens are outliers.
    """
    far = 6 * _percentile(distances, 90)
    percent = next((p for p in _PERCENTILES if _percentile(distances, p) <= far), _PERCENTILES[-1])
    return _percentile(distances, percent), percent


def quantise(
    values: Floats, low: Floats, high: Floats, levels: int, *, curve: Curve = "linear", clip: bool = True
) -> Pixels:
    """Maps `low`..`high`, given once or for each entry of the first axis, to 0..`levels` - 1. NaN gives any level."""
    rows = values.reshape(len(low), -1)
    start, half = low[:, None], (high / 2 - low / 2)[:, None]
    if ((half > 1e30) | ((half > 0) & (half < 1e-30))).any():  # The steps below would overflow.
        rows = np.clip((rows.astype(np.float64) / 2 - start / 2) / half, 0, 1)
        start, half = np.zeros_like(start), (half > 0) / 2
    top = levels - 0.01
    # Before the curve, values run from `bottom` to `reach`.
    reach = {"linear": top, "root": top**2, "signed root": (top / 2) ** 2}[curve]
    bottom = -reach if curve == "signed root" else 0
    factor = np.where(half > 0, (reach - bottom) / 2 / half, 0).astype(rows.dtype)
    start = (start + half if bottom else start).astype(rows.dtype)

    entries = np.empty(rows.shape, np.uint8)
    width = min(rows.shape[1], _BLOCK)
    height = _BLOCK // width
    for y in range(0, len(rows), height):
        for x in range(0, rows.shape[1], width):
            block = rows[y : y + height, x : x + width] - start[y : y + height]
            block *= factor[y : y + height]
            if clip:
                block.clip(bottom, reach, out=block)
            if curve == "root":
                np.sqrt(block, out=block)
            elif curve == "signed root":
                root = np.abs(block)
                root += 1e-6
                block /= np.sqrt(root, out=root)  # Keeps the sign, and unlike `copysign` it is vectorised.
                block += top / 2
            entries[y : y + height, x : x + width] = block
    return entries.reshape(values.shape)


def tick_texts(values: list[float]) -> list[str]:
    """Numbers with as many digits as it takes to tell them apart."""
    for digits in range(3, 17):
        texts = [number_text(value, digits) for value in values]
        if len(set(texts)) == len(set(values)):
            break
    return texts
