"""One batch on its way to the server."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from layerscope._inputs import InputWriter, as_array
from layerscope.errors import InvalidInput
from layerscope.v1 import evaluate_pb2
from layerscope.wire.frames import upload_messages


@dataclass(frozen=True)
class Parcel:
    messages: Sequence[bytes]
    """Already copied, since a loader may use its buffers again, and kept until answered, to be sent again."""
    labels: Any = None
    unreadable: Mapping[int, str] = field(default_factory=dict)
    """By position, the files that the client could not read. Empty ones stand in for them."""
    digest: str = ""
    """For an iterable: of all its batches up to this one."""
    file_digests: Sequence[int] = ()
    """For the client's own files: of each one's contents."""
    server_files: Sequence[bytes] = ()
    """The files that it asks the server to read."""


def pack(value: Any, names: Sequence[str] = (), **fields: Any) -> list[bytes]:
    """The messages of one batch. `fields` are those of `InputBatch`, and `names` what errors call its images."""
    request, writer = evaluate_pb2.EvaluateRequest(), InputWriter()
    request.batch.CopyFrom(evaluate_pb2.InputBatch(**fields))
    if value is not None:
        writer.input(request.batch.input, value)
    for image, name in zip(request.batch.input.images.images, names, strict=False):
        image.name = name[-100:].encode(errors="backslashreplace").decode()
    for blob, data in writer.blobs:
        blob.upload_size = len(data)
    return [request.SerializeToString(), *upload_messages(memoryview(b"".join(data for _, data in writer.blobs)))]


def read_labels(labels: Any) -> Any:
    """A list of names, in which None is no label, or an array with a row for each sample."""
    if labels is None:
        return None
    if isinstance(labels, list | tuple) and all(each is None or isinstance(each, str) for each in labels):
        return list(labels)
    array = as_array(labels)
    if array.ndim == 1 and array.dtype.kind in "OUT":
        # pandas has NaN for a missing name.
        names = [None if isinstance(each, float) and math.isnan(each) else each for each in array.tolist()]
        if all(each is None or isinstance(each, str) for each in names):
            return names
    if not array.ndim or array.dtype.kind in "OUSMmc":
        raise InvalidInput(
            "the labels are neither names nor an array with a row for each sample; "
            "a pair is (inputs, labels), and several arguments go in a dict"
        )
    return np.array(array)
