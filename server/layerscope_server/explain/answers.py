"""Sends the parts of an answer."""

from collections.abc import Callable
from dataclasses import replace

from google.protobuf.message import Message

from layerscope.errors import InvalidInput
from layerscope.limits import Limits
from layerscope.options import GridOptions
from layerscope.v1 import part_pb2, probe_pb2, service_pb2
from layerscope.views import styles
from layerscope.views.grid import Grid
from layerscope.wire.options import decode_options
from layerscope.wire.values import encode_grid
from layerscope_server.capture.resident import Resident
from layerscope_server.delivery.outbox import Outbox
from layerscope_server.hosting.catalogue import describe
from layerscope_server.inputs.batch import Batch, prompt_parts
from layerscope_server.named import Named
from layerscope_server.probes.base import Order
from layerscope_server.probes.finding import send_finding
from layerscope_server.probes.tensors import TensorsProbe


def picture_options(request: service_pb2.InspectRequest, view: probe_pb2.GridsView, limits: Limits) -> GridOptions:
    options: GridOptions = decode_options(view)
    if request.probes or options.keys() - {"cmap", "width", "format"}:
        raise InvalidInput(
            "explain and attention draw their own pictures; give no probes, and only cmap, width, format"
        )
    limits.check("picture_width", options.get("width", 0))
    styles.check(options)
    return options


class Answer:
    """Making one begins the stream."""

    def __init__(self, resident: Resident, batch: Batch, outbox: Outbox, limits: Limits) -> None:
        start = describe(resident)
        self.untrained = start.untrained
        self._outbox = outbox
        self._order = Order(0, "tensors", (), {}, outbox, limits, start.untrained)
        outbox.put_parts(part_pb2.Part(start=start), *prompt_parts(batch))

    def array(self, probe: int, named: Named) -> None:
        TensorsProbe(replace(self._order, index=probe)).take(named)

    def picture(self, probe: int, name: str, draw: Callable[[], Grid], size: int = 0) -> None:
        """It is drawn by the thread that sends it, while the pass goes on. `draw` holds `size` bytes till then."""
        order = replace(self._order, index=probe)
        self._outbox.put_later(
            lambda: order.frames(name, "", memoryview((grid := draw()).data), grid=encode_grid(grid)), size
        )

    def facts(self, probe: int, message: Message) -> None:
        send_finding(self._outbox, "facts", message, probe)
