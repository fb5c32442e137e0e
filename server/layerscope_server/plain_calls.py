"""Predict and Summarize: inspections whose results are put into one reply."""

from collections.abc import Callable, Iterable

import numpy as np

from layerscope.errors import InvalidInput
from layerscope.v1 import probe_pb2, result_pb2, steering_pb2
from layerscope.v1 import service_pb2 as pb
from layerscope.wire.payloads import Joiner, Payload, Whole

Inspect = Callable[[pb.InspectRequest], Iterable[bytes]]
_Results = dict[str, Whole]


def gather(
    messages: Iterable[bytes], admit: Callable[[result_pb2.Result], None] = lambda _: None
) -> tuple[result_pb2.Start, _Results]:
    """Each result with its payload, by name. `admit` sees it before the payload is read, and may raise."""

    def allocate(result: result_pb2.Result) -> Payload:
        admit(result)
        return np.empty(result.size, np.uint8)

    start, joiner = result_pb2.Start(), Joiner(allocate)
    results: _Results = {}
    for message in messages:
        for part in joiner.feed(message):
            if isinstance(part, tuple):
                results[part[0].name] = part
            elif part.HasField("start"):
                start = part.start
    return start, results


def _run(
    inspect: Inspect, request: pb.PredictRequest | pb.SummarizeRequest, probe: probe_pb2.Probe
) -> tuple[result_pb2.Start, _Results]:
    forward = steering_pb2.Forward(model=request.model, input=request.input)
    return gather(inspect(pb.InspectRequest(forward=forward, probes=[probe])))


def predict(request: pb.PredictRequest, inspect: Inspect) -> pb.PredictResponse:
    start, results = _run(inspect, request, probe_pb2.Probe(prediction=probe_pb2.PredictionView()))
    if not results:
        raise InvalidInput(f"{request.model} is no classifier; ask Inspect for its @output")
    labels = result_pb2.Labels.FromString(bytes(results["labels"][1])).labels
    head, payload = results["prediction"]
    response = pb.PredictResponse(start=start, activation=head.prediction.activation)
    for row in payload.view(np.float32).reshape(head.prediction.probabilities.shape):
        classes = response.samples.add().classes
        for index in np.argsort(-row, kind="stable")[: request.top if request.HasField("top") else 5].tolist():
            classes.add(index=index, label=labels[index] if index < len(labels) else str(index), probability=row[index])
    return response


def summarize(request: pb.SummarizeRequest, inspect: Inspect) -> pb.SummarizeResponse:
    start, results = _run(inspect, request, probe_pb2.Probe(summary=probe_pb2.SummaryView()))
    return pb.SummarizeResponse(start=start, summary=result_pb2.Summary.FromString(bytes(results["summary"][1])))
