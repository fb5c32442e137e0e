"""The statistics of a whole data set, merged from those of its batches. docs/run-format.md lists the arrays."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerscope.errors import InvalidInput
from layerscope.views.stats import Stats
from layerscope.views.subject import DEAD
from layerscope.wire.dtypes import dtype_name

Arrays = dict[str, NDArray[Any]]

DEFAULT_BINS = 50


@dataclass(frozen=True, eq=False)
class ChannelStats:
    """An entry for each channel, over its finite values in the whole data set (NaN where it has none)."""

    count: NDArray[np.int64]
    zeros: NDArray[np.int64]
    min: NDArray[np.float64]
    max: NDArray[np.float64]
    mean: NDArray[np.float64]
    std: NDArray[np.float64]
    dead: NDArray[np.bool_]
    """It has next to the same value for every sample and position."""


def cell_count(bins: int) -> int:
    """How many fine cells span a range at most. The bins are made of these at the end, when the range is known."""
    return 40 * max(bins, DEFAULT_BINS)


def is_flat(spans: NDArray[np.float64]) -> NDArray[np.bool_]:
    """A channel whose span is not finite is neither dead nor a yardstick for the others."""
    finite = np.isfinite(spans)
    flat: NDArray[np.bool_] = finite & (spans <= DEAD * spans[finite].max(initial=0))
    return flat


def require_same_channels(name: str, before: int, now: int) -> None:
    if before != now:
        raise InvalidInput(
            f"{name} has {before:,} channels in one batch and {now:,} in another; "
            f"state its axes with layout=, or leave it out with {'!' + name!r}"
        )


@np.errstate(over="ignore", invalid="ignore")
def merge_totals(name: str, layout: str, a: Arrays, b: Arrays) -> Arrays:
    shape = b["shape"]
    if len(a["shape"]) == len(shape):
        summed = np.array([letter in "NB" for letter in layout], np.bool_)
        shape = np.where(summed, a["shape"] + shape, np.maximum(a["shape"], shape))
    if not a["count"] or not b["count"]:
        return (a if a["count"] else b) | {"shape": shape}
    require_same_channels(name, len(a["mean"]), len(b["mean"]))
    merged = a | {key: np.asarray(a[key] + b[key]) for key in ("count", "nan", "finite", "zeros")}
    share, step = b["finite"] / np.maximum(merged["finite"], 1), b["mean"] - a["mean"]
    merged |= {
        "shape": shape,
        "min": np.minimum(a["min"], b["min"]),
        "max": np.maximum(a["max"], b["max"]),
        "mean": a["mean"] + step * share,
        "squares": a["squares"] + b["squares"] + step * (share * a["finite"]) * step,
    }
    return merged | _merge_cells(a, b, cell_count(int(a["bins"])))


def _merge_cells(a: Arrays, b: Arrays, most: int) -> Arrays:
    exponent = max(int(a["exponent"]), int(b["exponent"]))
    cells = np.concatenate([each["cells"] >> min(exponent - int(each["exponent"]), 63) for each in (a, b)])
    while len(cells) and cells.max() - cells.min() > most + 1:
        cells, exponent = cells >> 1, exponent + 1
    kept, places = np.unique(cells, return_inverse=True)
    counts = np.zeros(len(kept), np.int64)
    np.add.at(counts, places, np.concatenate((a["counts"], b["counts"])))
    return {"exponent": np.array(exponent, np.int64), "cells": kept, "counts": counts}


@np.errstate(over="ignore", invalid="ignore")
def channel_stats(totals: Arrays) -> ChannelStats:
    count = totals["finite"]
    low, high, mean = (np.where(count > 0, totals[key], np.nan) for key in ("min", "max", "mean"))
    # One value cannot show that a channel never varies, and one with a NaN or Inf is not flat.
    whole = (count > 1) & (count * len(count) == totals["count"])
    dead = is_flat(np.where(whole, high - low, np.nan))
    return ChannelStats(count, totals["zeros"], low, high, mean, np.sqrt(totals["squares"] / count), dead)


@np.errstate(over="ignore", invalid="ignore")
def layer_stats(name: str, layout: str, totals: Arrays, *, untrained: bool) -> Stats:
    weights, finite = totals["finite"], int(totals["finite"].sum())
    low = high = mean = std = math.nan
    if finite:
        low, high = float(totals["min"].min()), float(totals["max"].max())
        mean = min(max(float((weights / finite * totals["mean"]).sum()), low), high)
        between = weights * (totals["mean"] - mean) * (totals["mean"] - mean)
        std = math.sqrt((totals["squares"].sum() + between.sum()) / finite) if low < high else 0.0
    counts, edges = _bins(totals, low, high)
    counted = "C" in layout and bool(totals["count"])
    dtype: Any = int(totals["dtype"])
    return Stats(
        name=name,
        dtype=dtype_name(dtype),
        shape=tuple(totals["shape"].tolist()),
        count=int(totals["count"]),
        nan=int(totals["nan"]),
        inf=int(totals["count"] - totals["nan"]) - finite,
        zeros=int(totals["zeros"].sum()),
        min=low,
        max=high,
        mean=mean,
        std=std,
        counts=counts,
        edges=edges,
        channels=len(weights) if counted else None,
        dead=int(channel_stats(totals).dead.sum()) if counted else None,
        untrained=untrained,
    )


def _bins(totals: Arrays, low: float, high: float) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Equal bins, each a whole number of cells, so that no cell straddles an edge."""
    bins, cells = int(totals["bins"]), totals["cells"]
    counts = np.zeros(bins, np.int64)
    if not low < high:
        value = 0.0 if math.isnan(low) else low
        edges = value + np.linspace(-1, 1, bins + 1) * max(0.5, abs(value) * 1e-9)
        counts[np.searchsorted(edges[1:-1], value, "right")] = totals["counts"].sum()
        return counts, np.nan_to_num(edges)
    group = int(cells[-1] - cells[0]) // bins + 1
    np.add.at(counts, (cells - cells[0]) // group, totals["counts"])
    numbers = cells[0] + group * np.arange(bins + 1)
    return counts, np.nan_to_num(np.ldexp(numbers.astype(np.float64), int(totals["exponent"])))
