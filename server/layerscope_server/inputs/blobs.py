"""The bytes of a request, as arrays, tensors and photos."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from layerscope.errors import InvalidInput
from layerscope.limits import Limits
from layerscope.v1 import tensor_pb2
from layerscope.wire.dtypes import dtype_name, numpy_dtype
from layerscope_server.inputs.photos import Photo


class Blobs:
    """The bytes of a request: those inside it, and those that `chunks` brings after it."""

    def __init__(self, limits: Limits, chunks: Iterator[bytes] | None = None) -> None:
        self.limits = limits
        self._chunks = chunks or iter(())
        self._rest = memoryview(b"")
        self._total = 0

    def read(self, blob: tensor_pb2.Blob) -> NDArray[np.uint8]:
        data = blob.data
        self._total += len(data) + blob.upload_size
        self.limits.check("input_bytes", self._total)
        if not blob.upload_size:
            return np.frombuffer(data, np.uint8).copy()
        buffer, filled = np.empty(blob.upload_size, np.uint8), 0
        while filled < len(buffer):
            if not self._rest:
                if (chunk := next(self._chunks, None)) is None:
                    raise InvalidInput("the input ends early; send every byte that upload_size states, through Upload")
                self._rest = memoryview(chunk)
            piece, self._rest = self._rest[: len(buffer) - filled], self._rest[len(buffer) - filled :]
            buffer.data[filled : filled + len(piece)] = piece
            filled += len(piece)
        return buffer

    def array(self, message: tensor_pb2.Tensor) -> NDArray[Any]:
        dtype, shape = numpy_dtype(dtype_name(message.type.dtype)), tuple(message.type.shape)
        data = self.read(message.blob)
        if math.prod(shape) * dtype.itemsize != len(data) or len(shape) > 32 or math.prod(filter(None, shape)) >= 2**56:
            raise InvalidInput(f"a {dtype} tensor of shape {shape[:32]} cannot be {len(data)} bytes; send all of it")
        return (data != 0).reshape(shape) if dtype == np.bool_ else np.ndarray(shape, dtype, data)

    def photos(self, images: Sequence[tensor_pb2.Image]) -> list[Photo]:
        data = [self.array(each.pixels) if each.HasField("pixels") else self.read(each.file).data for each in images]
        return [(image.name or f"image {at}", partial(data.__getitem__, at)) for at, image in enumerate(images)]

    def tensor(self, message: tensor_pb2.Tensor) -> torch.Tensor:
        array = self.array(message)
        # By way of integers, because torch does not know numpy's bfloat16.
        if array.dtype.isbuiltin != 1:
            return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))
        return torch.from_numpy(array)
