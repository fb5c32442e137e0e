"""Turns an `Input` message into the arguments of a call, on the model's device."""

from typing import Any

import torch

from layerscope.errors import InvalidInput
from layerscope.v1 import tensor_pb2
from layerscope_models.loaded import Feed
from layerscope_server.capture.resident import Resident
from layerscope_server.inputs.batch import Batch, place
from layerscope_server.inputs.blobs import Blobs
from layerscope_server.inputs.photos import preprocess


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
