"""Joins each result of a stream to its payload, however that was cut into messages."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from layerscope.v1.part_pb2 import Part
from layerscope.v1.result_pb2 import Result
from layerscope.wire.frames import read_parts
from layerscope.wire.shared_memory import SharedReader

if TYPE_CHECKING:
    from layerscope.wire.packing import Unpacker

Payload = NDArray[np.uint8]
Whole = tuple[Result, Payload]
_NOTHING = memoryview(bytearray())


class Joiner:
    """`allocate` gives the memory for a result's payload, or raises to refuse it."""

    def __init__(self, allocate: Callable[[Result], Payload]) -> None:
        self._allocate = allocate
        self._open: Whole | None = None
        self._unfilled = _NOTHING
        self._shared = SharedReader()

    @cached_property
    def _unpacker(self) -> "Unpacker":
        from layerscope.wire.packing import Unpacker  # Most streams never need zstd.

        return Unpacker()

    def feed(self, message: bytes) -> Iterator[Whole | Part]:
        """The results that `message` completes, and its other parts. Raises ValueError if they are out of order."""
        for part in read_parts(message):
            if isinstance(part, memoryview):
                self._fill(part)
            elif (kind := part.WhichOneof("kind")) == "packed":
                self._fill(self._unpacker.unpack(part.packed))
            elif kind == "shared":
                self._shared.read(part.shared, self._advance(part.shared.size))
            elif kind == "shared_memory":
                self._shared.accept(part.shared_memory)
            elif self._open:
                raise ValueError(f"{self._open[0].name!r} is incomplete")
            elif kind == "result":
                self._open = part.result, self._allocate(part.result)
                self._unfilled = self._open[1].data
            else:
                yield part
            if self._open and not self._unfilled:
                whole, self._open, self._unfilled = self._open, None, _NOTHING
                yield whole

    def close(self) -> None:
        """Lets go of any memory that the server has shared."""
        self._shared.close()

    def _fill(self, data: memoryview) -> None:
        self._advance(len(data))[:] = data

    def _advance(self, size: int) -> memoryview:
        """Where the next bytes go."""
        if size > len(self._unfilled):
            raise ValueError("data runs past the end of its result")
        place, self._unfilled = self._unfilled[:size], self._unfilled[size:]
        return place
