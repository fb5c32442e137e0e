"""An evaluation that is stored, and that goes on where it stopped."""

import sys
from collections.abc import Sequence
from hashlib import sha256
from itertools import islice
from typing import Any

import numpy as np
from google.protobuf.json_format import MessageToDict
from safetensors.numpy import load

from layerscope._channel import Channel
from layerscope._probes import Probe
from layerscope.errors import InvalidInput
from layerscope.evaluation.data import Loader, Samples, names_fingerprint
from layerscope.evaluation.job import Answered, Job, check_options
from layerscope.evaluation.listing import chain_digests
from layerscope.evaluation.options import RunOptions
from layerscope.evaluation.progress import Progress
from layerscope.evaluation.thumbnails import fetch_thumbnails
from layerscope.runs import Run, open_run
from layerscope.runs.classes import ClassMap, Targets, read_class_map, score
from layerscope.runs.manifest import Manifest
from layerscope.runs.shards import Column, Rows
from layerscope.runs.store import Store, locked
from layerscope.runs.writer import Entry, Writer
from layerscope.v1.steering_pb2 import Steering
from layerscope.views.files import StrPath, expanded
from layerscope.views.text import count_text, printable


class NothingReadable(InvalidInput):
    """Every sample of the data had to be left out."""


def evaluate(
    channel: Channel, model: str, data: Any, probes: Sequence[Probe], out: StrPath, options: RunOptions
) -> Run:
    check_options(options, RunOptions)
    folder, classes = expanded(out), read_class_map(options.get("classes"))
    job = Job(channel, model, data, probes, options, stored=True)
    with job.link, locked(folder):
        store = Store(folder, _manifest(job, classes), job.link.labels)
        if isinstance(job.data, Loader):
            _replay(job, store)
        files_so_far = _reread(job, store)
        if not store.manifest.complete:
            _run(job, store, files_so_far, progress=options.get("progress", True))
            store.finish(fetch_thumbnails(job, store))
    run = open_run(folder)
    if count := store.manifest.unreadable:
        first = run.unreadable[0]
        told = f"{count_text(count, 'sample')} could not be read, first {first.id!r:.100}: {first.reason}"
        print(printable(told), file=sys.stderr)
    return run


def _manifest(job: Job, classes: ClassMap) -> Manifest:
    data, link, steering = job.data, job.link, job.plan.steering
    steered = Steering(
        target=steering.target if steering.HasField("target") else None, edits=steering.edits
    ).SerializeToString(deterministic=True)
    return Manifest(
        model=link.origin.source,
        weights=link.origin.weights,
        untrained=link.origin.untrained,
        probes=[MessageToDict(probe, preserving_proto_field_name=True) for probe in job.plan.probes],
        fingerprints={
            "weights": link.setup.weights,
            "preprocessing": link.setup.preprocessing,
            "data": data.fingerprint() if isinstance(data, Samples) else "batches",
            "ids or labels": names_fingerprint(job.ids, job.labels),
            "stop_after": job.plan.steering.stop_after,
        }
        | ({"edits or target": sha256(steered).hexdigest()} if steered else {}),
        total=len(data.ids) if isinstance(data, Samples) else None,
        class_map=classes,
    )


def _reread(job: Job, store: Store) -> str:
    """The digest of the files that the run has done, which must hold what they held then."""
    if not (isinstance(data := job.data, Samples) and data.are_files and store.shards):
        return ""
    digest = chain_digests("", job.file_digests(data, store.manifest.position))
    if store.shards[-1]["digest"] not in (digest, ""):
        raise InvalidInput(
            f"some files have changed since the run in {str(store.folder)!r} read them; "
            "restore them, or choose another folder"
        )
    return digest


def _replay(job: Job, store: Store) -> None:
    """Reads a loader up to where the run stopped, and checks that it gave the same batches then."""
    manifest, parcels, seen = store.manifest, job.parcels(0), 0
    expected = {1: manifest.first_batch} | {shard["batches"]: shard["digest"] for shard in store.shards}
    same = True
    for seen, parcel in enumerate(islice(parcels, manifest.batches), 1):
        if not (same := expected.get(seen, parcel.digest) == parcel.digest):
            break
    if not same or seen < manifest.batches or (manifest.complete and next(parcels, None) is not None):
        raise InvalidInput(
            f"the data now gives other batches than it gave the run in {str(store.folder)!r}; "
            "turn off shuffling and random transforms, or choose another folder"
        )


def _run(job: Job, store: Store, digest: str, *, progress: bool) -> None:
    """`digest` is that of the files so far. A loader's parcels bring their own."""
    data, start, batches = job.data, store.manifest.position, store.manifest.batches
    total, targets, sized = store.manifest.total, None, False
    with Writer(store) as writer, Progress(start, shown=progress) as bar:
        if bar.visible and store.manifest.samples:
            bar.score(*open_run(store.folder).score)
        for each in job.answers(start):
            digest = chain_digests(each.answer.parcel.digest or digest, each.answer.file_digests)
            entry = _entry(each, job, digest)
            batches += 1
            if isinstance(data, Loader) and data.length:
                total = each.end * max(data.length, batches) // batches
            if entry.rows.ids and total and not sized:
                store.require_room(entry.rows.nbytes * (total - start) // len(entry.rows.ids))
                sized = True
            writer.add(entry)
            if bar.visible and (best := entry.rows.columns.get("classes")):
                targets = targets or Targets(job.labels, job.link.labels, entry.classes, store.manifest.class_map)
                bar.score(*score(best.values[:, 0], targets.of(each.labels)))
            bar.advance(each.end, total)
    if not store.manifest.samples:
        reason = open_run(store.folder).unreadable[0].reason
        raise NothingReadable(f"none of the {count_text(store.manifest.position, 'sample')} could be read: {reason}")


def _entry(each: Answered, job: Job, digest: str) -> Entry:
    columns = {"positions": Column(np.array(each.positions, np.int64), "N")}
    if isinstance(each.labels, np.ndarray):
        columns["labels"] = Column(each.labels, "N".ljust(each.labels.ndim, "X"))
    views = [probe.WhichOneof("view") for probe in job.plan.probes]
    aggregates = {}
    for result in each.answer.results:
        key = f"{result.probe}/{result.name}"
        if result.probe == len(views):
            columns[result.name] = Column(result.value, result.layout)
        elif views[result.probe] == "prediction":
            columns[key] = Column(result.value.probabilities, result.layout)
        elif views[result.probe] != "tensors":
            aggregates[key] = result.layout, load(result.value.tobytes())
        else:
            masks = columns.get(key)  # Of two results with one name, the first holds the second's masks.
            columns[key] = Column(result.value, result.layout, load(masks.values.tobytes()) if masks else {})
    names = each.labels if isinstance(each.labels, list) else None
    rows = Rows(each.ids, names, each.unreadable, columns if each.ids else {})
    return Entry(rows, aggregates, each.end, digest, each.answer.done.classes)
