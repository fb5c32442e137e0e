"""A run's files, each checked against its checksum before anything is read from it."""

import hashlib
import json
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.numpy import load

from layerscope.errors import InvalidInput
from layerscope.runs.lazy import LazyTensor
from layerscope.runs.manifest import damaged, locate, read_checked, read_manifest, read_shard_list, read_totals


class Reader:
    def __init__(self, folder: Path) -> None:
        self.folder, self.manifest = folder.absolute(), read_manifest(folder)
        while True:
            try:
                self.totals = read_totals(folder, self.manifest)
                break
            except InvalidInput:
                # A writer may have replaced the totals since the manifest was read.
                if (newer := read_manifest(folder)) == self.manifest:
                    raise
                self.manifest = newer
        self._shards = [json.loads(line) for line in read_shard_list(folder, self.manifest).splitlines()]
        self._checked: set[int] = set()

    def file(self, role: str) -> bytes | None:
        return read_checked(self.folder, self.manifest.files[role]) if role in self.manifest.files else None

    @cached_property
    def pictures(self) -> dict[int, bytes]:
        data = self.file("pictures")
        return {int(row): array.tobytes() for row, array in load(data).items()} if data else {}

    def names(self) -> Iterator[dict[str, Any]]:
        """The ids, named labels and unreadable samples of each shard."""
        for number in range(len(self._shards)):
            with self._open(number) as shard:
                yield json.loads(shard.get_tensor("samples.json").tobytes())

    def column(self, key: str) -> LazyTensor:
        return LazyTensor(key, self.manifest.columns[key], [shard["samples"] for shard in self._shards], self._open)

    def verify(self) -> None:
        self._checked.clear()
        for number in range(len(self._shards)):
            self._path(number)
        for role in self.manifest.files:
            self.file(role)

    def _open(self, number: int) -> Any:
        return safe_open(self._path(number), "numpy")

    def _path(self, number: int) -> Path:
        path = locate(self.folder, self._shards[number])
        if number not in self._checked:
            with path.open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != self._shards[number]["sha256"]:
                    raise damaged(path, "damaged (its checksum differs)")
            self._checked.add(number)
        return path
