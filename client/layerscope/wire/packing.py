"""Lossless packing of tensor bytes, for slow links. `Packed` in the contract gives the format."""

from collections import deque
from typing import Any

import numpy as np
import zstandard
from numpy.typing import NDArray

from layerscope.v1.part_pb2 import Packed
from layerscope.wire.frames import MESSAGE_BYTES

HISTORY = 16
_WIDTHS = (1, 2, 4, 8)
_GLANCE = 256  # Elements that are compared before the whole is.


def _words(data: memoryview, width: int) -> NDArray[Any]:
    return np.frombuffer(data, f"<i{width}")


class Packer:
    def __init__(self) -> None:
        self._zstd = zstandard.ZstdCompressor(level=1)
        self._history: deque[memoryview] = deque(maxlen=HISTORY)

    def pack(self, data: memoryview, width: int) -> Packed:
        """`data` holds whole elements of `width` bytes, and must not change afterwards."""
        words, packed = _words(data, width), Packed(size=len(data), width=width)
        if not self._find_repeat(words, packed):
            if np.count_nonzero(words) < 0.9 * len(words):
                present = words != 0
                packed.present = self._zstd.compress(np.packbits(present, bitorder="little").data)
                words = words.take(np.flatnonzero(present))
            # Exponents compress well and mantissas do not, so each byte of a word gets a stream of its own.
            packed.planes.extend(self._zstd.compress(words.view(np.uint8)[i::width].copy().data) for i in range(width))
        self._history.appendleft(data)
        return packed

    def _find_repeat(self, words: NDArray[Any], packed: Packed) -> bool:
        """Identity and Dropout repeat an earlier tensor, and ReLU repeats it without its negative values."""
        for back, data in enumerate(self._history, 1):
            if len(data) == packed.size:
                earlier = _words(data, packed.width)
                for floor in (np.iinfo(words.dtype).min, 0):
                    if all(np.array_equal(np.maximum(earlier[:n], floor), words[:n]) for n in (_GLANCE, None)):
                        packed.repeats, packed.rectified = back, floor == 0
                        return True
        return False


class Unpacker:
    def __init__(self) -> None:
        self._zstd = zstandard.ZstdDecompressor()
        self._history: deque[memoryview] = deque(maxlen=HISTORY)

    def unpack(self, packed: Packed) -> memoryview:
        """Raises ValueError if it is malformed."""
        size, width = packed.size, packed.width
        if width not in _WIDTHS or size % width or not 0 < size <= 2 * MESSAGE_BYTES:
            raise ValueError("packed data has an impossible size")
        if not packed.repeats:
            words = self._expand(packed, size // width)
        elif packed.repeats <= len(self._history) and len(earlier := self._history[packed.repeats - 1]) == size:
            words = np.maximum(_words(earlier, width), 0) if packed.rectified else _words(earlier, width)
        else:
            raise ValueError("packed data repeats something that was not sent")
        self._history.appendleft(words.view(np.uint8).data)
        return self._history[0]

    def _expand(self, packed: Packed, count: int) -> NDArray[Any]:
        positions = None
        if packed.present:
            bits = np.unpackbits(self._bytes(packed.present, -(-count // 8)), count=count, bitorder="little")
            positions = np.flatnonzero(bits.view(np.bool_))
        words = np.empty(count if positions is None else len(positions), f"<i{packed.width}")
        for index, plane in zip(range(packed.width), packed.planes, strict=True):
            words.view(np.uint8)[index :: packed.width] = self._bytes(plane, len(words))
        if positions is None:
            return words
        full = np.zeros(count, words.dtype)
        full[positions] = words
        return full

    def _bytes(self, frame: bytes, size: int) -> NDArray[np.uint8]:
        try:
            if zstandard.frame_content_size(frame) == size:
                return np.frombuffer(self._zstd.decompress(frame), np.uint8)
        except zstandard.ZstdError as error:
            raise ValueError(str(error)) from None
        raise ValueError("packed data has the wrong size")
