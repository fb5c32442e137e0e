"""Puts an inspection's messages back together as results. No I/O, so that every client shell can share it."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from layerscope._buffers import take_buffer
from layerscope._prediction import Prediction
from layerscope._summary import decode_summary
from layerscope.errors import Error, InvalidInput, LimitExceeded, Unavailable
from layerscope.results import Origin, Result, Results
from layerscope.v1 import evaluate_pb2, part_pb2, result_pb2, tensor_pb2, watch_pb2
from layerscope.wire.dtypes import dtype_name, numpy_dtype
from layerscope.wire.payloads import Joiner, Payload
from layerscope.wire.values import decode_grid, decode_stats

_NO_ORIGIN = Origin()
Mark = evaluate_pb2.BatchMark | watch_pb2.StepMark


def decode_origin(start: result_pb2.Start) -> Origin:
    return Origin(start.source, start.weights, start.untrained)


def cut_short() -> Unavailable:
    return Unavailable("the stream ended before its last message; check that the server is still up, and call again")


def _array(kind: tensor_pb2.TensorType, payload: Payload) -> NDArray[Any]:
    dtype, shape = numpy_dtype(dtype_name(kind.dtype)), kind.shape[:]
    if math.prod(shape) * dtype.itemsize != len(payload):
        raise ValueError("a tensor's size does not fit its shape")
    return np.ndarray(shape, dtype, payload)


class Assembler:
    def __init__(self) -> None:
        self.origin: Origin | None = None
        self.tokens: list[list[str]] = []
        self._mask: list[list[bool]] = []
        self._joiner = Joiner(lambda result: take_buffer(result.size))
        self._labels = b""
        self._ended = False

    @property
    def mask(self) -> NDArray[np.bool_] | None:
        return np.array(self._mask, np.bool_) if self._mask else None

    def feed(self, message: bytes) -> Iterator[Result | Mark]:
        """The results that `message` completes, and the marks between batches or steps."""
        try:
            for part in self._joiner.feed(message):
                if isinstance(part, tuple):
                    head, payload = part
                    if (value := self._value(head, payload)) is not None:
                        yield Result(head.name, head.probe, value, head.layout)
                elif (mark := self._note(part)) is not None:
                    yield mark
        except MemoryError:
            raise LimitExceeded("a result is too large for this computer's memory; pool it, or select less") from None
        except (DecodeError, ValueError, InvalidInput) as error:
            raise Error(
                f"the server sent a malformed message ({error}); check that it is a layerscope server"
            ) from None

    def next_batch(self) -> None:
        """Forgets the prompts so far."""
        self.tokens, self._mask = [], []

    def close(self) -> None:
        self._joiner.close()

    def finish(self) -> None:
        if not self._ended:
            raise cut_short()

    def collect(self, results: Iterable[Result]) -> Results[Any]:
        values, layouts = {}, {}
        for result in results:
            if result.name in values:
                raise InvalidInput(f"two probes gave {result.name!r}; use inspect(), whose results say which is which")
            values[result.name], layouts[result.name] = result.value, result.layout
        return Results(values, layouts, self.origin or Origin(), self.tokens or None, self.mask)

    def _note(self, part: part_pb2.Part) -> Mark | None:
        match part.WhichOneof("kind"):
            case "start":
                self.origin = decode_origin(part.start)
            case "prompt":
                if self._mask and len(part.prompt.mask) != len(self._mask[0]):
                    raise ValueError("its prompts are padded to different lengths")
                self.tokens.append(list(part.prompt.tokens))
                self._mask.append(list(part.prompt.mask))
            case "end":
                self._ended = True
                self.close()
            case "batch":
                return part.batch
            case "step":
                return part.step
        return None

    def _value(self, head: result_pb2.Result, payload: Payload) -> Any:
        origin = self.origin or _NO_ORIGIN
        match head.WhichOneof("value"):
            case "tensor":
                return _array(head.tensor, payload)
            case "stats":
                return decode_stats(head.stats, head.name, origin.untrained)
            case "grid":
                return decode_grid(head.grid, payload.tobytes())
            case "aggregate" | "finding":
                return payload
            case "labels":
                self._labels = payload.tobytes()
            case "prediction":
                labels = tuple(result_pb2.Labels.FromString(self._labels).labels)
                probabilities = _array(head.prediction.probabilities, payload)
                return Prediction(probabilities, head.prediction.activation, labels, origin)
            case "summary":
                return decode_summary(result_pb2.Summary.FromString(payload.tobytes()), origin)
        return None
