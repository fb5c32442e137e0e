"""What every probe shares."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from layerscope.limits import Limits
from layerscope.v1 import part_pb2, result_pb2
from layerscope.wire.frames import part_frame
from layerscope_server.delivery.outbox import Outbox
from layerscope_server.naming.selectors import LEAVES

_NO_PAYLOAD = memoryview(b"")


def result_head(name: str, probe: int, layout: str, size: int, **value: Any) -> bytes:
    return part_frame(
        part_pb2.Part(result=result_pb2.Result(name=name, probe=probe, layout=layout, size=size, **value))
    )


@dataclass(frozen=True)
class Order:
    """One probe of one request, and where its results go."""

    index: int
    view: str
    layers: Sequence[str]
    options: Any
    """The keywords of `layerscope.options`."""
    outbox: Outbox
    limits: Limits
    untrained: bool

    def frames(self, name: str, layout: str = "", payload: memoryview = _NO_PAYLOAD, **value: Any) -> Iterator[bytes]:
        return self.outbox.cut(result_head(name, self.index, layout, len(payload), **value), payload)


class BaseProbe:
    default_layers: Sequence[str] = (LEAVES,)
    draws = False

    def __init__(self, order: Order) -> None:
        self.order = order
        self.layers = order.layers

    def finish(self) -> None:
        pass
