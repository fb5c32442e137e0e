"""Builds the messages of an inspection. No I/O, so that every client shell can share it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from layerscope._inputs import InputWriter
from layerscope._probes import Probe
from layerscope.errors import InvalidInput
from layerscope.v1 import service_pb2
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


def _seal(request: service_pb2.InspectRequest, writer: InputWriter) -> Outgoing:
    if sum(len(data) for _, data in writer.blobs) <= _INLINE_BYTES:
        for blob, data in writer.blobs:
            blob.data = data.tobytes()
        return Outgoing(request)
    for blob, data in writer.blobs:
        blob.upload_size = len(data)
    return Outgoing(request, [data for _, data in writer.blobs])


def forward(model: str, x: Any, probes: Sequence[Probe], stop_after: str | None = None) -> Outgoing:
    request, writer = _request(probes), InputWriter()
    request.forward.model = model
    request.forward.stop_after = stop_after or ""
    if x is not None:
        writer.input(request.forward.input, x)
    return _seal(request, writer)


def parameters(weights: service_pb2.Weights, probes: Sequence[Probe]) -> Outgoing:
    request = _request(probes)
    request.parameters.CopyFrom(weights)
    return Outgoing(request)


def array(value: Any, probes: Sequence[Probe]) -> Outgoing:
    request, writer = _request(probes), InputWriter()
    writer.tensor(request.array, value)
    return _seal(request, writer)
