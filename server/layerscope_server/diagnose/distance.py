"""How far apart two tensors are, in float64 and a block at a time."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal

import torch

from layerscope.v1 import tensor_pb2
from layerscope.wire.dtypes import tensor_type
from layerscope_server.named import dtype_text

_BLOCK = 1 << 17


@dataclass(frozen=True)
class Distance:
    relative: float
    """‖second − first‖ / ‖first‖."""
    cosine: float | None
    largest: float
    """Zero only if the tensors are equal."""


def type_of(tensor: torch.Tensor | None) -> tensor_pb2.TensorType | None:
    return None if tensor is None else tensor_type(dtype_text(tensor.dtype), tensor.shape)


def comparable(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first.shape == second.shape and first.is_complex() == second.is_complex()


def _blocks(tensor: torch.Tensor, device: torch.device) -> Iterator[torch.Tensor]:
    flat = (torch.view_as_real(tensor) if tensor.is_complex() else tensor).reshape(-1)
    return (block.to(device) for block in flat.split(_BLOCK) if len(block))


def _floor(tensor: torch.Tensor) -> float:
    return torch.finfo(tensor.dtype).min if tensor.is_floating_point() else -math.inf


def _rounded_away(block: torch.Tensor) -> torch.Tensor | int:
    """`block − block.double()`, exactly. Only a 64-bit integer has more digits than a float64."""
    if block.is_floating_point() or block.itemsize < 8:
        return 0
    low = block.view(torch.int64) & 0x7FF
    return (block.view(torch.int64) - low).view(block.dtype).double() - block.double() + low


def _measure(first: torch.Tensor, second: torch.Tensor, skip_masks: bool) -> torch.Tensor:
    """For blocks a, b and s = b − a: max |s|, a unit for each of the three, and a·a, b·b, a·b and s·s in those."""
    a, b = first.double(), second.double()
    if skip_masks:
        masked = ((a <= _floor(first)) & (b <= _floor(second))) | (a.isposinf() & b.isposinf())
        a, b = a.masked_fill(masked, 0), b.masked_fill(masked, 0)
    step = b - a + (_rounded_away(second) - _rounded_away(first))
    largest, units = step.abs().max(), a.new_ones(3)
    if torch.float64 in (first.dtype, second.dtype):  # The squares of any other dtype fit a float64.
        units = torch.stack((a.abs().max(), b.abs().max(), largest)).clamp(sys.float_info.min, sys.float_info.max)
        step = torch.where(step.isinf(), b / units[2] - a / units[2], step / units[2])
        a, b = a / units[0], b / units[1]
    return torch.stack((largest, *units, a.dot(a), b.dot(b), a.dot(b), step.dot(step)))


def distance(first: torch.Tensor, second: torch.Tensor, *, skip_masks: bool = False) -> Distance | None:
    """None if a value is not finite. `skip_masks` leaves out where both hold one infinity, or their lowest float."""
    device = second.device if first.is_cpu else first.device
    blocks = [_measure(a, b, skip_masks) for a, b in zip(_blocks(first, device), _blocks(second, device), strict=True)]
    largest = old = new = inner = moved = Decimal()  # For its range.
    for block in torch.stack(blocks).tolist() if blocks else ():
        peak, a, b, step, aa, bb, ab, ss = map(Decimal, block)
        if not (aa + bb).is_finite():
            return None
        old, new, inner, moved = old + a * a * aa, new + b * b * bb, inner + a * b * ab, moved + step * step * ss
        largest = max(largest, peak)
    cosine = max(-1.0, min(1.0, float(inner / (old * new).sqrt()))) if old and new else None
    relative = max(float((moved / old).sqrt()) if old else math.inf, math.ulp(0)) if moved else 0.0
    return Distance(relative, cosine, float(largest))
