"""The one file that says what a run holds. Whatever it does not name is no part of the run."""

import hashlib
import json
import re
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from layerscope.errors import InvalidInput, NotFound
from layerscope.runs.classes import ClassMap

FORMAT = 1
MANIFEST, SHARD_LIST = "manifest.json", "shards.jsonl"

File = dict[str, Any]
"""`file`, `bytes` and `sha256`. A shard's has more."""


@dataclass
class Manifest:
    model: str
    weights: str
    untrained: bool
    probes: list[dict[str, Any]]
    fingerprints: dict[str, str]
    total: int | None = None
    class_map: ClassMap = None
    format: int = FORMAT
    complete: bool = False
    position: int = 0
    batches: int = 0
    samples: int = 0
    unreadable: int = 0
    first_batch: str = ""
    classes: int = 0
    columns: dict[str, dict[str, Any]] = field(default_factory=dict)
    aggregates: dict[str, str] = field(default_factory=dict)
    files: dict[str, File] = field(default_factory=dict)


def damaged(path: Path, how: str) -> InvalidInput:
    return InvalidInput(f"{str(path)!r} is {how}; restore it from a copy, or evaluate again into another folder")


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        raise NotFound(f"{str(folder)!r} holds no run; name a folder that `evaluate` wrote")
    try:
        document = json.loads(path.read_bytes())
        if document["format"] > FORMAT:
            raise InvalidInput(f"the run in {str(folder)!r} has format {document['format']}; upgrade layerscope")
        return Manifest(**{each.name: document[each.name] for each in fields(Manifest)})
    except (OSError, ValueError, KeyError, TypeError):
        raise damaged(path, "damaged, or no run's manifest") from None


def locate(folder: Path, file: File) -> Path:
    """The file's path, if it is there and long enough."""
    if not re.fullmatch(r"(shards/)?\w[\w.-]*", file["file"]):
        raise damaged(folder / MANIFEST, "naming a file outside its run")
    path = Path(folder, file["file"])
    if not path.is_file() or path.stat().st_size < file["bytes"]:
        raise damaged(path, "missing or cut short")
    return path


def read_checked(folder: Path, file: File) -> bytes:
    path = locate(folder, file)
    try:
        with path.open("rb") as stream:
            data = stream.read(file["bytes"])  # The list of shards may have grown since.
    except OSError as error:
        raise damaged(path, f"unreadable ({error.strerror})") from None
    if hashlib.sha256(data).hexdigest() != file["sha256"]:
        raise damaged(path, "damaged (its checksum differs)")
    return data


def read_shard_list(folder: Path, manifest: Manifest) -> bytes:
    return read_checked(folder, manifest.files["shards"]) if "shards" in manifest.files else b""


def read_totals(folder: Path, manifest: Manifest) -> dict[str, dict[str, Any]]:
    """The arrays of each aggregate."""
    from safetensors.numpy import load

    totals: dict[str, dict[str, Any]] = {key: {} for key in manifest.aggregates}
    for name, array in load(read_checked(folder, manifest.files["totals"])).items() if totals else ():
        part, _, key = name.partition(":")
        totals[key][part] = array
    return totals
