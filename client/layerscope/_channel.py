"""The client's only I/O: a gRPC channel that speaks bytes and raises layerscope's errors."""

import os
import re
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from numbers import Real
from typing import Any, TypeVar
from weakref import WeakSet

import grpc
from google.protobuf.message import DecodeError, Message

from layerscope._dial import dial, unreachable
from layerscope._endpoint import Endpoint, find_endpoint
from layerscope._requests import Outgoing
from layerscope.errors import Error, InvalidInput, Timeout, Unauthenticated, Unavailable
from layerscope.limits import flag
from layerscope.wire.frames import ACCEPT_PACKED
from layerscope.wire.shared_memory import sharing_metadata
from layerscope.wire.statuses import OWN_STATUS

M = TypeVar("M", bound=Message)

_SERVICE = "/layerscope.v1.LayerscopeService/"
_ERRORS = {kind.status: kind for kind in Error.__subclasses__()}
_TLS_FAILURE = re.compile("handshake|ssl|tls|certificate|peer name|hostname verification", re.IGNORECASE)


class _Abandoned(BaseException):
    """Passes any handler that would try the call again."""


class Calls:
    """The gRPC calls that one asyncio operation makes, so that another thread can cancel them."""

    def __init__(self) -> None:
        self._calls: WeakSet[Any] = WeakSet()
        self._lock = threading.Lock()
        self._cancelled = False

    def add(self, call: Any) -> Any:
        with self._lock:
            self._calls.add(call)
            if self._cancelled:
                call.cancel()
                raise _Abandoned
        return call

    def cancel(self) -> None:
        with self._lock:
            self._cancelled = True
            for call in self._calls:
                call.cancel()


CALLS: ContextVar[Calls | None] = ContextVar("CALLS", default=None)


class Stream:
    """The messages of a streaming call."""

    def __init__(self, call: Any, channel: "Channel", token: str) -> None:
        self._call = calls.add(call) if (calls := CALLS.get()) else call
        self._channel = channel
        self._token = token

    def __iter__(self) -> Iterator[bytes]:
        try:
            self._channel.require_own_process()
            for message in self._call:
                yield message
                self._channel.require_own_process()
        except grpc.RpcError as error:
            raise self._channel.translate(error, self._token) from None

    def cancel(self) -> None:
        if not self._channel.inherited:
            self._call.cancel()


