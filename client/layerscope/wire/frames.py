"""The data-carrying messages, assembled and taken apart by hand.

protobuf copies a bytes field twice on each end, which halves the throughput. A frame is an ordinary serialised
`InspectResponse`, and since protobuf merges concatenated messages, joined frames are one too.
"""

from collections.abc import Iterator
from functools import lru_cache

from google.protobuf.message import DecodeError

from layerscope.v1.part_pb2 import Part

MESSAGE_BYTES = 1 << 20
ACCEPT_PACKED = ("layerscope-packing", "zstd")
"""The metadata with which a client asks for `Packed` parts."""
_WIDEST = 16  # Bytes in an element.
_FIELD_ONE = 0x0A  # Field 1, length-delimited: `InspectResponse.parts`, `Part.data` and `UploadRequest.data` alike.


def _header(length: int) -> bytes:
    header = bytearray([_FIELD_ONE])
    while length > 0x7F:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    header.append(length)
    return bytes(header)


@lru_cache(maxsize=1024)
def _data_header(length: int) -> bytes:
    inner = _header(length)
    return _header(len(inner) + length) + inner


def pieces(data: memoryview) -> list[memoryview]:
    """Equal pieces of whole elements, as near `MESSAGE_BYTES` as can be. A short last one would cost a message too."""
    if (count := round(len(data) / MESSAGE_BYTES)) < 2:
        return [data] if data else []
    step = -(-len(data) // (count * _WIDEST)) * _WIDEST
    return [data[start : start + step] for start in range(0, len(data), step)]


def part_frame(part: Part) -> bytes:
    body = part.SerializeToString()
    return _header(len(body)) + body


def data_frame(head: bytes, piece: memoryview) -> bytes:
    return b"".join((head, _data_header(len(piece)), piece))


def result_frames(head: bytes, payload: memoryview) -> Iterator[bytes]:
    """Copies `payload` into frames, the first of which begins with the frame `head`."""
    for piece in pieces(payload):
        yield data_frame(head, piece)
        head = b""
    if head:
        yield head


def upload_messages(data: memoryview) -> Iterator[bytes]:
    return (b"".join((_header(len(piece)), piece)) for piece in pieces(data))


def _field(message: bytes, at: int, end: int) -> tuple[int, int]:
    """Where the contents of the length-delimited field whose tag is at `at` begin and end."""
    length = shift = 0
    while (at := at + 1) < end and shift < 32:
        length |= (message[at] & 0x7F) << shift
        shift += 7
        if message[at] < 0x80:
            if at + length < end:
                return at + 1, at + 1 + length
            break
    raise DecodeError("a field runs past the end of its message")


def read_parts(message: bytes) -> Iterator[Part | memoryview]:
    """The parts of an `InspectResponse`, with each `data` part as a view of the message."""
    view, at, end = memoryview(message), 0, len(message)
    while at < end:
        if message[at] != _FIELD_ONE:
            raise DecodeError("a response holds something other than parts")
        start, at = _field(message, at, end)
        if start < at and message[start] == _FIELD_ONE:
            first, last = _field(message, start, at)
            yield view[first:last]
        else:
            yield Part.FromString(message[start:at])
