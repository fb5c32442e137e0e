"""The values themselves."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial

import torch

from layerscope.wire.dtypes import tensor_type
from layerscope_server.delivery.outbox import Outbox
from layerscope_server.delivery.transfer import Fetch, to_host
from layerscope_server.named import Named, dtype_text
from layerscope_server.probes.base import BaseProbe, result_head
from layerscope_server.probes.reduction import reduce

_COPY_BYTES = 16 << 20  # A large tensor leaves its device in pieces, so that the queue's bound holds for it too.


def as_bytes(tensor: torch.Tensor) -> torch.Tensor:
    # An axis of one element counts as contiguous with any stride, but cannot be viewed as bytes with it.
    return tensor.contiguous().as_strided((tensor.numel(),), (1,)).view(torch.uint8)


def host_bytes(tensor: torch.Tensor) -> memoryview:
    """The bytes of a tensor on the CPU, in row-major order."""
    if tensor.dtype == torch.float32 and tensor.is_contiguous() and tensor.numel():
        return tensor.numpy().data.cast("B")  # Each torch operation would hand the interpreter to another thread.
    return as_bytes(tensor).numpy().data


@lru_cache(maxsize=8192)
def _head(name: str, probe: int, axes: str, dtype: torch.dtype, shape: torch.Size) -> bytes:
    kind = tensor_type(dtype_text(dtype), shape)
    return result_head(name, probe, axes, shape.numel() * dtype.itemsize, tensor=kind)


class TensorsProbe(BaseProbe):
    def take(self, named: Named) -> None:
        reduced = reduce(named, self.order.options)
        tensor, outbox = reduced.tensor, self.order.outbox
        head = _head(named.name, self.order.index, reduced.axes, tensor.dtype, tensor.shape)
        if tensor.is_cpu:
            # Cutting it is also the copy that keeps it from a later in-place operation.
            reduced.verify()
            outbox.put(outbox.cut(head, host_bytes(tensor)))
            return
        for piece in as_bytes(tensor).split(_COPY_BYTES):
            outbox.wait_for_room()
            outbox.put_later(partial(_frames, outbox, head, to_host(piece), reduced.verify), len(piece))
            head = b""


def _frames(outbox: Outbox, head: bytes, fetch: Fetch, verify: Callable[[], None]) -> Iterator[bytes]:
    verify()
    return outbox.cut(head, fetch().numpy().data)
