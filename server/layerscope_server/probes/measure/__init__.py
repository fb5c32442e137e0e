"""Counts, moments and a histogram of a tensor, on its own device and without waiting for it.

The histogram equals numpy's in float64, however close a value lies to an edge.
"""

import math
from collections.abc import Callable

import numpy as np
import torch

from layerscope.errors import InvalidInput
from layerscope.views.stats import Stats
from layerscope.views.subject import DEAD
from layerscope_server.delivery.transfer import to_host
from layerscope_server.named import dtype_text
from layerscope_server.probes.measure import on_device


def _count_dead(tensor: torch.Tensor, axis: int, *, filters: bool) -> torch.Tensor:
    others = [each for each in range(tensor.dim()) if each != axis]
    low, high = tensor.amin(others).double(), tensor.amax(others).double()
    size = torch.maximum(low.abs(), high.abs()) if filters else high - low
    # A channel with a NaN or Inf is neither dead nor a yardstick for the others.
    whole = size.nan_to_num(0, 0, 0).amax() if filters else on_device.finite_range(torch.cat((low, high))).diff()[0]
    return (size <= DEAD * whole).sum()


def _scanner(tensor: torch.Tensor) -> on_device.Scanner:
    if not tensor.is_cpu:
        return on_device.scan
    from layerscope_server.probes.measure import on_cpu  # numba takes a while to import.

    return on_cpu.scan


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
    order = range(tensor.dim()) if tensor.is_contiguous() else sorted(range(tensor.dim()), key=tensor.stride)[::-1]
    flat = tensor.permute(tuple(order)).reshape(-1) if count else tensor.new_zeros(1)
    scanned = _scanner(flat)(flat, exact, bins)
    dead = None
    if channel is not None and tensor.dim() > 1 and count and dtype.is_signed:
        dead = shape[channel], to_host(_count_dead(tensor, channel, filters=filters))

    def finish() -> Stats:
        scan = scanned()
        counts = scan.counts if count else np.zeros_like(scan.counts)
        finite = int(counts.sum())
        mean = scan.total / finite if finite else math.nan
        return Stats(
            name=name,
            dtype=dtype_text(dtype),
            shape=shape,
            count=count,
            nan=scan.nan,
            inf=count - finite - scan.nan,
            zeros=min(scan.zeros, count),
            min=scan.low if finite else math.nan,
            max=scan.high if finite else math.nan,
            mean=scan.centre + mean * scan.unit,
            std=math.sqrt(max(scan.squares / finite - mean * mean, 0)) * scan.unit if finite else math.nan,
            counts=counts,
            edges=scan.edges,
            channels=dead[0] if dead else None,
            dead=int(dead[1]()) if dead else None,
        )

    return finish
