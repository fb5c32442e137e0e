"""Turns an `Input` message into the arguments of a call, on the model's device."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from layerscope.errors import InvalidInput, LimitExceeded
from layerscope.limits import Limits
from layerscope.v1 import part_pb2, result_pb2, tensor_pb2
from layerscope.wire.dtypes import dtype_name, numpy_dtype
from layerscope_models.loaded import Feed
from layerscope_server.capture.resident import Resident
from layerscope_server.names import Found, map_tensors, tensors_in_call
from layerscope_server.photos import Photo, preprocess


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
        expected, given = math.prod(shape) * dtype.itemsize, message.blob.upload_size or len(message.blob.data)
        if expected != given or len(shape) > 32 or math.prod(filter(None, shape)) >= 2**56:
            raise InvalidInput(f"a {dtype} tensor of shape {shape[:32]} cannot be {given} bytes; send whole tensors")
        data = self.read(message.blob)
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


@dataclass(frozen=True)
class Batch:
    """A model's arguments, and what is known about them."""

    feed: Feed
    size: int | None = None
    """Known where the server did the preprocessing."""
    kinds: frozenset[str] = frozenset()
    """Which of "images", "prompts" and "sounds" it was made from."""

    def tensors(self) -> Found:
        return tensors_in_call(self.feed.args, self.feed.kwargs)

    def copy(self) -> "Batch":
        """For a pass that is not the last, since a model may change its input in place."""
        args, kwargs = map_tensors((self.feed.args, self.feed.kwargs), torch.clone)
        return replace(self, feed=replace(self.feed, args=args, kwargs=kwargs))

    def differentiable(self) -> "Batch":
        """With floats that are part of a graph, so that all that follows from them is, even in a frozen model."""
        with torch.enable_grad():
            args, kwargs = map_tensors(
                (self.feed.args, self.feed.kwargs),
                lambda tensor: tensor.detach().requires_grad_().clone() if tensor.is_floating_point() else tensor,
            )
        return replace(self, feed=replace(self.feed, args=args, kwargs=kwargs))

    @property
    def mask(self) -> torch.Tensor | None:
        """Samples × tokens, False at padding: from the tokenizer, or from the caller's own arguments."""
        if self.feed.mask is not None:
            return self.feed.mask
        given = self.feed.kwargs.get("attention_mask")
        if isinstance(given, torch.Tensor) and given.dim() == 2:
            return given != 0
        given = self.feed.kwargs.get("src_key_padding_mask")
        return given == 0 if isinstance(given, torch.Tensor) and given.dim() == 2 else None

    @property
    def token_count(self) -> int | None:
        known = self.mask if self.mask is not None else self.feed.kwargs.get("input_ids")
        return known.shape[-1] if isinstance(known, torch.Tensor) and known.dim() else None

    def input_axes(self) -> dict[int, str]:
        """The layouts of the tensors that a recipe made, by their `id`."""
        by_rank = {4: "NCHW", 3: "CHW"} if "images" in self.kinds else {}
        by_rank |= {2: "NL"} if "sounds" in self.kinds else {}
        floats = [tensor for _, tensor in self.tensors() if tensor.is_floating_point()]
        return {id(tensor): by_rank[tensor.dim()] for tensor in floats[:1] if tensor.dim() in by_rank}


