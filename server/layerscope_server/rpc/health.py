"""The standard health service, and the Open Inference Protocol's liveness and readiness, which anyone may call.

gRPC's own servicer gives a thread to each caller for as long as it withholds its request. Here the callers share a
fixed number of places, and the oldest makes way for a newcomer, so none can starve the service or a later check.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from grpc_health.v1.health_pb2 import DESCRIPTOR, HealthCheckRequest, HealthCheckResponse

from layerscope_server.open_inference import messages
from layerscope_server.rpc import servicer
from layerscope_server.rpc.servicer import Context

SERVICE = DESCRIPTOR.services_by_name["Health"]
OPEN_INFERENCE_METHODS = ("ServerLive", "ServerReady")
_NAMES = ("", servicer.SERVICE.full_name, messages.SERVICE.full_name)
PLACES = 32
"""For checks, and as many again for watchers."""


class _Places:
    def __init__(self) -> None:
        self._callers: list[Context] = []
        self._lock = threading.Lock()

    @contextmanager
    def taken(self, context: Context) -> Iterator[None]:
        with self._lock:
            self._callers.append(context)
            for oldest in self._callers[:-PLACES]:
                oldest.cancel()
        try:
            yield
        finally:
            with self._lock:
                self._callers.remove(context)

    def clear(self) -> None:
        with self._lock:
            for context in self._callers:
                context.cancel()


class Health:
    def __init__(self) -> None:
        self._serving = False
        self._changed = threading.Condition()
        self._checks, self._watchers = _Places(), _Places()

    def set(self, serving: bool) -> None:
        self._serving = serving
        self._wake()

    def close(self) -> None:
        self._checks.clear()
        self._watchers.clear()

    def handlers(self) -> list[grpc.GenericRpcHandler]:
        serialize = HealthCheckResponse.SerializeToString
        methods: dict[str, Any] = {
            "Check": grpc.stream_unary_rpc_method_handler(self._check, response_serializer=serialize),
            "Watch": grpc.stream_stream_rpc_method_handler(self._watch, response_serializer=serialize),
        }
        states: dict[str, Any] = {
            name: grpc.stream_unary_rpc_method_handler(partial(self._state, name)) for name in OPEN_INFERENCE_METHODS
        }
        return [
            grpc.method_handlers_generic_handler(SERVICE.full_name, methods),
            grpc.method_handlers_generic_handler(messages.SERVICE.full_name, states),
        ]

    def _state(self, method: str, requests: Iterator[bytes], context: Context) -> bytes:
        with self._checks.taken(context):
            next(requests, None)
        state = {"live": True} if method == "ServerLive" else {"ready": self._serving}
        return bytes(messages.message(f"{method}Response", **state).SerializeToString())

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def _knows(self, requests: Iterator[bytes], context: Context) -> bool:
        with self._checks.taken(context):
            try:
                return HealthCheckRequest.FromString(next(requests, b"")).service in _NAMES
            except DecodeError:
                context.abort(grpc.StatusCode.INVALID_ARGUMENT, "the message is no HealthCheckRequest")

    def _check(self, requests: Iterator[bytes], context: Context) -> Any:
        if not self._knows(requests, context):
            context.abort(grpc.StatusCode.NOT_FOUND, f"no such service; ask for {servicer.SERVICE.full_name}")
        return HealthCheckResponse(status="SERVING" if self._serving else "NOT_SERVING")

    def _watch(self, requests: Iterator[bytes], context: Context) -> Iterator[Any]:
        known = self._knows(requests, context)
        context.add_callback(self._wake)
        with self._watchers.taken(context):
            while context.is_active():
                told = self._serving
                yield HealthCheckResponse(status=("SERVING" if told else "NOT_SERVING") if known else "SERVICE_UNKNOWN")
                with self._changed:
                    while context.is_active() and self._serving == told:
                        self._changed.wait()
