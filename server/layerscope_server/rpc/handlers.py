"""Wraps each of the servicer's methods for gRPC."""

from collections.abc import Callable, Iterator
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from layerscope.errors import InvalidInput
from layerscope_server.rpc.servicer import SERVICE, Context, Servicer
from layerscope_server.rpc.status import as_status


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
