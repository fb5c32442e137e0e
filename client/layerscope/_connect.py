"""Opens a connection."""

from contextlib import closing
from typing import Unpack

from layerscope._channel import Channel
from layerscope._client import Scope
from layerscope._endpoint import Access, find_endpoint

_SERVING = 1


def connect(address: str | None = None, **access: Unpack[Access]) -> Scope:
    """A connection to `HOST:PORT`, `unix:PATH` or `layerscope://TOKEN@HOST:PORT#SHA256`; by default, LAYERSCOPE_SERVER.

    It calls nobody yet, so a wrong address or token fails at the first call. Close it, or use it in a `with`.
    """
    return Scope(Channel(find_endpoint(address, access)))


def is_serving(address: str | None, timeout: float | None) -> bool:
    """Asks gRPC's standard health service, whose own package would raise the floor of protobuf."""
    from google.protobuf.empty_pb2 import Empty
    from google.protobuf.wrappers_pb2 import Int32Value

    with closing(Channel(find_endpoint(address, {}))) as channel:
        return channel.unary("/grpc.health.v1.Health/Check", Empty(), Int32Value, timeout).value == _SERVING
