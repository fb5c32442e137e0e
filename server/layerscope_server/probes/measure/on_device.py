"""Scans a tensor with torch operations alone, none of which reads a value on the host."""

import math
from collections.abc import Callable

import numpy as np
import torch

from layerscope_server.delivery.transfer import to_host
from layerscope_server.probes.measure.scan import Scan, plan

Scanner = Callable[[torch.Tensor, torch.dtype, int], Callable[[], Scan]]

_BLOCK = 1 << 24  # This bounds the temporary copies, and float32 counts this far exactly.


def finite_range(block: torch.Tensor) -> torch.Tensor:
    low = block.nan_to_num(math.inf, math.inf, math.inf).amin()
    return torch.stack((low, block.nan_to_num(-math.inf, -math.inf, -math.inf).amax()))


def _round_up(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """The least `dtype` number that is not below each value, so that comparing with it gives the same answer."""
    near = values.to(dtype)
    return torch.where(near < values, near.nextafter(torch.full_like(near, math.inf)), near)


def scan(flat: torch.Tensor, exact: torch.dtype, bins: int) -> Callable[[], Scan]:
    """`exact` is a float type that holds the values as they are."""
    blocks = flat.split(_BLOCK)
    ranges = [finite_range(block.to(exact)) for block in blocks]
    low, high = (ranges[0] if len(ranges) == 1 else finite_range(torch.cat(ranges))).double().nan_to_num(0, 0, 0)
    edges, centre, unit = plan(low, high, torch.arange(bins + 1, dtype=torch.float64, device=flat.device))
    # Bucket 0 is for -Inf, and the last one for +Inf.
    thresholds = _round_up(edges, exact)
    thresholds[:1].fill_(torch.finfo(exact).min)
    thresholds[-1:].fill_(math.inf)
    sums = edges.new_zeros(bins + 4)
    for raw in blocks:
        block = raw.to(exact)
        buckets = torch.bucketize(
            block.nan_to_num(math.inf, math.inf, -math.inf), thresholds, out_int32=True, right=True
        )
        # On CUDA, histc takes integers, and with its range given it does not wait for the device.
        counts = (buckets if buckets.is_cuda else buckets.float()).histc(bins + 2, 0, bins + 2)[1:-1]
        deviations = block.to(torch.float64, copy=True).sub_(centre).div_(unit).nan_to_num_(0, 0, 0)
        found = deviations.sum(), deviations.dot(deviations), block.isnan().sum().double(), (block == 0).sum().double()
        sums += torch.cat((torch.stack(found), counts.double()))
    fetch = to_host(torch.cat((torch.stack((low, high, centre, unit)), sums, edges)))

    def finish() -> Scan:
        numbers = fetch().numpy()
        low, high, centre, unit, total, squares, nan, zeros = numbers[:8].tolist()
        counts, edges = numbers[8 : 8 + bins].astype(np.int64), numbers[8 + bins :].copy()
        return Scan(low, high, centre, unit, total, squares, int(nan), int(zeros), edges, counts)

    return finish
