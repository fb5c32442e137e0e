"""From a request's probe messages to the probes that carry them out."""

from collections.abc import Callable, Sequence

from layerscope.errors import InvalidInput
from layerscope.limits import Limits
from layerscope.v1 import probe_pb2
from layerscope.wire.options import decode_options
from layerscope_server.delivery.outbox import Outbox
from layerscope_server.named import Probe
from layerscope_server.naming.selectors import check_selectors
from layerscope_server.probes.base import Order
from layerscope_server.probes.grids import GridsProbe
from layerscope_server.probes.reduction import check_reduction
from layerscope_server.probes.stats import StatsProbe
from layerscope_server.probes.tensors import TensorsProbe

WHOLE_PASS = ("prediction", "summary")
_PROBES: dict[str, Callable[[Order], Probe]] = {"tensors": TensorsProbe, "stats": StatsProbe, "grids": GridsProbe}


def read_orders(messages: Sequence[probe_pb2.Probe], outbox: Outbox, limits: Limits, untrained: bool) -> list[Order]:
    limits.check("probes", len(messages))
    check_selectors([item for message in messages for item in message.layers], limits)
    orders = []
    for index, message in enumerate(messages):
        if not (view := message.WhichOneof("view")):
            raise InvalidInput(f"probe {index} has no view; set tensors, stats or grids")
        options = decode_options(message.reduction, getattr(message, view))
        check_reduction(options)
        limits.check("bins", options.get("bins", 0))
        limits.check("picture_width", options.get("width", 0))
        if view in WHOLE_PASS and (message.layers or message.reduction.ListFields()):
            raise InvalidInput(f"a {view} describes the whole pass; give it no layers and no reduction")
        orders.append(Order(index, view, list(message.layers), options, outbox, limits, untrained))
    return orders


def make_probe(order: Order) -> Probe:
    if order.view not in _PROBES:
        home = "one forward pass" if order.view in WHOLE_PASS else "an evaluation"
        raise InvalidInput(f"a {order.view} probe needs {home}; use tensors, stats or grids here")
    return _PROBES[order.view](order)
