"""The service's methods. Each converts, delegates and converts back."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import nullcontext
from functools import partial

import grpc

from layerscope.errors import InvalidInput
from layerscope.v1 import evaluate_pb2, watch_pb2
from layerscope.v1 import service_pb2 as pb
from layerscope.wire.frames import ACCEPT_PACKED
from layerscope_server.delivery.inbox import Inbox
from layerscope_server.delivery.link import adapt_to_link
from layerscope_server.delivery.outbox import Cancelled, Outbox
from layerscope_server.delivery.shared_memory import Rings
from layerscope_server.diagnose.diff import diff_parameters
from layerscope_server.evaluation import evaluate
from layerscope_server.hosting.catalogue import Catalogue
from layerscope_server.hosting.machine import server_info
from layerscope_server.inputs.blobs import Blobs
from layerscope_server.inspection import inspect
from layerscope_server.live import watch
from layerscope_server.plain_calls import predict, summarize

SERVICE = pb.DESCRIPTOR.services_by_name["LayerscopeService"]
Context = grpc.ServicerContext


def cancellation(context: Context) -> Callable[[], None]:
    def check() -> None:
        if not context.is_active():
            raise Cancelled

    return check


class Servicer:
    """Methods are named as in the contract. Those that carry results yield messages that are already serialised."""

    def __init__(self, catalogue: Catalogue, workers: Executor, rings: Rings) -> None:
        self._catalogue = catalogue
        self._workers = workers
        self._rings = rings

    def GetServerInfo(self, request: pb.GetServerInfoRequest, context: Context) -> pb.GetServerInfoResponse:
        return server_info()

    def ListModels(self, request: pb.ListModelsRequest, context: Context) -> pb.ListModelsResponse:
        return pb.ListModelsResponse(models=self._catalogue.models())

    def ManageModel(self, request: pb.ManageModelRequest, context: Context) -> pb.ManageModelResponse:
        return pb.ManageModelResponse(model=self._catalogue.manage(request, cancellation(context)))

    def ListLayers(self, request: pb.ListLayersRequest, context: Context) -> pb.ListLayersResponse:
        return pb.ListLayersResponse(
            layers=self._catalogue.layers(request.model, request.layers, cancellation(context))
        )

    def ListCheckpoints(self, request: pb.ListCheckpointsRequest, context: Context) -> pb.ListCheckpointsResponse:
        return pb.ListCheckpointsResponse(checkpoints=self._catalogue.checkpoints.listing())

    def Inspect(self, request: pb.InspectRequest, context: Context) -> Iterator[bytes]:
        return self._for_link(self.inspect(request, context), context)

    def Upload(self, requests: Iterator[pb.UploadRequest], context: Context) -> Iterator[bytes]:
        first = next(requests, None)
        if first is None or not first.HasField("request"):
            raise InvalidInput("an upload did not begin with its request; send that first")
        return self._for_link(self.inspect(first.request, context, (message.data for message in requests)), context)

    def Predict(self, request: pb.PredictRequest, context: Context) -> pb.PredictResponse:
        return predict(request, partial(self.inspect, context=context))

    def Summarize(self, request: pb.SummarizeRequest, context: Context) -> pb.SummarizeResponse:
        return summarize(request, partial(self.inspect, context=context))

    def DiffParameters(
        self, request: pb.DiffParametersRequest, context: Context
    ) -> Iterator[pb.DiffParametersResponse]:
        return diff_parameters(self._catalogue, request, cancellation(context))

    def Evaluate(self, requests: Inbox[evaluate_pb2.EvaluateRequest], context: Context) -> Iterator[bytes]:
        return self._for_link(self._stream(partial(evaluate, self._catalogue, requests), context), context)

    def Watch(self, request: watch_pb2.WatchRequest, context: Context) -> Iterator[bytes]:
        return self._for_link(self._stream(partial(watch, self._catalogue, request), context), context)

    def inspect(
        self, request: pb.InspectRequest, context: Context, chunks: Iterator[bytes] | None = None
    ) -> Iterator[bytes]:
        return self._stream(partial(inspect, self._catalogue, request, Blobs(self._catalogue.limits, chunks)), context)

    def _for_link(self, messages: Iterator[bytes], context: Context) -> Iterator[bytes]:
        metadata = context.invocation_metadata()
        return adapt_to_link(messages) if ACCEPT_PACKED in metadata and not self._rings.are_for(metadata) else messages

    def _stream(self, source: Callable[[Outbox], None], context: Context) -> Iterator[bytes]:
        """Runs `source` on a worker, and yields its messages meanwhile."""
        shares = self._rings.are_for(context.invocation_metadata())
        with self._rings.lend(context) if shares else nullcontext() as loan:
            outbox = Outbox(self._catalogue.limits.queue_bytes, loan)
            if not context.add_callback(outbox.cancel):
                return
            self._workers.submit(outbox.fill, source)
            try:
                yield from outbox.messages()
            finally:
                outbox.cancel()
