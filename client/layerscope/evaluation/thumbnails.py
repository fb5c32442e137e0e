"""The pictures of a run's top samples. They are fetched at the end, when it is known which samples those are."""

from collections.abc import Iterator, Mapping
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
    data, size = job.data, job.batch_size
    # A parcel's labels are here the row of each position that it asks for.
    if isinstance(data, Samples):
        positions = list(wanted)
        groups = (positions[at : at + size] for at in range(0, len(positions), size))
        parcels: Iterator[Parcel] = (
            Parcel(data.parcel(group, pictures=range(len(group))).messages, [wanted[at] for at in group])
            for group in groups
        )
        return _fetch(job, parcels)
    if isinstance(data.batches, Iterator):
        return {}
    job.link.close()  # A DataLoader is about to fork.
    again, digests = data.parcels(), [""]
    pictures = _fetch(job, _revisit(again, wanted, digests))
    return pictures if digests[0] == store.shards[-1]["digest"] else {}


def _fetch(job: Job, parcels: Iterator[Parcel]) -> dict[int, bytes]:
    pictures: dict[int, bytes] = {}
    for answer in job.link.answers(parcels):
        pictures |= {answer.parcel.labels[int(result.name)]: result.value.data for result in answer.results}
    return pictures


def _revisit(parcels: Iterator[Parcel], wanted: Mapping[int, int], digest: list[str]) -> Iterator[Parcel]:
    """The loader's batches that hold a wanted image. `digest` ends as that of all of them."""
    position = 0
    for parcel in parcels:
        request = EvaluateRequest.FromString(parcel.messages[0])
        if not (count := _image_count(request.batch.input)):
            return
        rows = {at: wanted[position + at] for at in range(count) if position + at in wanted}
        position, digest[0] = position + count, parcel.digest
        if rows:
            request.batch.pictures.extend(rows)
            yield Parcel([request.SerializeToString(), *parcel.messages[1:]], rows)


def _image_count(message: Any) -> int:
    if message.dict.entries:
        return max(_image_count(entry.value) for entry in message.dict.entries)
    shape = message.tensor.type.shape
    return len(message.images.images) or (shape[0] if len(shape) == 4 else 0)
