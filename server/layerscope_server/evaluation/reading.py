"""From the client's messages to batches that are ready to run, less the samples that cannot be read."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from layerscope.errors import Error, InvalidInput, LimitExceeded
from layerscope.evaluation.listing import file_digest
from layerscope.limits import Limits
from layerscope.v1 import evaluate_pb2, tensor_pb2
from layerscope.v1.evaluate_pb2 import BatchMark
from layerscope_models.errors import BadInput
from layerscope_models.loaded import ImageRecipe
from layerscope_server.capture.resident import Resident
from layerscope_server.evaluation.dataset import Dataset
from layerscope_server.inputs.batch import Batch, place
from layerscope_server.inputs.blobs import Blobs
from layerscope_server.inputs.photos import Photo, preprocess
from layerscope_server.inputs.reading import read_batch

T = TypeVar("T")


@dataclass(frozen=True)
class Ready:
    batch: Batch | None
    """None if no sample could be read."""
    unreadable: Sequence[BatchMark.Unreadable]
    samples_first: bool
    pictures: Sequence[int]
    file_digests: Sequence[int]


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
        self._digests: list[int] = []

    def next(self) -> Ready | None:
        if (request := next(self._requests, None)) is None:
            return None
        if not request.HasField("batch"):
            raise InvalidInput("a message is no batch where one was due; send a batch, then just its upload_size bytes")
        message, self._reasons = request.batch, {}
        self._digests = [file_digest(b"")] * len(message.files)
        batch = self._batch(message, Blobs(self._limits, (each.data for each in self._requests)))
        unreadable = [BatchMark.Unreadable(position=at, reason=why) for at, why in sorted(self._reasons.items())]
        return Ready(batch, unreadable, message.samples_first, list(message.pictures), self._digests)

    def _batch(self, message: evaluate_pb2.InputBatch, blobs: Blobs) -> Batch | None:
        recipe = self._resident.loaded.image
        if message.files:
            return self._files(message)
        if recipe and (images := message.input.images.images):
            return self._images(recipe, blobs.photos(images))
        if self._resident.loaded.text and message.input.prompts.prompts:
            return self._prompts(list(message.input.prompts.prompts))
        return read_batch(self._resident, message.input, blobs) if message.HasField("input") else None

    def _files(self, message: evaluate_pb2.InputBatch) -> Batch | None:
        if (dataset := self._dataset) is None:
            raise InvalidInput("a batch names files, and the evaluation names no dataset; set one")
        if (recipe := self._resident.loaded.image) is None:
            raise InvalidInput(f"{self._resident.name} has no recipe for images; state one in its settings")
        self._limits.check("batch", len(names := [os.fsdecode(file) for file in message.files]))

        def read(position: int) -> bytes:
            contents = dataset.read(names[position], self._limits)
            self._digests[position] = file_digest(contents)
            return contents

        if not message.digests_only:
            return self._images(recipe, [(name, partial(read, at)) for at, name in enumerate(names)])
        for at in range(len(names)):
            self._unless_unreadable(at, partial(read, at))
        return None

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

    def _images(self, recipe: ImageRecipe, photos: Sequence[Photo]) -> Batch | None:
        feed, count = preprocess(recipe, photos, self._limits, self._unless_unreadable)
        if feed is None:
            return None
        if feed.samples not in (None, count):
            raise InvalidInput(f"{self._resident.name} reads images as the frames of one clip; pass batches of arrays")
        return place(self._resident, Batch(feed, count, frozenset({"images"})))
