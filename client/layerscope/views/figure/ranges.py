"""What each channel holds: its range, whether it is dead, and how strong it is."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from layerscope.views.figure.form import Form
from layerscope.views.raster.resample import Floats, Ints
from layerscope.views.subject import DEAD


@dataclass(frozen=True)
class Ranges:
    """Each array is samples × channels."""

    low: Floats
    high: Floats
    """Of the finite values; NaN where there is none."""
    broken: NDArray[np.bool_]
    """It holds a NaN or an Inf."""
    dead: NDArray[np.bool_]
    nan: int
    inf: int

    @property
    def span(self) -> tuple[float, float]:
        """The least and greatest finite value of all."""
        return float(np.fmin.reduce(self.low, axis=None)), float(np.fmax.reduce(self.high, axis=None))


def measure(values: Floats, *, filters: bool = False) -> Ranges:
    """The ranges of samples × channels × anything."""
    flat = values.reshape(*values.shape[:2], -1)
    # One call over a flat array is several times as fast as `min(axis=-1)` over many short rows.
    starts = np.arange(0, flat.size, flat.shape[2])
    low, high = (
        extreme.reduceat(flat.reshape(-1), starts).astype(np.float64).reshape(flat.shape[:2])
        for extreme in (np.minimum, np.maximum)
    )
    broken = ~(np.isfinite(low) & np.isfinite(high))
    nan = inf = 0
    if broken.any():
        rows = flat[broken]
        nan, inf = int(np.isnan(rows).sum()), int(np.isinf(rows).sum())
        rows[np.isinf(rows)] = np.nan
        low[broken], high[broken] = np.fmin.reduce(rows, axis=1), np.fmax.reduce(rows, axis=1)
    dead = _dead_filters(low, high) if filters else dead_channels(low, high)
    return Ranges(low, high, broken, dead & ~broken & (flat.shape[2] > 1), nan, inf)


def dead_channels(low: Floats, high: Floats) -> NDArray[np.bool_]:
    # Halves, because the difference of two finite numbers can overflow.
    whole = np.fmax.reduce(high, axis=None) / 2 - np.fmin.reduce(low, axis=None) / 2
    return np.asarray(high / 2 - low / 2 <= DEAD * whole)


def _dead_filters(low: Floats, high: Floats) -> NDArray[np.bool_]:
    size = np.fmax(-low, high)
    return np.asarray(size <= DEAD * np.fmax.reduce(size, axis=None))


def measure_form(form: Form) -> Ranges:
    return measure(form.values, filters=form.noun == "filter")


def choose(form: Form, ranges: Ranges, count: int, sort: str = "index") -> tuple[Ints, list[str]]:
    """The positions of the `count` channels to show, in order, and a note on how they were chosen."""
    total = form.values.shape[1]
    if count >= total and sort == "index":
        return np.arange(total), []
    # Where every value is negative, as with log-probabilities, the greatest energy would be the least likely.
    key = sort if sort != "index" else "max" if ranges.span[1] < 0 else "energy"
    strength = _strength(form, ranges, key)
    if count >= total:
        return np.argsort(-strength, kind="stable"), [f"Sorted by {key}, greatest first."]
    # Channels with a NaN are always worth a place, and dead ones never are.
    standing = ranges.dead.all(axis=0).astype(int) - ranges.broken.any(axis=0)
    kept = np.sort(np.lexsort((-strength, standing))[:count])
    note = f"The strongest {count:,} of {total:,} {form.noun}s, by {key}"
    if sort == "index":
        return kept, [f"{note}."]
    return kept[np.argsort(-strength[kept], kind="stable")], [f"{note}, greatest first."]


def _strength(form: Form, ranges: Ranges, key: str) -> Floats:
    if key == "max":
        return np.asarray(np.fmax.reduce(ranges.high, axis=0, initial=-np.inf))
    flat = tame(form.values.reshape(*form.values.shape[:2], -1), ranges)[0]
    if key == "std":
        flat = flat - flat.mean(axis=(0, 2), keepdims=True)
    strength: Floats = np.einsum("nci,nci->c", flat, flat)
    return strength


def tame(values: Floats, ranges: Ranges) -> tuple[Floats, float]:
    """Values that can be squared and summed, with zero for NaN and Inf, and what they were divided by."""
    if ranges.broken.any():
        values = np.nan_to_num(values, nan=0, posinf=0, neginf=0)
    peak = max(map(abs, ranges.span))
    return (values / peak, peak) if peak > 1e12 or 0 < peak < 1e-12 else (values, 1.0)
