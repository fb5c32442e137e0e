"""Wraps each method for gRPC: the token, then room for the call, then the request, and last the status.

Every method is registered as taking a stream. gRPC would otherwise wait for the whole request, on a thread, before a
call could be refused.
"""

import time
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from layerscope.errors import InvalidInput, Unauthenticated
from layerscope_server.delivery.inbox import Inbox
from layerscope_server.rpc.calls import Call, Calls
from layerscope_server.rpc.servicer import Context
from layerscope_server.rpc.status import set_status


@dataclass(frozen=True)
class Gate:
    admits: Callable[[Any], bool]
    calls: Calls
    ended: Callable[[Call], None]


def _model_paths(descriptor: Any, depth: int = 3) -> Iterator[str]:
    """Where a model's name may stand in this kind of request."""
    for each in descriptor.fields:
        if each.name in ("model", "model_name") or (each.name == "name" and descriptor.name.startswith("Model")):
            yield each.name
        elif each.message_type and depth > 1:
            yield from (f"{each.name}.{path}" for path in _model_paths(each.message_type, depth - 1))


def _handler(descriptor: Any, method: Callable[[Any, Context], Any], gate: Gate) -> Any:
    name, kind = descriptor.name, GetMessageClass(descriptor.input_type)
    models = list(map(attrgetter, _model_paths(descriptor.input_type)))
    takes_many, gives_many = descriptor.client_streaming, descriptor.server_streaming

    def parse(data: bytes | None, call: Call) -> Any:
        if data is None:
            raise InvalidInput(f"the call has no request; send a {descriptor.input_type.name}")
        try:
            request = kind.FromString(data)
        except DecodeError:
            raise InvalidInput(f"a message is no valid {descriptor.input_type.name}; build it from proto/") from None
        if call.received == len(data):
            call.model = next(filter(None, (model(request) for model in models)), "")[:200]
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
            if takes_many:
                call.inbox = Inbox(parse_all(requests, call))
            replies = method(call.inbox or parse(call.read(requests), call), context)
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
            call.inbox = None  # It refers back to the call.
            gate.calls.leave(call)
            gate.ended(call)

    def unary(requests: Iterator[bytes], context: Context) -> bytes:
        reply = b"".join(streaming(requests, context))
        if code := context.code():  # type: ignore[attr-defined]
            context.abort(code, context.details())  # type: ignore[attr-defined]
        return reply

    if gives_many:
        return grpc.stream_stream_rpc_method_handler(streaming)
    return grpc.stream_unary_rpc_method_handler(unary)


def handlers(service: Any, servicer: object, gate: Gate, but: Container[str] = ()) -> grpc.GenericRpcHandler:
    gated = [method for method in service.methods if method.name not in but]
    methods = {method.name: _handler(method, getattr(servicer, method.name), gate) for method in gated}
    return grpc.method_handlers_generic_handler(service.full_name, methods)
