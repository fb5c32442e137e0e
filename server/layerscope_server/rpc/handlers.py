"""Wraps each method for gRPC: the token, then room for the call, then the request, and last the status.

Every method is registered as taking a stream. gRPC would otherwise wait for the whole request, on a thread, before a
call could be refused.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from layerscope.errors import InvalidInput, Unauthenticated
from layerscope_server.rpc.calls import Call, Calls
from layerscope_server.rpc.servicer import Context
from layerscope_server.rpc.status import set_status

_NESTS = ("request", "forward", "parameters", "before", "setup")


@dataclass(frozen=True)
class Gate:
    admits: Callable[[Any], bool]
    calls: Calls
    ended: Callable[[Call], None]


def _model_path(descriptor: Any) -> list[str] | None:
    """The fields that lead to a model's name in this kind of request."""
    if "model" in descriptor.fields_by_name:
        return ["model"]
    for each in descriptor.fields:
        if each.name in _NESTS and each.message_type and (path := _model_path(each.message_type)):
            return [each.name, *path]
    return None


def _handler(descriptor: Any, method: Callable[[Any, Context], Any], gate: Gate) -> Any:
    name, kind = descriptor.name, GetMessageClass(descriptor.input_type)
    model = attrgetter(".".join(path)) if (path := _model_path(descriptor.input_type)) else lambda _: ""
    takes_many, gives_many = descriptor.client_streaming, descriptor.server_streaming

    def parse(data: bytes | None, call: Call) -> Any:
        if data is None:
            raise InvalidInput(f"the call has no request; send a {descriptor.input_type.name}")
        try:
            request = kind.FromString(data)
        except DecodeError:
            raise InvalidInput(f"a message is no valid {descriptor.input_type.name}; build it from proto/") from None
        if call.received == len(data):
            call.model = model(request)[:200]
        return request

    def parse_all(requests: Iterator[bytes], call: Call) -> Iterator[Any]:
        while (data := call.read(requests)) is not None:
            yield parse(data, call)

    def streaming(requests: Iterator[bytes], context: Context) -> Iterator[bytes]:
        call = Call(name, context)
        try:
            if not gate.admits(context.invocation_metadata()):
                raise Unauthenticated("the token is missing or wrong; send `authorization: Bearer TOKEN`")
            gate.calls.enter(call)
            replies = method(parse_all(requests, call) if takes_many else parse(call.read(requests), call), context)
            for reply in replies if gives_many else (replies,):
                message = reply if isinstance(reply, bytes) else reply.SerializeToString()
                call.sent += len(message)
                call.writing_since = time.monotonic()
                yield message
                call.last_written, call.writing_since = time.monotonic(), None
            call.status = "OK"
        except Exception as error:
            status, call.error = set_status(context, error)
            call.status = status if context.is_active() else "CANCELLED"
        finally:
            gate.calls.leave(call)
            gate.ended(call)

    def unary(requests: Iterator[bytes], context: Context) -> bytes:
        return b"".join(streaming(requests, context))

    if gives_many:
        return grpc.stream_stream_rpc_method_handler(streaming)
    return grpc.stream_unary_rpc_method_handler(unary)


def handlers(service: Any, servicer: object, gate: Gate) -> grpc.GenericRpcHandler:
    methods = {method.name: _handler(method, getattr(servicer, method.name), gate) for method in service.methods}
    return grpc.method_handlers_generic_handler(service.full_name, methods)
