"""Compares two state dicts, key by key."""

import math
from collections.abc import Callable, Iterator

import torch

from layerscope.v1 import result_pb2, service_pb2, tensor_pb2
from layerscope.wire.dtypes import tensor_type
from layerscope_server.catalogue import Catalogue
from layerscope_server.named import dense, dtype_text
from layerscope_server.selectors import check_selectors, select_keys
from layerscope_server.sources.parameters import open_state

_BLOCK = 1 << 17


def _type(tensor: torch.Tensor | None) -> tensor_pb2.TensorType | None:
    return None if tensor is None else tensor_type(dtype_text(tensor.dtype), tensor.shape)


def _blocks(tensor: torch.Tensor, device: torch.device) -> Iterator[torch.Tensor]:
    flat = (torch.view_as_real(tensor) if tensor.is_complex() else tensor).reshape(-1)
    return (block.to(device).double() for block in flat.split(_BLOCK))


def _compare(name: str, before: torch.Tensor | None, after: torch.Tensor | None) -> service_pb2.Change:
    change = service_pb2.Change(name=name, before=_type(before), after=_type(after))
    if before is None or after is None:
        change.status = service_pb2.CHANGE_STATUS_ADDED if before is None else service_pb2.CHANGE_STATUS_MISSING
        return change
    if before.shape != after.shape or before.is_complex() != after.is_complex():
        change.status = service_pb2.CHANGE_STATUS_RESHAPED
        return change
    sums = torch.zeros(4, dtype=torch.float64, device=before.device)
    for a, b in zip(_blocks(before, before.device), _blocks(after, before.device), strict=True):
        step = b - a
        sums += torch.stack((a.dot(a), b.dot(b), a.dot(b), step.dot(step)))
    old, new, inner, moved = sums.tolist()
    if not math.isfinite(old + new):
        change.status = service_pb2.CHANGE_STATUS_NON_FINITE
        return change
    change.status = service_pb2.CHANGE_STATUS_CHANGED if moved else service_pb2.CHANGE_STATUS_UNCHANGED
    change.relative = math.sqrt(moved / old) if old else math.inf if moved else 0.0
    if old and new:
        change.cosine = max(-1.0, min(1.0, inner / math.sqrt(old) / math.sqrt(new)))
    return change


def diff_parameters(
    catalogue: Catalogue, request: service_pb2.DiffParametersRequest, check: Callable[[], None]
) -> Iterator[service_pb2.DiffParametersResponse]:
    check_selectors(request.layers, catalogue.limits)
    with open_state(catalogue, request.before, check) as before, open_state(catalogue, request.after, check) as after:
        owners = {key: before.owners.get(key) or after.owners.get(key) for key in {**before.owners, **after.owners}}
        keys = select_keys(owners, request.layers)
        yield from (service_pb2.DiffParametersResponse(start=side.start) for side in (before, after))
        for key in keys:
            sides = (dense(side.read(key)) if key in side.owners else None for side in (before, after))
            yield service_pb2.DiffParametersResponse(change=_compare(key, *sides))
    yield service_pb2.DiffParametersResponse(end=result_pb2.End())
