"""Merges and stores batches on a thread of its own, so that the disk does not hold up the stream."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from queue import Empty, Full, Queue
from typing import Self

from layerscope.runs.shards import Rows, describe_columns, encode_shard
from layerscope.runs.store import Store
from layerscope.views.dataset.top import merge_top
from layerscope.views.dataset.totals import Arrays, merge_totals

SHARD_BYTES = 32 << 20
SHARD_SECONDS = 5.0
_SHARD_BATCHES = 1000  # Each holds a few small arrays, whatever its size.


@dataclass(frozen=True)
class Entry:
    """One batch."""

    rows: Rows
    aggregates: dict[str, tuple[str, Arrays]]
    """Each with its layout."""
    end: int
    digest: str
    classes: int


class Writer:
    """Leaving its `with` block stores what has been added, also after a failure."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._manifest, self._totals = store.manifest, store.totals
        self._queue: Queue[Entry | None] = Queue(2)
        self._waiting: list[Rows] = []
        self._bytes, self._digest = 0, ""

    def __enter__(self) -> Self:
        self._thread = ThreadPoolExecutor(1, "layerscope-write")
        self._work = self._thread.submit(self._run)
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._offer(None)
        self._thread.shutdown()
        if kind is None:
            self._work.result()

    def add(self, entry: Entry) -> None:
        self._offer(entry)
        if self._work.done():
            self._work.result()

    def _offer(self, entry: Entry | None) -> None:
        while not self._work.done():
            with suppress(Full):
                return self._queue.put(entry, timeout=0.1)
        return None

    def _run(self) -> None:
        due = 0.0
        while True:
            with suppress(Empty):
                entry = self._queue.get(timeout=max(0, due - time.monotonic()) if self._waiting else None)
                if entry is None:
                    return self._flush()
                due = due if self._waiting else time.monotonic() + SHARD_SECONDS
                self._take(entry)
                del entry
            if self._bytes >= SHARD_BYTES or len(self._waiting) >= _SHARD_BATCHES or time.monotonic() >= due:
                self._flush()

    def _take(self, entry: Entry) -> None:
        before, rows, totals = self._manifest, entry.rows, dict(self._totals)
        for key, (layout, arrays) in entry.aggregates.items():
            name = key.partition("/")[2]
            if "rows" in arrays:
                arrays = arrays | {"rows": arrays["rows"] + before.samples}
                totals[key] = merge_top(name, totals[key], arrays) if key in totals else arrays
            else:
                totals[key] = merge_totals(name, layout, totals[key], arrays) if key in totals else arrays
        self._manifest = replace(
            before,
            position=entry.end,
            batches=before.batches + 1,
            samples=before.samples + len(rows.ids),
            unreadable=before.unreadable + len(rows.unreadable),
            first_batch=before.first_batch or entry.digest,
            classes=before.classes or entry.classes,
            columns=describe_columns(before.columns, rows) if rows.ids else before.columns,
            aggregates={key: layout for key, (layout, _) in entry.aggregates.items()} | before.aggregates,
        )
        self._totals, self._digest = totals, entry.digest
        self._waiting.append(rows)
        self._bytes += rows.nbytes

    def _flush(self) -> None:
        if self._waiting:
            count, shard = sum(len(rows.ids) for rows in self._waiting), encode_shard(self._waiting)
            self._waiting, self._bytes = [], 0
            facts = {"samples": count, "batches": self._manifest.batches, "digest": self._digest}
            self._store.append(shard, facts, self._manifest, self._totals)
