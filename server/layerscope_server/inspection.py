"""One inspection: a source, times its probes, into an outbox."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor

from layerscope.errors import InvalidInput
from layerscope.v1 import result_pb2, service_pb2
from layerscope.wire.frames import part_frame
from layerscope.wire.options import decode_options
from layerscope_server.catalogue import Catalogue, describe
from layerscope_server.delivery import Outbox
from layerscope_server.inputs import Blobs, read_batch
from layerscope_server.named import Probe
from layerscope_server.probes.base import Order
from layerscope_server.probes.grids import GridsProbe
from layerscope_server.probes.prediction import send_prediction
from layerscope_server.probes.reduction import check_reduction
from layerscope_server.probes.stats import StatsProbe
from layerscope_server.probes.summary import send_summary
from layerscope_server.probes.tensors import TensorsProbe
from layerscope_server.sources.array import run_array
from layerscope_server.sources.blank import blank_batch
from layerscope_server.sources.forward import ForwardSource
from layerscope_server.sources.parameters import open_state, run_parameters

_PROBES: dict[str, Callable[[Order], Probe]] = {"tensors": TensorsProbe, "stats": StatsProbe, "grids": GridsProbe}
_END = part_frame(result_pb2.Part(end=result_pb2.End()))


class Inspection:
    def __init__(self, catalogue: Catalogue, request: service_pb2.InspectRequest, blobs: Blobs) -> None:
        self.outbox = Outbox()
        self._catalogue = catalogue
        self._request = request
        self._blobs = blobs

    def messages(self, workers: Executor) -> Iterator[bytes]:
        """Runs the source on one of `workers`, and yields its messages meanwhile."""
        workers.submit(self._work)
        try:
            yield from self.outbox.messages()
        finally:
            self.outbox.cancel()

    def _work(self) -> None:
        try:
            self.outbox.check()
            match self._request.WhichOneof("source"):
                case "forward":
                    self._forward(self._request.forward)
                case "parameters":
                    with open_state(self._catalogue, self._request.parameters) as state:
                        run_parameters(state, self._only_probes(state.start), self.outbox.check)
                case "array":
                    tensor = self._blobs.tensor(self._request.array)
                    run_array(tensor, self._only_probes(result_pb2.Start(source="array")))
                case _:
                    raise InvalidInput("the request has no source; set forward, parameters or array")
            self.outbox.put([_END])
        except BaseException as error:
            self.outbox.close(error)
        else:
            self.outbox.close()

    def _orders(self, start: result_pb2.Start) -> list[tuple[str, Order]]:
        """The request's probes, checked, each with the name of its view."""
        limits, probes = self._blobs.limits, self._request.probes
        limits.check("probes", len(probes))
        limits.check("selectors", sum(len(probe.layers) for probe in probes))
        orders: list[tuple[str, Order]] = []
        for index, probe in enumerate(probes):
            if not (view := probe.WhichOneof("view")):
                raise InvalidInput(f"probe {index} has no view; set tensors, stats or grids")
            options = decode_options(probe.reduction, getattr(probe, view))
            check_reduction(options)
            if view not in _PROBES and (probe.layers or probe.reduction.ListFields()):
                raise InvalidInput(f"a {view} describes the whole pass; give it no layers and no reduction")
            orders.append((view, Order(index, list(probe.layers), options, self.outbox, limits, start.untrained)))
        if not orders:
            raise InvalidInput("the request has no probes; add one, such as tensors, stats or grids")
        return orders

    def _only_probes(self, start: result_pb2.Start) -> list[Probe]:
        orders = self._orders(start)
        if any(view not in _PROBES for view, _ in orders):
            raise InvalidInput("a prediction or summary needs a forward pass; use tensors, stats or grids here")
        probes = [_PROBES[view](order) for view, order in orders]
        self.outbox.put([part_frame(result_pb2.Part(start=start))])
        return probes

    def _forward(self, forward: service_pb2.Forward) -> None:
        resident, check = self._catalogue.model(forward.model), self.outbox.check
        start = describe(resident)
        orders = self._orders(start)
        views = {view for view, _ in orders}
        if forward.stop_after and not views <= _PROBES.keys():
            raise InvalidInput("a prediction or summary needs the whole pass; leave stop_after out")
        probes = [_PROBES[view](order) for view, order in orders if view in _PROBES]
        source = ForwardSource(resident, probes, self.outbox, forward.stop_after)
        if views == {"summary"} and not forward.input.WhichOneof("kind"):
            batch = blank_batch(resident, check)
        else:
            batch = read_batch(resident, forward.input, self._blobs)
        parts = [result_pb2.Part(start=start)]
        if batch.feed.tokens is not None and batch.feed.mask is not None:
            prompts = zip(batch.feed.tokens, batch.feed.mask.tolist(), strict=True)
            parts += [result_pb2.Part(prompt=result_pb2.Prompt(tokens=tokens, mask=mask)) for tokens, mask in prompts]
        self.outbox.put(map(part_frame, parts))
        for view, order in orders:
            if view == "summary":
                send_summary(order, resident, batch, check)
        if views != {"summary"}:
            output = source.run(batch.copy() if "prediction" in views else batch)
            for view, order in orders:
                if view == "prediction":
                    send_prediction(order, resident, output, batch)
