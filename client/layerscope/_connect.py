"""Opens a connection."""

from contextlib import closing
from typing import Unpack

from layerscope._channel import Channel
from layerscope._client import Scope
from layerscope._endpoint import Access, find_endpoint

_SERVING = 1


def connect(address: str | None = None, **access: Unpack[Access]) -> Scope:
    """A connection to `HOST:PORT`, `unix:PATH` or `layerscope://TOKEN@HOST:PORT#SHA256`; by default, LAYERSCOPE_SERVER.

    The token is `token=`, or else the string's, or else LAYERSCOPE_TOKEN, or else the one that your own server on this
    machine has left for you. `tls=`, `ca=`, `cert=` and `key=` are for servers whose operator asks for them.
    """
    return Scope(Channel(find_endpoint(address, access)))


def is_serving(address: str | None, timeout: float | None) -> bool:
    """Asks gRPC's standard health service, whose own package would raise the floor of protobuf."""
    from google.protobuf.empty_pb2 import Empty
    from google.protobuf.wrappers_pb2 import Int32Value

    with closing(Channel(find_endpoint(address, {}))) as channel:
        return channel.unary("/grpc.health.v1.Health/Check", Empty(), Int32Value, timeout).value == _SERVING
