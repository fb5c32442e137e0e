"""One batch's share of a data set's statistics, on the tensor's device. `layerscope.views.dataset` merges them."""

import math

import numpy as np
import torch

from layerscope.errors import InvalidInput
from layerscope.views.dataset.totals import DEFAULT_BINS, Arrays, cell_count
from layerscope.wire.dtypes import tensor_type
from layerscope_server.delivery.transfer import to_host
from layerscope_server.named import Named, dtype_text
from layerscope_server.probes.base import Order
from layerscope_server.probes.mergeable import MergeableProbe

_CPU_BLOCK, _DEVICE_BLOCK = 1 << 18, 1 << 24
_FINEST = 2.0**-48  # Of the greatest magnitude, so that the number of every cell is exact in float64.


def _moments(block: torch.Tensor, *, clean: bool) -> torch.Tensor:
    """For each row: its finite count, least, greatest, mean, sum of squared deviations, zeros and NaNs."""
    values, zeros = block.double(), (block == 0).sum(1)
    if clean:
        low, high = block.amin(1), block.amax(1)
        count, nans, mean = torch.full_like(zeros, block.shape[1]), torch.zeros_like(zeros), values.mean(1)
        deviations = values - mean[:, None]
    else:
        finite = block.isfinite()
        low, high = block.where(finite, math.inf).amin(1), block.where(finite, -math.inf).amax(1)
        count, nans = finite.sum(1), block.isnan().sum(1)
        mean = values.where(finite, 0).sum(1) / count.clamp(min=1)
        deviations = (values - mean[:, None]).where(finite, 0)
    return torch.stack([each.double() for each in (count, low, high, mean, deviations.square_().sum(1), zeros, nans)])


def _combined(blocks: torch.Tensor) -> torch.Tensor:
    count, low, high, mean, squares, zeros, nans = blocks.unbind(1)
    centre = (count / count.sum(0).clamp(min=1) * mean).sum(0)
    spread = squares + (count * (mean - centre).square()).where(count > 0, 0)
    return torch.stack((count.sum(0), low.amin(0), high.amax(0), centre, spread.sum(0), zeros.sum(0), nans.sum(0)))


def _histogram(blocks: tuple[torch.Tensor, ...], rows: torch.Tensor, cells: int, *, clean: bool) -> torch.Tensor:
    """The exponent of the cells' width, the number of the first cell, and the counts.

    The width is a power of two, so dividing by it is exact, and cells of any two batches nest.
    """
    low, high = rows[1].amin().nan_to_num(0, 0, 0), rows[2].amax().nan_to_num(0, 0, 0)
    least = torch.maximum((high / 2 - low / 2) / (cells // 2), torch.maximum(low.abs(), high.abs()) * _FINEST)
    exponent = least.clamp(min=2.0**-1022).frexp().exponent.long()
    width = ((exponent + 1023) << 52).view(torch.float64)

    def cell(values: torch.Tensor) -> torch.Tensor:
        number = values.to(torch.float64, copy=True).div_(width).floor_()
        # A tiny negative float64 may underflow to -0.0 in the division.
        return number - (number * width > values).double() if values.dtype == torch.float64 else number

    first, counts = cell(low), exponent.new_zeros(cells + 3)
    for block in blocks:
        places = cell(block).sub_(first)
        places = (places if clean else places.nan_to_num_(cells + 2, cells + 2, cells + 2)).int().reshape(-1)
        if places.is_cpu:
            counts += places.bincount(minlength=len(counts))
        else:  # bincount would wait for the device.
            counts.index_add_(0, places, counts.new_ones(1).expand(len(places)))
    return torch.cat((exponent[None], first.long()[None], counts[:-1]))


class TotalsProbe(MergeableProbe):
    def __init__(self, order: Order, samples: int) -> None:
        super().__init__(order, samples)
        self._bins = order.options.get("bins", DEFAULT_BINS)
        if not self._bins:
            raise InvalidInput("bins=0 leaves no histogram; use 1 or more")

    def take(self, named: Named) -> None:
        padded = self.reduce(named)
        reduced = padded.reduced
        kind, bins = tensor_type(dtype_text(reduced.tensor.dtype), reduced.tensor.shape), self._bins
        values, padding = self.without_padding(padded, "leaving out the padding")
        if not values.numel():
            values, padding = values.new_full((1, 1), math.nan), 1
        elif "C" in reduced.axes:
            values = values.movedim(reduced.axes.index("C"), 0).reshape(values.shape[reduced.axes.index("C")], -1)
        else:
            values = values.reshape(1, -1)
        blocks = values.split(max(1, (_CPU_BLOCK if values.is_cpu else _DEVICE_BLOCK) // len(values)), 1)
        # Only the CPU can look at a value without waiting, and skip the steps that are there for NaN and Inf.
        clean = values.is_cpu and bool(values.sum().isfinite())
        rows = _combined(torch.stack([_moments(block, clean=clean) for block in blocks]))
        moments, cells = to_host(rows), to_host(_histogram(blocks, rows, cell_count(bins), clean=clean))
        fetch_padding, size = to_host(torch.as_tensor(padding)), values.numel()
        module_type = np.array(list(named.type.encode()), np.uint8)

        def arrays() -> Arrays:
            finite, low, high, mean, squares, zeros, nans = moments().numpy()
            numbers, left_out = cells().numpy(), int(fetch_padding())
            filled = np.flatnonzero(numbers[2:])
            return {
                "dtype": np.array(kind.dtype, np.int64),
                "shape": np.array(kind.shape, np.int64),
                "type": module_type,
                "bins": np.array(bins, np.int64),
                "count": np.array(size - left_out, np.int64),
                "nan": np.array(nans.sum() - left_out, np.int64),
                "finite": finite.astype(np.int64),
                "zeros": zeros.astype(np.int64),
                "min": low,
                "max": high,
                "mean": mean,
                "squares": squares,
                "exponent": np.array(numbers[0]),
                "cells": filled + numbers[1],
                "counts": numbers[2:][filled],
            }

        self.send(reduced, arrays, 8 * (rows.numel() + cell_count(bins)))
