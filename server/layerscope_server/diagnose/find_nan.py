"""The first NaN or infinity: of one pass, or of an attached model's training."""

from functools import partial

from layerscope.errors import InvalidInput, ModelError
from layerscope.v1 import part_pb2, service_pb2
from layerscope.v1.diagnose_pb2 import Fault, NanReport
from layerscope_server.capture.passes import Pass
from layerscope_server.capture.resident import Resident
from layerscope_server.delivery.outbox import Outbox
from layerscope_server.diagnose.origins import Origins, weights
from layerscope_server.diagnose.sentinel import Sentinel
from layerscope_server.hosting.catalogue import Catalogue, describe
from layerscope_server.inputs.batch import Batch
from layerscope_server.inputs.blobs import Blobs
from layerscope_server.inputs.reading import read_batch
from layerscope_server.live.follower import Follower
from layerscope_server.probes.finding import send_finding

_POLL_SECONDS = 0.1


def run_find_nan(catalogue: Catalogue, request: service_pb2.InspectRequest, blobs: Blobs, outbox: Outbox) -> None:
    asked = request.find_nan
    has_input = bool(asked.input.WhichOneof("kind"))
    with catalogue.residency.use(asked.model, outbox.check) as resident:
        if isinstance(resident.attachment, Follower):
            if has_input:
                raise InvalidInput(f"{resident.name} is attached, and runs on its script's inputs alone; give none")
            report = _in_training(resident.attachment, asked.steps, outbox)
        elif not has_input or asked.steps:
            raise InvalidInput(f"{resident.name} is not being trained here; give an input, and no number of steps")
        else:
            report = _in_pass(resident, read_batch(resident, asked.input, blobs), outbox)
    send_finding(outbox, "find_nan", report)


def _in_pass(resident: Resident, batch: Batch, outbox: Outbox) -> NanReport:
    outbox.put_parts(part_pb2.Part(start=describe(resident)))
    run = Pass(resident, outbox.check)
    origins = Origins(run.tree)
    try:
        run.run(batch.feed, origins, operations=True)
    except ModelError:
        if not origins.faults:  # Otherwise the NaN is the likely reason, as when a distribution checks its arguments.
            raise
    fault = next(iter(origins.faults), None)
    if not fault and (weight := next((each for each in weights(run.tree) if each.is_faulty), None)):
        fault = weight.fault(Fault.CAUSE_PARAMETER)
        fault.reaches_output = False
    return NanReport(fault=fault, masks=origins.masks)


def _in_training(follower: Follower, steps: int, outbox: Outbox) -> NanReport:
    with follower.following(partial(Sentinel, outbox, steps)) as sentinel:
        while not sentinel.ended.wait(_POLL_SECONDS):
            outbox.check()
        if sentinel.error:
            raise sentinel.error
        return sentinel.report
