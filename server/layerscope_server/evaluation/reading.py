"""From the client's messages to batches that are ready to run, less the samples that cannot be read."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import torch
from PIL import Image

from layerscope.errors import Error, InvalidInput, LimitExceeded
from layerscope.limits import Limits
from layerscope.v1 import evaluate_pb2, tensor_pb2
from layerscope.v1.evaluate_pb2 import BatchMark
from layerscope_models.errors import BadInput
from layerscope_models.loaded import Feed, ImageRecipe
from layerscope_server.capture.resident import Resident
from layerscope_server.evaluation.dataset import Dataset
from layerscope_server.inputs import Batch, Blobs, place, read_batch, read_image

T = TypeVar("T")

_THREADS = min(os.cpu_count() or 1, 8)
_decoders = ThreadPoolExecutor(_THREADS, "layerscope-decode")


@dataclass(frozen=True)
class Ready:
    batch: Batch | None
    """None if no sample could be read."""
    unreadable: Sequence[BatchMark.Unreadable]
    samples_first: bool
    pictures: Sequence[int]


class Reader:
    def __init__(
        self,
        resident: Resident,
        requests: Iterator[evaluate_pb2.EvaluateRequest],
        dataset: Dataset | None,
        limits: Limits,
        check: Callable[[], None],
    ) -> None:
        self._resident, self._requests, self._dataset = resident, requests, dataset
        self._limits, self._check = limits, check
        self._reasons: dict[int, str] = {}

    def next(self) -> Ready | None:
        if (request := next(self._requests, None)) is None:
            return None
        if not request.HasField("batch"):
            raise InvalidInput("a message is no batch where one was due; send a batch, then just its upload_size bytes")
        message, self._reasons = request.batch, {}
        batch = self._batch(message, Blobs(self._limits, (each.data for each in self._requests)))
        unreadable = [BatchMark.Unreadable(position=at, reason=why) for at, why in sorted(self._reasons.items())]
        return Ready(batch, unreadable, message.samples_first, list(message.pictures))

    def _batch(self, message: evaluate_pb2.InputBatch, blobs: Blobs) -> Batch | None:
        recipe, limits = self._resident.loaded.image, self._limits
        if message.files:
            if self._dataset is None:
                raise InvalidInput("a batch names files, and the evaluation names no dataset; set one")
            if recipe is None:
                raise InvalidInput(f"{self._resident.name} has no recipe for images; state one in its settings")
            names = [os.fsdecode(file) for file in message.files]
            return self._images(recipe, [(name, partial(self._dataset.read, name, limits)) for name in names])
        if recipe and (images := message.input.images.images):
            data = [blobs.array(i.pixels) if i.HasField("pixels") else blobs.read(i.file).data for i in images]
            names = [image.name or f"image {at}" for at, image in enumerate(images)]
            return self._images(recipe, [(name, partial(data.__getitem__, at)) for at, name in enumerate(names)])
        if self._resident.loaded.text and message.input.prompts.prompts:
            return self._prompts(list(message.input.prompts.prompts))
        return read_batch(self._resident, message.input, blobs) if message.HasField("input") else None

    def _unless_unreadable(self, position: int, read: Callable[[], T]) -> T | None:
        self._check()
        try:
            return read()
        except (BadInput, Error) as error:
            self._reasons[position] = str(error)[:200].encode(errors="backslashreplace").decode()
            return None

    def _prompts(self, prompts: list[str]) -> Batch | None:
        def read(texts: list[str]) -> Batch:
            message = tensor_pb2.Input(prompts=tensor_pb2.Prompts(prompts=texts))
            return read_batch(self._resident, message, Blobs(self._limits))

        self._limits.check("batch", len(prompts))
        try:
            return read(prompts)
        except (BadInput, InvalidInput, LimitExceeded):
            good = [text for at, text in enumerate(prompts) if self._unless_unreadable(at, partial(read, [text]))]
            return read(good) if good else None

    def _images(self, recipe: ImageRecipe, sources: Sequence[tuple[str, Callable[[], Any]]]) -> Batch | None:
        self._limits.check("batch", len(sources))

        def decode(at: int) -> Image.Image:
            name, read = sources[at]
            return read_image(read(), name[-100:], self._limits)

        def alone(at: int) -> Feed | None:
            return self._unless_unreadable(at, lambda: recipe([decode(at)]))

        # Each photo is cut down to the model's size at once, so that few are ever held whole.
        feeds = {at: feed for at, feed in enumerate(_decoders.map(alone, range(len(sources)))) if feed}
        if not feeds:
            return None
        if (feed := _joined(list(feeds.values()))) is None:
            images, pixels = [], 0
            for at in feeds:
                images.append(image := decode(at))
                self._limits.check("batch_pixels", pixels := pixels + image.width * image.height)
            feed = recipe(images)
        if feed.samples not in (None, len(feeds)):
            raise InvalidInput(f"{self._resident.name} reads images as the frames of one clip; pass batches of arrays")
        return place(self._resident, Batch(feed, len(feeds), frozenset({"images"})))


def _joined(feeds: list[Feed]) -> Feed | None:
    """None where the recipe has to see the images together, as one that pads them to a common size does."""
    if any(feed.samples for feed in feeds):
        return None
    values: list[Any] = []
    for column in zip(*((*feed.args, *feed.kwargs.values()) for feed in feeds), strict=True):
        if all(isinstance(each, list) and len(each) == 1 for each in column):
            values.append([each[0] for each in column])
        elif all(torch.is_tensor(each) and each.shape == (1, *column[0].shape[1:]) for each in column):
            values.append(torch.cat(column))
        else:
            return None
    count = len(feeds[0].args)
    return Feed(tuple(values[:count]), dict(zip(feeds[0].kwargs, values[count:], strict=True)))
