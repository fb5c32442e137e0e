"""One inspection: a source, times its probes, into an outbox."""

from layerscope.errors import InvalidInput
from layerscope.v1 import part_pb2, result_pb2, service_pb2, steering_pb2
from layerscope_server.capture.resident import Resident
from layerscope_server.delivery.outbox import Outbox
from layerscope_server.diagnose import run_compare, run_find_nan
from layerscope_server.explain import run_attention, run_explain
from layerscope_server.hosting.catalogue import Catalogue, describe
from layerscope_server.inputs.batch import prompt_parts
from layerscope_server.inputs.blobs import Blobs
from layerscope_server.inputs.reading import read_batch
from layerscope_server.named import Probe
from layerscope_server.probes.base import Order
from layerscope_server.probes.orders import WHOLE_PASS, make_probe, read_orders
from layerscope_server.probes.prediction import send_prediction
from layerscope_server.probes.summary import send_summary
from layerscope_server.sources.array import run_array
from layerscope_server.sources.blank import blank_batch
from layerscope_server.sources.forward import ForwardSource
from layerscope_server.sources.parameters import open_state, run_parameters
from layerscope_server.steering.plan import read_plan

_QUESTIONS = {"explain": run_explain, "attention": run_attention, "find_nan": run_find_nan, "compare": run_compare}


def inspect(catalogue: Catalogue, request: service_pb2.InspectRequest, blobs: Blobs, outbox: Outbox) -> None:
    def orders(start: result_pb2.Start) -> list[Order]:
        return read_orders(request.probes, outbox, catalogue.limits, start.untrained)

    def begin(start: result_pb2.Start) -> list[Probe]:
        probes = [make_probe(order) for order in orders(start)]
        outbox.put_parts(part_pb2.Part(start=start))
        return probes

    if question := _QUESTIONS.get(request.WhichOneof("source") or ""):
        question(catalogue, request, blobs, outbox)
        return
    if not request.probes:
        raise InvalidInput("the request has no probes; add one, such as tensors, stats or grids")
    match request.WhichOneof("source"):
        case "forward":
            with catalogue.residency.use(request.forward.model, outbox.check) as resident:
                _forward(resident, request.forward, orders(describe(resident)), blobs, outbox)
        case "parameters":
            with open_state(catalogue, request.parameters, outbox.check) as state:
                run_parameters(state, begin(state.start), outbox.check)
        case "array":
            run_array(blobs.tensor(request.array), begin(result_pb2.Start(source="array")))
        case _:
            raise InvalidInput("the request has no source; set forward, parameters or array")


def _forward(
    resident: Resident, forward: steering_pb2.Forward, orders: list[Order], blobs: Blobs, outbox: Outbox
) -> None:
    resident.require_passes()
    views = {order.view for order in orders}
    if forward.steering.stop_after and not views.isdisjoint(WHOLE_PASS):
        raise InvalidInput("a prediction or summary needs the whole pass; leave stop_after out")
    probes = [make_probe(order) for order in orders if order.view not in WHOLE_PASS]
    if views == {"summary"} and not forward.input.WhichOneof("kind"):
        batch = blank_batch(resident, outbox.check)
    else:
        batch = read_batch(resident, forward.input, blobs)
    source = ForwardSource(resident, probes, outbox, read_plan(resident, forward.steering, blobs))
    outbox.put_parts(part_pb2.Part(start=describe(resident)), *prompt_parts(batch))
    for order in orders:
        if order.view == "summary":
            send_summary(order, resident, batch, outbox.check)
    if views != {"summary"}:
        output = source.run(batch.copy() if "prediction" in views else batch)
        for order in orders:
            if order.view == "prediction":
                send_prediction(order, resident, output, batch, source.row_width())
