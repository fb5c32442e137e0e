"""A classifier's probabilities."""

from typing import Any

from layerscope.v1 import result_pb2
from layerscope.wire.dtypes import tensor_type
from layerscope_models.prediction import classify
from layerscope_server.capture.passes import Pass
from layerscope_server.capture.resident import Resident
from layerscope_server.inputs.batch import Batch
from layerscope_server.probes.base import Order
from layerscope_server.probes.tensors import host_bytes


def send_prediction(order: Order, resident: Resident, output: Any, batch: Batch, row_width: int | None = None) -> None:
    classes = classify(
        resident.loaded,
        output,
        batch.mask,
        lambda: Pass(resident, order.outbox.check).run(batch.feed),
        samples=batch.size,
        row_width=row_width,
    )
    if classes is None:
        return
    probabilities, labels = classes.probabilities.cpu(), resident.loaded.labels or ()
    if "labels" not in resident.facts:
        resident.facts["labels"] = result_pb2.Labels(labels=labels).SerializeToString()
    order.outbox.put(order.frames("labels", "", memoryview(resident.facts["labels"]), labels=result_pb2.Serialized()))
    kind = tensor_type("float32", probabilities.shape)
    prediction = result_pb2.Prediction(probabilities=kind, activation=classes.activation)
    order.outbox.put(order.frames("prediction", "NC", host_bytes(probabilities), prediction=prediction))
