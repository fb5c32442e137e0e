"""How far apart two tensors are, in float64 and a block at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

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


def type_of(tensor: torch.Tensor | None) -> tensor_pb2.TensorType | None:
    return None if tensor is None else tensor_type(dtype_text(tensor.dtype), tensor.shape)


def comparable(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first.shape == second.shape and first.is_complex() == second.is_complex()


def _blocks(tensor: torch.Tensor, device: torch.device) -> Iterator[torch.Tensor]:
    flat = (torch.view_as_real(tensor) if tensor.is_complex() else tensor).reshape(-1)
    return (block.to(device).double() for block in flat.split(_BLOCK) if len(block))


def _floor(tensor: torch.Tensor) -> float:
    return torch.finfo(tensor.dtype).min if tensor.is_floating_point() else -math.inf


def distance(first: torch.Tensor, second: torch.Tensor, *, skip_masks: bool = False) -> Distance | None:
    """None if a value is not finite. `skip_masks` leaves out where both hold one infinity, or their lowest float."""
    device = second.device if first.is_cpu else first.device
    sums = torch.zeros(5, dtype=torch.float64, device=device)
    for a, b in zip(_blocks(first, device), _blocks(second, device), strict=True):
        if skip_masks:
            masked = ((a <= _floor(first)) & (b <= _floor(second))) | (a.isposinf() & b.isposinf())
            a, b = a.masked_fill(masked, 0), b.masked_fill(masked, 0)
        step = b - a
        sums[:4] += torch.stack((a.dot(a), b.dot(b), a.dot(b), step.dot(step)))
        sums[4] = sums[4].maximum(step.abs_().max())
    old, new, inner, moved, largest = sums.tolist()
    if not math.isfinite(old + new):
        return None
    cosine = max(-1.0, min(1.0, inner / math.sqrt(old) / math.sqrt(new))) if old and new else None
    return Distance(math.sqrt(moved / old) if old else math.inf if moved else 0.0, cosine, largest)
