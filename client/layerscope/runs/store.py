"""A run's folder, for the one process that writes it. Replacing the manifest is what commits a change."""

import errno
import hashlib
import json
import os
import re
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from safetensors.numpy import save

from layerscope.errors import InvalidInput, LimitExceeded
from layerscope.evaluation.listing import is_clutter
from layerscope.runs.manifest import (
    MANIFEST,
    SHARD_LIST,
    File,
    Manifest,
    locate,
    read_manifest,
    read_shard_list,
    read_totals,
)
from layerscope.views.dataset.totals import Arrays

_TEMPORARY = ".writing"
_OURS = re.compile(r"(shards/\d+|totals-\d+|pictures)\.safetensors")


@contextmanager
def _disk_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EFBIG, getattr(errno, "EDQUOT", errno.ENOSPC)):
            raise LimitExceeded(f"the disk of {str(folder)!r} is full; make room, and the same call goes on") from None
        raise InvalidInput(f"cannot write in {str(folder)!r}: {error.strerror}; choose another folder") from None


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system lets go of the lock when its process dies, so a killed writer leaves none behind."""
    lock = FileLock(folder / ".lock")
    with _disk_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        names = [each.name for each in folder.iterdir() if not is_clutter(each.name)]
        if names and MANIFEST not in names:
            raise InvalidInput(f"{str(folder)!r} holds other files, such as {min(names)!r}; choose an empty folder")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise InvalidInput(
                f"another evaluation is writing {str(folder)!r}; wait, or choose another folder"
            ) from None
    try:
        yield
    finally:
        lock.release()


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # Windows cannot open a folder, and some file systems cannot sync one.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _rename(source: Path, target: Path) -> None:
    for _ in range(20):
        with suppress(PermissionError):  # On Windows, while a reader has the target open.
            source.replace(target)
            return
        time.sleep(0.05)
    source.replace(target)


class Store:
    """Opens the run that `wanted` describes, or begins it. The folder must be `locked`."""

    def __init__(self, folder: Path, wanted: Manifest, labels: Sequence[str]) -> None:
        self.folder, self.manifest = folder, wanted
        if (folder / MANIFEST).exists() and (found := read_manifest(folder)).samples:
            old, new = found.fingerprints, wanted.fingerprints
            changed = [what for what in new | old if old.get(what) != new.get(what)]
            if changed := changed + ["probes"] * (found.probes != wanted.probes):
                raise InvalidInput(
                    f"{str(folder)!r} holds another run, which differs in its {' and '.join(changed)}; "
                    "choose another folder, or delete that one"
                )
            self.manifest = replace(found, class_map=wanted.class_map or found.class_map)
        else:
            found = None
        listed = read_shard_list(folder, self.manifest)
        self.shards: list[File] = [json.loads(line) for line in listed.splitlines()]
        self.totals: dict[str, Arrays] = read_totals(folder, self.manifest)
        self._list_hash, self._list_bytes = hashlib.sha256(listed), len(listed)
        for shard in self.shards:
            locate(folder, shard)
        with _disk_errors(folder):
            if self.manifest != found:
                self._commit(self.manifest)
            if "labels" not in self.manifest.files:
                self._commit(self.manifest, labels=self._write("labels.json", json.dumps(list(labels)).encode()))
            if not self.manifest.complete:
                (folder / "shards").mkdir(exist_ok=True)
                self._remove_leftovers()

    def require_room(self, size: int) -> None:
        if size > (free := shutil.disk_usage(self.folder).free):
            raise LimitExceeded(
                f"this run needs about {size / 1e6:,.0f} MB more, and the disk of {str(self.folder)!r} has "
                f"{free / 1e6:,.0f} MB free; keep less with pool=, size= or dtype=, or choose another disk"
            )

    def append(self, shard: bytes, facts: Mapping[str, Any], manifest: Manifest, totals: dict[str, Arrays]) -> None:
        """`manifest` and `totals` are as they stand after the shard."""
        number, files = len(self.shards), {}
        with _disk_errors(self.folder):
            entry = self._write(f"shards/{number:06}.safetensors", shard) | dict(facts)
            if totals:
                flat = {f"{part}:{key}": array for key, arrays in totals.items() for part, array in arrays.items()}
                data = save({name: np.asarray(array, order="C") for name, array in flat.items()})
                files["totals"] = self._write(f"totals-{number:06}.safetensors", data)
            # The list only grows, so that a long run does not write it all again for each shard.
            line = json.dumps(entry).encode() + b"\n"
            with (self.folder / SHARD_LIST).open("ab") as file:
                file.truncate(self._list_bytes)
                file.write(line)
                file.flush()
                os.fsync(file.fileno())
            self._list_hash.update(line)
            self._list_bytes += len(line)
            files["shards"] = {"file": SHARD_LIST, "bytes": self._list_bytes, "sha256": self._list_hash.hexdigest()}
            old = self.manifest.files.get("totals")
            self._commit(manifest, **files)
        self.shards.append(entry)
        self.totals = totals
        if old:
            with suppress(OSError):
                (self.folder / old["file"]).unlink()

    def finish(self, pictures: Mapping[int, bytes]) -> None:
        arrays = {str(row): np.frombuffer(data, np.uint8) for row, data in pictures.items()}
        with _disk_errors(self.folder):
            files = {"pictures": self._write("pictures.safetensors", save(arrays))} if arrays else {}
            self._commit(replace(self.manifest, complete=True, total=self.manifest.position), **files)

    def _commit(self, manifest: Manifest, **files: File) -> None:
        manifest = replace(manifest, files=self.manifest.files | files)
        self._write(MANIFEST, json.dumps(asdict(manifest), indent=1).encode())
        self.manifest = manifest

    def _write(self, name: str, data: bytes) -> File:
        temporary, target = self.folder / _TEMPORARY, self.folder / name
        try:
            with temporary.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            _rename(temporary, target)
        finally:
            temporary.unlink(missing_ok=True)
        _sync_folder(target.parent)
        return {"file": name, "bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}

    def _remove_leftovers(self) -> None:
        named = {each["file"] for each in (*self.shards, *self.manifest.files.values())}
        for path in (*self.folder.iterdir(), *(self.folder / "shards").iterdir()):
            if _OURS.fullmatch(name := path.relative_to(self.folder).as_posix()) and name not in named:
                path.unlink()
