"""The pictures of a run's top samples. They are fetched at the end, when it is known which samples those are."""

from collections import deque
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from layerscope.evaluation.data import Samples
from layerscope.evaluation.job import Job
from layerscope.evaluation.parcels import Parcel
from layerscope.runs import open_run
from layerscope.runs.store import Store
from layerscope.v1.evaluate_pb2 import EvaluateRequest
from layerscope.views.dataset.top import ranked_rows


def fetch_thumbnails(job: Job, store: Store) -> dict[int, bytes]:
    """Picture files by row. Empty where the samples are no images, or cannot be had again."""
    tops = [ranked_rows(arrays).ravel() for arrays in store.totals.values() if "rows" in arrays]
    rows = np.setdiff1d(np.concatenate([[-1], *tops]), [-1])
    if not len(rows):
        return {}
    wanted = dict(zip(open_run(store.folder).positions[rows].tolist(), rows.tolist(), strict=True))
    data = job.data
    if isinstance(data, Samples):
        positions = list(wanted)
        groups = [positions[at : at + job.batch_size] for at in range(0, len(positions), job.batch_size)]
        return _fetch(job, wanted, ((data.parcel(group, pictures=range(len(group))), group) for group in groups))
    if isinstance(data.batches, Iterator):
        return {}
    job.link.close()  # A DataLoader is about to fork.
    again = _SecondReading(data.parcels(), wanted)
    pictures = _fetch(job, wanted, iter(again))
    return pictures if again.digest == store.shards[-1]["digest"] else {}


def _fetch(job: Job, rows: Mapping[int, int], asks: Iterator[tuple[Parcel, Sequence[int]]]) -> dict[int, bytes]:
    """Each parcel comes with the positions of its samples in the data."""
    sent: deque[Sequence[int]] = deque()

    def parcels() -> Iterator[Parcel]:
        for parcel, positions in asks:
            sent.append(positions)
            yield parcel

    pictures: dict[int, bytes] = {}
    for answer in job.link.answers(parcels()):
        positions = sent.popleft()
        pictures |= {rows[positions[int(result.name)]]: result.value.data for result in answer.results}
    return pictures


@dataclass
class _SecondReading:
    """Yields those of a loader's batches that hold a wanted image."""

    parcels: Iterator[Parcel]
    wanted: Container[int]
    digest: str = ""
    """Of all the batches so far, which a loader that shuffles or augments does not repeat."""

    def __iter__(self) -> Iterator[tuple[Parcel, Sequence[int]]]:
        start = 0
        for parcel in self.parcels:
            request = EvaluateRequest.FromString(parcel.messages[0])
            if not (positions := range(start, start + _image_count(request.batch.input))):
                return
            start, self.digest = positions.stop, parcel.digest
            request.batch.pictures.extend(place for place, at in enumerate(positions) if at in self.wanted)
            if request.batch.pictures:
                yield Parcel([request.SerializeToString(), *parcel.messages[1:]]), positions


def _image_count(message: Any) -> int:
    if message.dict.entries:
        return max(_image_count(entry.value) for entry in message.dict.entries)
    shape = message.tensor.type.shape
    return len(message.images.images) or (shape[0] if len(shape) == 4 else 0)
