"""Packs a stream's tensors while the link is its bottleneck, and leaves them alone while it is not."""

import time
from collections.abc import Iterable, Iterator

from layerscope.v1.part_pb2 import Part
from layerscope.wire.dtypes import dtype_name, numpy_dtype
from layerscope.wire.frames import part_frame, read_parts, result_frames
from layerscope.wire.packing import Packer

_WINDOW_BYTES = 4 << 20  # More than a socket's buffer takes in at once.
_SLOW_BYTES_PER_SECOND = 250e6  # Below this, one core packs faster than the link carries.
_UNHINDERED_BYTES_PER_SECOND = 1e9  # Writes that are faster than this have not waited for the link.
_MEMORY = 0.8  # The weight that the past keeps at each window, so that one pause of a fast reader starts no packing.
_WORTH_PACKING = 2048


class _Repacker:
    def __init__(self) -> None:
        self._packer = Packer()
        self._width = 4  # Until a result says otherwise. Any width that divides the data is lossless.

    def repack(self, message: bytes) -> bytes:
        frames: list[bytes] = []
        for part in read_parts(message):
            if isinstance(part, Part):
                frames.append(part_frame(part))
                if part.HasField("result"):
                    tensor = part.result.tensor if part.result.HasField("tensor") else None
                    self._width = min(numpy_dtype(dtype_name(tensor.dtype)).itemsize, 8) if tensor else 0
            elif self._width and len(part) >= _WORTH_PACKING and not len(part) % self._width:
                frames.append(part_frame(Part(packed=self._packer.pack(part, self._width))))
            else:
                frames.extend(result_frames(b"", part))
        return b"".join(frames)


def adapt_to_link(messages: Iterable[bytes]) -> Iterator[bytes]:
    """The time for which each `yield` is held up is the link's: gRPC asks for a message once the last has left."""
    repacker = None
    slow = False
    unjudged, sent, sending, packing = 0, 0.0, 0.0, 0.0
    for message in messages:
        start = time.perf_counter()
        if slow:
            repacker = repacker or _Repacker()
            message = repacker.repack(message)
        ready = time.perf_counter()
        yield message
        sent, sending, packing = sent + len(message), sending + time.perf_counter() - ready, packing + ready - start
        if (unjudged := unjudged + len(message)) >= _WINDOW_BYTES:
            # While a message is being packed, the link goes on with those before it.
            slow = sent < _SLOW_BYTES_PER_SECOND * (sending + packing) and sent < _UNHINDERED_BYTES_PER_SECOND * sending
            unjudged, sent, sending, packing = 0, sent * _MEMORY, sending * _MEMORY, packing * _MEMORY
