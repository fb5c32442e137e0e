"""Scans a tensor in two compiled loops. Array operations would take several times as long, and a dozen passes."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numba
import numpy as np
import torch
from numpy.typing import NDArray

from layerscope_server.hosting.machine import CPUS
from layerscope_server.probes.measure.scan import Scan, plan

T = TypeVar("T")
Values = NDArray[Any]

_helpers = ThreadPoolExecutor(CPUS, "layerscope-scan")
_SHARE = 1 << 18  # The least work that is worth waking a thread for.
_BLOCK = 1 << 20  # This bounds the copy of a tensor that has to be converted.
_RUN = 2048  # Bin numbers are worked out for this many values at a time, in vector registers.


def _compiled(function: T) -> T:
    options = {"nogil": True, "fastmath": {"reassoc", "nsz"}, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)  # type: ignore[no-any-return, call-overload]
    except RuntimeError:  # There is no folder to keep the compiled code in.
        return numba.njit(**options)(function)  # type: ignore[no-any-return, call-overload]


@_compiled
def _survey(bits: Values, infinity: Any, magnitude: Any) -> tuple[Any, Any, int, int, int]:
    """The least and greatest finite value, and how many are NaN, not finite and zero.

    Floats are compared as integers, which vectorises: with the other bits of a negative one flipped, they sort alike.
    """
    low, high = magnitude, ~magnitude
    kind = bits.dtype.type
    nan = odd = zeros = np.int32(0)
    for i in range(len(bits)):
        size = kind(bits[i] & magnitude)
        key = kind(~size) if bits[i] < 0 else size
        low = min(low, key if size < infinity else kind(magnitude))
        high = max(high, key if size < infinity else kind(~magnitude))
        nan = np.int32(nan + (size > infinity))
        odd = np.int32(odd + (size >= infinity))
        zeros = np.int32(zeros + (size == 0))
    return low, high, int(nan), int(odd), int(zeros)


@_compiled
def _tally(values: Values, edges: Values, centre: float, unit: float, clean: bool) -> tuple[float, float, Values]:
    bins, first = len(edges) - 1, edges[0]
    scale, inverse = bins / (edges[-1] - first), 1 / unit
    # How far, in bins, rounding can move a value against an edge. One that close is looked up among the edges.
    doubt = 1e-9 + 1e-15 * unit * scale
    clean = clean and doubt < 0.01 and 0 < scale < math.inf and inverse > 1e-300
    counts, places = np.zeros(4 * bins, np.int64), np.empty(_RUN, np.uint32)
    total = squares = 0.0
    for start in range(0, len(values), _RUN):
        run, unsure = values[start : start + _RUN], np.uint32(0)
        if clean:
            for i in range(len(run)):
                value = np.float64(run[i])
                at, deviation = (value - first) * scale, (value - centre) * inverse
                below, above = (
                    min(np.int32(at - doubt), np.int32(bins - 1)),
                    min(np.int32(at + doubt), np.int32(bins - 1)),
                )
                unsure |= np.uint32(below ^ above)
                # Four counters a bin, so that a run of equal values does not wait on one of them.
                places[i] = 4 * np.uint32(above) + np.uint32(i & 3)
                total += deviation
                squares += deviation * deviation
            for i in range(len(run) if unsure else 0):
                if places[i] >= 4 and run[i] < edges[places[i] >> 2]:
                    places[i] -= 4
            for i in range(len(run)):
                counts[places[i]] += 1
        else:
            for value in run:
                if math.isfinite(value):
                    counts[4 * min(max(np.searchsorted(edges, value, "right") - 1, 0), bins - 1)] += 1
                    deviation = (np.float64(value) - centre) / unit
                    total += deviation
                    squares += deviation * deviation
    return total, squares, counts


def _each_block(flat: torch.Tensor, exact: torch.dtype, work: Callable[[Values], T]) -> list[T]:
    """`work` on each block, in order. This thread does a share too."""

    def share(part: torch.Tensor) -> list[T]:
        return [work(block.to(exact).contiguous().numpy()) for block in part.split(_BLOCK)]

    threads = min(torch.get_num_threads(), len(flat) // _SHARE)
    if threads < 2:
        return share(flat)
    mine, *others = flat.tensor_split(threads)
    pending = [_helpers.submit(share, part) for part in others]
    return [*share(mine), *(result for each in pending for result in each.result())]


def scan(flat: torch.Tensor, exact: torch.dtype, bins: int) -> Callable[[], Scan]:
    """As `on_device.scan`."""
    floats, integers = (np.float32, np.int32) if exact == torch.float32 else (np.float64, np.int64)
    infinity, magnitude = floats(math.inf).view(integers), integers(np.iinfo(integers).max)
    lows, highs, *counted = zip(
        *_each_block(flat, exact, lambda block: _survey(block.view(integers), infinity, magnitude)), strict=True
    )
    nan, odd, zeros = map(sum, counted)
    keys = (min(lows), max(highs)) if odd < len(flat) else (0, 0)
    low, high = (np.float64(integers(key ^ int(magnitude) if key < 0 else key).view(floats)) for key in keys)
    edges, centre, unit = plan(low, high, np.arange(bins + 1.0))
    totals, squares, counts = zip(
        *_each_block(flat, exact, lambda block: _tally(block, edges, centre, unit, not odd)), strict=True
    )
    binned = np.sum(counts, 0).reshape(-1, 4).sum(1)
    found = Scan(
        float(low), float(high), float(centre), float(unit), sum(totals), sum(squares), nan, zeros, edges, binned
    )
    return lambda: found
