"""Compares two state dicts, key by key."""

from collections.abc import Callable, Iterator

import torch

from layerscope.v1 import result_pb2, service_pb2
from layerscope_server.diagnose.distance import comparable, distance, type_of
from layerscope_server.hosting.catalogue import Catalogue
from layerscope_server.named import dense
from layerscope_server.naming.selectors import check_selectors, select_keys
from layerscope_server.sources.parameters import open_state


def _compare(name: str, before: torch.Tensor | None, after: torch.Tensor | None) -> service_pb2.Change:
    change = service_pb2.Change(name=name, before=type_of(before), after=type_of(after))
    if before is None or after is None:
        change.status = service_pb2.CHANGE_STATUS_ADDED if before is None else service_pb2.CHANGE_STATUS_MISSING
        return change
    if not comparable(before, after):
        change.status = service_pb2.CHANGE_STATUS_RESHAPED
        return change
    if (apart := distance(before, after)) is None:
        change.status = service_pb2.CHANGE_STATUS_NON_FINITE
        return change
    change.status = service_pb2.CHANGE_STATUS_CHANGED if apart.largest else service_pb2.CHANGE_STATUS_UNCHANGED
    change.relative = apart.relative
    if apart.cosine is not None:
        change.cosine = apart.cosine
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