class _Reader:
    def __init__(self, resident: Resident, blobs: Blobs) -> None:
        self.feeds: dict[str, Feed] = {}
        self.size: int | None = None
        self._resident = resident
        self._blobs = blobs

    def value(self, message: tensor_pb2.Input) -> Any:
        match kind := message.WhichOneof("kind"):
            case None:
                return None
            case "tensor":
                return self._blobs.tensor(message.tensor)
            case "tuple" | "list":
                items = [self._argument(item) for item in getattr(message, kind).items]
                return tuple(items) if kind == "tuple" else items
            case "dict":
                entries: dict[str, Any] = {}
                for entry in message.dict.entries:
                    value = self.value(entry.value)
                    spread = isinstance(value, Feed) and len(value.args) + len(value.kwargs) > 1 and not value.args
                    entries |= value.kwargs if spread else {entry.key: _lone(value)}
                return entries
            case "images" | "prompts" | "sounds":
                self.feeds[kind] = self._preprocess(kind, message)
                self.size = self.feeds[kind].samples or self.size  # The frames of a clip are one sample.
                return self.feeds[kind]
        return getattr(message, kind)

    def _argument(self, message: tensor_pb2.Input) -> Any:
        return _lone(self.value(message))

    def _preprocess(self, kind: str, message: tensor_pb2.Input) -> Feed:
        loaded, blobs = self._resident.loaded, self._blobs
        self.size = len(message.images.images or message.prompts.prompts or message.sounds.waveforms)
        if not self.size:
            raise InvalidInput(f"the batch of {kind} is empty; send at least one")
        blobs.limits.check("batch", self.size)
        if kind == "images" and loaded.image:
            feed, _ = preprocess(loaded.image, blobs.photos(message.images.images), blobs.limits)
            assert feed
            return feed
        if kind == "prompts" and loaded.text:
            blobs.limits.check("text_bytes", message.prompts.ByteSize())
            return loaded.text(list(message.prompts.prompts))
        if kind == "sounds" and loaded.sound:
            return loaded.sound([blobs.array(each) for each in message.sounds.waveforms], message.sounds.rate)
        raise InvalidInput(f"{self._resident.name} has no recipe for {kind}; send a ready array{_RECIPE_HINTS[kind]}")


_RECIPE_HINTS = {
    "images": ", or state its size, mean and std under `image` in the model's settings (models.toml or ls.embedded)",
    "prompts": " of token ids, or name a `tokenizer` in the model's settings (models.toml or ls.embedded)",
    "sounds": "",
}


def _lone(value: Any) -> Any:
    """What a preprocessed batch stands for among other arguments: its first, as `input_ids` is for a tokenizer."""
    return next(iter((*value.args, *value.kwargs.values()))) if isinstance(value, Feed) else value


def read_batch(resident: Resident, message: tensor_pb2.Input, blobs: Blobs) -> Batch:
    reader = _Reader(resident, blobs)
    value = reader.value(message)
    if value is None:
        raise InvalidInput("the request has no input; send an image, an array or a prompt")
    if not isinstance(value, Feed):
        text = reader.feeds.get("prompts", Feed())
        args = value if isinstance(value, tuple) else () if isinstance(value, dict) else (value,)
        value = Feed(args, value if isinstance(value, dict) else {}, text.tokens, text.mask)
    batch = Batch(value, reader.size, frozenset(reader.feeds))
    ids = value.kwargs.get("input_ids", value.mask)
    blobs.limits.check("batch_tokens", ids.numel() if isinstance(ids, torch.Tensor) else 0)
    resident.loaded.check(value)
    return place(resident, batch)


def prompt_parts(batch: Batch) -> list[part_pb2.Part]:
    if batch.feed.tokens is None or batch.feed.mask is None:
        return []
    prompts = zip(batch.feed.tokens, batch.feed.mask.tolist(), strict=True)
    return [part_pb2.Part(prompt=result_pb2.Prompt(tokens=tokens, mask=mask)) for tokens, mask in prompts]


def place(resident: Resident, batch: Batch) -> Batch:
    """Moves a batch to the model's device, and casts its floats to the model's dtype."""
    device, dtype = resident.placement

    def move(tensor: torch.Tensor) -> torch.Tensor:
        if dtype is None or not tensor.is_floating_point() or tensor.dtype == dtype:
            return tensor.to(device)
        cast = tensor.to(dtype)
        if cast.isinf().any() and (cast.isinf() & tensor.double().isfinite()).any():
            raise InvalidInput(f"the input has values too large for the model's {dtype}; scale it down")
        return cast.to(device)

    try:
        args, kwargs, mask = map_tensors((batch.feed.args, batch.feed.kwargs, batch.feed.mask), move)
    except torch.OutOfMemoryError:
        raise LimitExceeded(f"the input does not fit on {device}; send a smaller batch") from None
    return replace(batch, feed=Feed(args, kwargs, batch.feed.tokens, mask))
