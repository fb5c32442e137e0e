"""Counts, moments and a histogram of a tensor, on its own device and without waiting for it.

The tensor is sorted in blocks. Every count is then a binary search for an exact threshold, so the histogram equals
numpy's in float64 however close a value lies to an edge, and NaN, Inf and zeros cost nothing more.
"""

import math
from collections.abc import Callable

import numpy as np
import torch

from layerscope.errors import InvalidInput
from layerscope.views.stats import Stats
from layerscope.views.subject import DEAD
from layerscope_server.named import dtype_text
from layerscope_server.transfer import to_host

_CPU_BLOCK = 1 << 17  # With its float64 copy, this stays in a core's own cache.
_DEVICE_BLOCK = 1 << 24


def _sorted(block: torch.Tensor) -> torch.Tensor:
    # On a CPU, numpy's vectorised sort is tens of times faster than torch's. Both put NaN last.
    return torch.from_numpy(np.sort(block.numpy())) if block.is_cpu else block.sort().values


def _finite_range(block: torch.Tensor) -> torch.Tensor:
    low = block.nan_to_num(math.inf, math.inf, math.inf).amin()
    return torch.stack((low, block.nan_to_num(-math.inf, -math.inf, -math.inf).amax()))


def _edges(low: torch.Tensor, high: torch.Tensor, bins: int) -> torch.Tensor:
    """As `np.histogram` places them. A constant too large for its ±0.5 to show gets a wider margin."""
    margin = torch.where(low == high, (low.abs() * 1e-9).clamp(min=0.5), 0)
    first, last = (low - margin).nan_to_num(), (high + margin).nan_to_num()
    steps = torch.arange(bins, dtype=torch.float64, device=low.device)
    # In halves, which is exact, so that a range wider than float64's largest value does not overflow.
    lower = (steps * ((last / 2 - first / 2) / bins) + first / 2) * 2
    return torch.cat((lower, last[None]))


def _round_up(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """The least `dtype` number that is not below each value, so that comparing with it gives the same answer."""
    near = values.to(dtype)
    return torch.where(near < values, near.nextafter(torch.full_like(near, math.inf)), near)


def _count_dead(tensor: torch.Tensor, axis: int, *, filters: bool) -> torch.Tensor:
    others = [each for each in range(tensor.dim()) if each != axis]
    low, high = tensor.amin(others).double(), tensor.amax(others).double()
    size = torch.maximum(low.abs(), high.abs()) if filters else high - low
    # A channel with a NaN or Inf is neither dead nor a yardstick for the others.
    whole = size.nan_to_num(0, 0, 0).amax() if filters else _finite_range(torch.cat((low, high))).diff()[0]
    return (size <= DEAD * whole).sum()


def measure(
    name: str, tensor: torch.Tensor, bins: int, *, channel: int | None = None, filters: bool = False
) -> Callable[[], Stats]:
    """Starts the work. The result waits for it. Dead channels are counted along the axis `channel`."""
    if tensor.is_complex():
        raise InvalidInput(f"{name} is complex, and has no order to bin by; fetch it, or leave it out with '!{name}'")
    dtype, shape, count = tensor.dtype, tuple(tensor.shape), tensor.numel()
    exact = torch.float32 if tensor.itemsize <= 2 or dtype == torch.float32 else torch.float64
    if tensor.itemsize == 1 and tensor.is_floating_point():
        tensor = tensor.float()
    # The order of the elements does not matter, so take them as they lie in memory.
    flat = tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True)).reshape(-1)
    blocks = (flat if count else flat.new_zeros(1)).split(_CPU_BLOCK if flat.is_cpu else _DEVICE_BLOCK)

    # Only the CPU can look at a value without waiting, and skip the steps that are there for NaN and Inf.
    extremes = torch.stack(flat.aminmax()).double() if flat.is_cpu and count and dtype.is_signed else None
    clean = extremes is not None and bool(extremes.isfinite().all())
    if extremes is None or not clean:
        ranges = torch.stack([_finite_range(block.to(exact)) for block in blocks]).double()
        extremes = torch.stack((ranges[:, 0].amin(), ranges[:, 1].amax()))
    low, high = extremes.nan_to_num(0, 0, 0)
    edges = _edges(low, high, bins)

    limits = torch.finfo(exact)
    zero = low.new_zeros(1)
    marks = torch.cat((zero - limits.max, edges[1:-1], zero, zero + limits.tiny * limits.eps, zero + math.inf))
    thresholds = _round_up(marks, exact)
    # Moments are taken about the point of the range that is nearest zero, and for float64 in units of the range.
    centre = zero[0].clamp(low, high)
    unit = torch.maximum(low.abs(), high.abs()).clamp(min=limits.tiny) if dtype == torch.float64 else zero[0] + 1
    plain = clean and dtype != torch.float64 and not centre
    below, sums = [], []
    for raw in blocks:
        block = raw.to(exact)
        # NaN breaks torch's binary search, so it is counted apart and searched as +Inf.
        searchable = block if clean else block.nan_to_num(math.inf, math.inf, -math.inf)
        below.append(torch.searchsorted(_sorted(searchable), thresholds))
        deviations = block.double() if plain else ((block.double() - centre) / unit).nan_to_num_(0, 0, 0)
        nans = zero[0] if clean else block.isnan().sum(dtype=torch.float64)
        sums += [deviations.sum(), deviations.dot(deviations), nans]
    counted = channel is not None and tensor.dim() > 1 and count > 0 and dtype.is_signed
    dead = _count_dead(tensor, channel, filters=filters) if counted and channel is not None else zero[0]
    scalars = torch.stack((low, high, centre, unit, dead.double(), *torch.stack(sums).view(-1, 3).sum(0)))
    fetch = to_host(torch.cat((scalars, edges, torch.stack(below).sum(0).double())))

    def finish() -> Stats:
        numbers = fetch().numpy()
        low, high, centre, unit, dead, total, squares, nans = numbers[:8].tolist()
        *starts, negative, not_positive, end = numbers[9 + bins :].astype(np.int64) * bool(count)
        finite = int(end - starts[0])
        mean = total / finite if finite else math.nan
        return Stats(
            name=name,
            dtype=dtype_text(dtype),
            shape=shape,
            count=count,
            nan=int(nans),
            inf=count - finite - int(nans),
            zeros=int(not_positive - negative),
            min=low if finite else math.nan,
            max=high if finite else math.nan,
            mean=centre + mean * unit,
            std=math.sqrt(max(squares / finite - mean * mean, 0)) * unit if finite else math.nan,
            counts=np.diff([*starts, end]),
            edges=numbers[8 : 9 + bins].copy(),
            channels=shape[channel] if counted and channel is not None else None,
            dead=int(dead) if counted else None,
        )

    return finish
