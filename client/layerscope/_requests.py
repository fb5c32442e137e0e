"""Builds the messages of an inspection. No I/O, so that every client shell can share it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from layerscope._inputs import InputWriter
from layerscope._probes import Probe
from layerscope.errors import InvalidInput, LimitExceeded
from layerscope.v1 import service_pb2, steering_pb2
from layerscope.why.steering import Steering, write_steering
from layerscope.wire.frames import MESSAGE_BYTES, upload_messages

_INLINE_BYTES = 2 * MESSAGE_BYTES


@dataclass(frozen=True)
class Outgoing:
    """A request for `Inspect`, or for `Upload` if bytes have to follow it."""

    request: service_pb2.InspectRequest
    uploads: Sequence[memoryview] = ()

    def upload(self) -> Iterator[bytes]:
        yield service_pb2.UploadRequest(request=self.request).SerializeToString()
        for data in self.uploads:
            yield from upload_messages(data)


def _request(probes: Sequence[Probe]) -> service_pb2.InspectRequest:
    if not probes or not all(isinstance(probe, Probe) for probe in probes):
        raise InvalidInput("expected one or more probes; pass ls.tensors(...), ls.grids(...) or ls.stats(...)")
    return service_pb2.InspectRequest(probes=[probe.message for probe in probes])


def _inline(writer: InputWriter) -> bool:
    """Puts the bytes into their messages, if they fit one request."""
    fits = sum(len(data) for _, data in writer.blobs) <= _INLINE_BYTES
    for blob, data in writer.blobs if fits else ():
        blob.data = data.tobytes()
    return fits


def inline_steering(steering: Steering) -> steering_pb2.Steering:
    message, writer = steering_pb2.Steering(), InputWriter()
    write_steering(message, steering, writer)
    if not _inline(writer):
        raise LimitExceeded(f"the edits of an evaluation hold over {_INLINE_BYTES:,} bytes; give values that broadcast")
    return message


def seal(request: service_pb2.InspectRequest, writer: InputWriter) -> Outgoing:
    if _inline(writer):
        return Outgoing(request)
    for blob, data in writer.blobs:
        blob.upload_size = len(data)
    return Outgoing(request, [data for _, data in writer.blobs])


def forward(model: str, x: Any, probes: Sequence[Probe], steering: Steering) -> Outgoing:
    request, writer = _request(probes), InputWriter()
    request.forward.model = model
    if x is not None:
        writer.input(request.forward.input, x)
    if steering:
        write_steering(request.forward.steering, steering, writer)
    return seal(request, writer)


def parameters(weights: service_pb2.Weights, probes: Sequence[Probe]) -> Outgoing:
    request = _request(probes)
    request.parameters.CopyFrom(weights)
    return Outgoing(request)


def array(value: Any, probes: Sequence[Probe]) -> Outgoing:
    request, writer = _request(probes), InputWriter()
    writer.tensor(request.array, value)
    return seal(request, writer)
