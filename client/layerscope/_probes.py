"""The probes: which tensors to take, and what to make of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Unpack

from layerscope.errors import InvalidInput
from layerscope.options import GridOptions, Reduction, Selector, StatsOptions
from layerscope.v1 import probe_pb2
from layerscope.wire.options import encode_options


@dataclass(frozen=True)
class Probe:
    """Made by `tensors`, `grids` and `stats`. It is plain data, and may be used for any number of calls."""

    message: probe_pb2.Probe


def selector_items(layers: Selector) -> list[str]:
    if layers is None:
        return []
    items = list(layers) if hasattr(layers, "__iter__") and not isinstance(layers, str) else [layers]
    names = [item for item in items if isinstance(item, str)]
    if not names or len(names) < len(items):
        raise InvalidInput(f"layers={layers!r} is not valid; pass a string, a list of strings, or None for the default")
    return names


def make_probe(view: str, layers: Selector = None, options: Mapping[str, Any] | None = None) -> Probe:
    message = probe_pb2.Probe(layers=selector_items(layers))
    getattr(message, view).SetInParent()
    if options:
        encode_options(options, message.reduction, getattr(message, view))
    return Probe(message)


def tensors(layers: Selector = None, **options: Unpack[Reduction]) -> Probe:
    """The values themselves, as numpy arrays, bit for bit."""
    return make_probe("tensors", layers, options)


def grids(layers: Selector = None, **options: Unpack[GridOptions]) -> Probe:
    """A picture of each tensor, drawn on the server."""
    return make_probe("grids", layers, options)


def stats(layers: Selector = None, **options: Unpack[StatsOptions]) -> Probe:
    """Counts, moments and a histogram of each tensor, worked out on its device."""
    return make_probe("stats", layers, options)


def prediction() -> Probe:
    """A classifier's `Prediction`, from the same pass as the other probes."""
    return make_probe("prediction")
