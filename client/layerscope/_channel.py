"""The client's only I/O: a gRPC channel that speaks bytes and raises layerscope's errors."""

import os
from collections.abc import Iterator
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message

from layerscope._requests import Outgoing
from layerscope.errors import Error, Timeout, Unavailable

M = TypeVar("M", bound=Message)

_SERVICE = "/layerscope.v1.LayerscopeService/"
_ERRORS = {kind.status: kind for kind in Error.__subclasses__()}
_OPTIONS = [
    # A proxy from the environment would otherwise be handed the traffic for a local server too.
    ("grpc.enable_http_proxy", 0),
    # A server that comes back is found within a second, not after minutes of back-off.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.use_local_subchannel_pool", 1),
]


class Stream:
    """The messages of a streaming call."""

    def __init__(self, call: Any, channel: "Channel") -> None:
        self._call = call
        self._channel = channel

    def __iter__(self) -> Iterator[bytes]:
        try:
            yield from self._call
        except grpc.RpcError as error:
            raise self._channel.translate(error) from None

    def cancel(self) -> None:
        self._call.cancel()


class Channel:
    def __init__(self, address: str) -> None:
        self.address = address
        self._channel: grpc.Channel | None = grpc.insecure_channel(address, _OPTIONS)
        self._pid = os.getpid()
        self._inspect: Any = self._channel.unary_stream(_SERVICE + "Inspect")

    def unary(self, method: str, request: Message, response: type[M], timeout: float | None = None) -> M:
        try:
            call: Any = self._open().unary_unary(_SERVICE + method)
            return response.FromString(call(request.SerializeToString(), timeout=timeout))
        except grpc.RpcError as error:
            raise self.translate(error) from None

    def stream(self, method: str, request: Message, timeout: float | None) -> Stream:
        call: Any = self._open().unary_stream(_SERVICE + method)
        return Stream(call(request.SerializeToString(), timeout=timeout), self)

    def inspect(self, outgoing: Outgoing, timeout: float | None) -> Stream:
        if not outgoing.uploads:
            self._open()
            return Stream(self._inspect(outgoing.request.SerializeToString(), timeout=timeout), self)
        return self.duplex("Upload", outgoing.upload(), timeout)

    def duplex(self, method: str, requests: Iterator[bytes], timeout: float | None) -> Stream:
        """gRPC draws `requests` on a thread of its own, and cancels the call if they raise."""
        call: Any = self._open().stream_stream(_SERVICE + method)
        return Stream(call(requests, timeout=timeout), self)

    def close(self) -> None:
        channel, self._channel = self._channel, None
        if channel is not None and os.getpid() == self._pid:
            channel.close()

    def translate(self, error: grpc.RpcError) -> Error:
        code, details = error.code(), " ".join((error.details() or "").split())
        if code is grpc.StatusCode.UNAVAILABLE:
            cause = details.rpartition("last error: ")[2].removeprefix("UNKNOWN: ").removeprefix("UNAVAILABLE: ")
            return Unavailable(
                f"cannot reach a server at {self.address} ({cause}); start one with `layerscope serve`, "
                "or check the address"
            )
        if code is grpc.StatusCode.DEADLINE_EXCEEDED:
            return Timeout("the call ran past its timeout; raise the timeout, or ask for less")
        if code is grpc.StatusCode.CANCELLED:
            return Unavailable(f"the call to {self.address} was cancelled, because one end closed; call again")
        if code is grpc.StatusCode.UNIMPLEMENTED:
            return Unavailable(f"{self.address} does not offer this call; check that it is a current layerscope server")
        return _ERRORS.get(code.name, Error)(details)

    def _open(self) -> grpc.Channel:
        if os.getpid() != self._pid:
            raise Unavailable("this connection was opened before a fork; call ls.connect in the new process")
        if self._channel is None:
            raise Unavailable("this connection is closed; make the call inside its `with` block")
        return self._channel
