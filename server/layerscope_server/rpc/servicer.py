"""The service's methods. Each converts, delegates and converts back."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from layerscope.errors import InvalidInput
from layerscope.v1 import service_pb2 as pb
from layerscope_server.catalogue import Catalogue
from layerscope_server.diff import diff_parameters
from layerscope_server.host import server_info
from layerscope_server.inputs import Blobs
from layerscope_server.inspection import Inspection
from layerscope_server.limits import Limits
from layerscope_server.plain_calls import predict, summarize
from layerscope_server.rpc.status import as_status

SERVICE = pb.DESCRIPTOR.services_by_name["LayerscopeService"]
Context = grpc.ServicerContext


class Servicer:
    """Methods are named as in the contract. Those that carry results yield messages that are already serialised."""

    def __init__(self, catalogue: Catalogue, limits: Limits, workers: Executor) -> None:
        self._catalogue = catalogue
        self._limits = limits
        self._workers = workers

    def GetServerInfo(self, request: pb.GetServerInfoRequest, context: Context) -> pb.GetServerInfoResponse:
        return server_info()

    def ListModels(self, request: pb.ListModelsRequest, context: Context) -> pb.ListModelsResponse:
        return pb.ListModelsResponse(models=self._catalogue.models())

    def ListLayers(self, request: pb.ListLayersRequest, context: Context) -> pb.ListLayersResponse:
        self._limits.check("selectors", len(request.layers))
        return pb.ListLayersResponse(layers=self._catalogue.layers(request.model, request.layers))

    def ListCheckpoints(self, request: pb.ListCheckpointsRequest, context: Context) -> pb.ListCheckpointsResponse:
        return pb.ListCheckpointsResponse(checkpoints=self._catalogue.checkpoints.listing())

    def Inspect(
        self, request: pb.InspectRequest, context: Context, chunks: Iterator[bytes] | None = None
    ) -> Iterator[bytes]:
        inspection = Inspection(self._catalogue, request, Blobs(self._limits, chunks))
        if not context.add_callback(inspection.outbox.cancel):
            inspection.outbox.cancel()
        return inspection.messages(self._workers)

    def Upload(self, requests: Iterator[pb.UploadRequest], context: Context) -> Iterator[bytes]:
        first = next(requests, None)
        if first is None or not first.HasField("request"):
            raise InvalidInput("an upload did not begin with its request; send that first")
        return self.Inspect(first.request, context, (message.data for message in requests))

    def Predict(self, request: pb.PredictRequest, context: Context) -> pb.PredictResponse:
        return predict(request, lambda inspect: self.Inspect(inspect, context))

    def Summarize(self, request: pb.SummarizeRequest, context: Context) -> pb.SummarizeResponse:
        return summarize(request, lambda inspect: self.Inspect(inspect, context))

    def DiffParameters(
        self, request: pb.DiffParametersRequest, context: Context
    ) -> Iterator[pb.DiffParametersResponse]:
        self._limits.check("selectors", len(request.layers))
        return diff_parameters(self._catalogue, request.before, request.after, request.layers)


def _serialize(message: Any) -> Any:
    return message if isinstance(message, bytes) else message.SerializeToString()


def _handler(descriptor: Any, method: Callable[[Any, Context], Any]) -> Any:
    kind = GetMessageClass(descriptor.input_type)

    def parse(data: bytes) -> Any:
        try:
            return kind.FromString(data)
        except DecodeError:
            raise InvalidInput(f"a message is no valid {descriptor.input_type.name}; build it from proto/") from None

    def unary(request: bytes, context: Context) -> Any:
        with as_status(context):
            return _serialize(method(parse(request), context))
        return b""

    def streaming(request: Any, context: Context) -> Iterator[bytes]:
        with as_status(context):
            parsed = map(parse, request) if descriptor.client_streaming else parse(request)
            yield from map(_serialize, method(parsed, context))

    if descriptor.client_streaming:
        return grpc.stream_stream_rpc_method_handler(streaming)
    if descriptor.server_streaming:
        return grpc.unary_stream_rpc_method_handler(streaming)
    return grpc.unary_unary_rpc_method_handler(unary)


def handlers(servicer: Servicer) -> grpc.GenericRpcHandler:
    methods = {method.name: _handler(method, getattr(servicer, method.name)) for method in SERVICE.methods}
    return grpc.method_handlers_generic_handler(SERVICE.full_name, methods)