class Channel:
    """Nothing is sent, and no server need be up, until the first call."""

    def __init__(self, endpoint: Endpoint | str) -> None:
        self._endpoint = find_endpoint(endpoint, {}) if isinstance(endpoint, str) else endpoint
        self.address = str(self._endpoint.address)
        self._channels: dict[str, grpc.Channel] = {}
        """By fingerprint, since a local server may come back with TLS, or without."""
        self._methods: dict[tuple[str, str], Any] = {}
        self._lock = threading.Lock()
        self._closed = False
        self._wishes: tuple[tuple[str, str], ...] = () if self._endpoint.address.port is None else (ACCEPT_PACKED,)
        if self._endpoint.shared_memory and (sharing := sharing_metadata()):
            self._wishes += (sharing,)
        self._pid = os.getpid()

    @property
    def closed(self) -> bool:
        return self._closed

    @property
    def inherited(self) -> bool:
        return os.getpid() != self._pid

    def require_own_process(self) -> None:
        if self.inherited:
            raise Unavailable("this connection was opened before a fork; call ls.connect in the new process")

    def unary(self, method: str, request: Message, response: type[M], timeout: float | None = None) -> M:
        call, token = self._method("unary_unary", method, timeout)
        try:
            arguments, calls = (request.SerializeToString(), timeout, _header(token)), CALLS.get()
            return response.FromString(calls.add(call.future(*arguments)).result() if calls else call(*arguments))
        except grpc.RpcError as error:
            raise self.translate(error, token) from None
        except DecodeError:
            raise Error(f"{self.address} sent a malformed message; check that it is a layerscope server") from None

    def stream(self, method: str, request: Message, timeout: float | None) -> Stream:
        call, token = self._method("unary_stream", method, timeout)
        return Stream(call(request.SerializeToString(), timeout, _header(token) + self._wishes), self, token)

    def inspect(self, outgoing: Outgoing, timeout: float | None) -> Stream:
        if not outgoing.uploads:
            return self.stream("Inspect", outgoing.request, timeout)
        return self.duplex("Upload", outgoing.upload(), timeout)

    def duplex(self, method: str, requests: Iterator[bytes], timeout: float | None) -> Stream:
        """gRPC draws `requests` on a thread of its own, and cancels the call if they raise."""
        call, token = self._method("stream_stream", method, timeout)
        return Stream(call(requests, timeout, _header(token) + self._wishes), self, token)

    def close(self) -> None:
        self._closed = True
        if not self.inherited:
            with self._lock:
                self._methods.clear()
                while self._channels:
                    self._channels.popitem()[1].close()

    def translate(self, error: grpc.RpcError, token: str) -> Error:
        code, details = error.code(), " ".join((error.details() or "").split())
        if code is grpc.StatusCode.UNAUTHENTICATED:
            return self._refused(token)
        trailers: Any = error.trailing_metadata()
        if OWN_STATUS in (trailers or ()):
            return _ERRORS.get(code.name, Error)(details)
        # A proxy resets the stream when the replica behind it dies.
        if code is grpc.StatusCode.UNAVAILABLE or (code is grpc.StatusCode.INTERNAL and "RST_STREAM" in details):
            return self._unreachable(details.rpartition("last error: ")[2])
        if code is grpc.StatusCode.DEADLINE_EXCEEDED:
            return Timeout("the call ran past its timeout; raise the timeout, or ask for less")
        if code is grpc.StatusCode.CANCELLED:
            if self.closed or details.startswith("Locally"):
                return Unavailable(f"the call to {self.address} was cancelled, because this end closed; call again")
            return Unavailable(
                f"{self.address} cancelled the call: it is stopping, or this client neither read nor sent for longer "
                f"than its {flag('stall_seconds')}; call again, and keep up with the stream"
            )
        if code is grpc.StatusCode.UNIMPLEMENTED:
            return Unavailable(f"{self.address} does not offer this call; check that it is a current layerscope server")
        return _ERRORS.get(code.name, Error)(details)

    def _refused(self, token: str) -> Error:
        if self._endpoint.secrets()[0] != token:
            return Unavailable(f"the server at {self.address} started or stopped during the call; call again")
        cause = "did not accept the token" if token else "needs a token, and no server of yours has left one for it"
        return Unauthenticated(f"{self.address} {cause}; use its connection string, token= or LAYERSCOPE_TOKEN")

    def _unreachable(self, cause: str) -> Error:
        cause = cause.removeprefix("UNKNOWN: ").removeprefix("UNAVAILABLE: ")
        if not _TLS_FAILURE.search(cause.replace(self._endpoint.address.host, "")):
            return unreachable(self.address, cause)
        return Unavailable(
            f"TLS with {self.address} failed ({cause}); use the server's whole connection string, or give ca= for "
            "its authority, cert= if it requires one, or tls=False if it speaks clear text"
        )

    def _method(self, kind: str, method: str, timeout: float | None) -> tuple[Any, str]:
        """The method to call, and the token that goes with it."""
        self.require_own_process()
        if timeout is not None and not (isinstance(timeout, Real) and 0 < float(timeout) < 1e8):
            raise InvalidInput(f"timeout={timeout!r} is not valid; give seconds above zero, or None for no limit")
        token, fingerprint = self._endpoint.secrets()
        if (call := self._methods.get((fingerprint, method))) is None:
            with self._lock:
                if self.closed:
                    raise Unavailable("this connection is closed; make the call inside its `with` block")
                if fingerprint not in self._channels:
                    channel = dial(self._endpoint, fingerprint, timeout)
                    self._channels[fingerprint] = grpc.intercept_channel(channel, *self._endpoint.interceptors)
                path = method if method.startswith("/") else _SERVICE + method
                call = self._methods[fingerprint, method] = getattr(self._channels[fingerprint], kind)(path)
        return call, token


def _header(token: str) -> tuple[tuple[str, str], ...]:
    return (("authorization", f"Bearer {token}"),) if token else ()
