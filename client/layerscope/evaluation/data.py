"""Each kind of data that an evaluation takes, as batches."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_128

from layerscope._inputs import Pixels, Prompts, Sounds, _is_image, as_array
from layerscope.errors import InvalidInput, NotFound
from layerscope.evaluation.listing import IMAGE_SUFFIXES, file_digest, files_fingerprint, list_images, read_sample
from layerscope.evaluation.parcels import Parcel, pack, read_labels
from layerscope.views.files import StrPath, expanded

_HASH_BYTES = 16 << 20


@dataclass(frozen=True)
class Samples:
    """Data of which any sample can be had at any time."""

    ids: Sequence[str | int]
    parcel: Callable[..., Parcel]
    """From positions, and any fields of `InputBatch`."""
    fingerprint: Callable[[], str]
    labels: Any = None
    are_files: bool = False
    """Their fingerprint leaves most contents out, since to read them all would double the work of a run."""

    def parcels(self, start: int, stop: int, size: int, **fields: Any) -> Iterator[Parcel]:
        for first in range(start, stop, size):
            yield self.parcel(range(first, min(first + size, stop)), **fields)


@dataclass(frozen=True)
class Loader:
    """Data that comes in batches, and only in order."""

    batches: Iterable[Any]

    @property
    def length(self) -> int | None:
        try:
            return len(self.batches) if isinstance(self.batches, Sized) else None
        except TypeError:  # A DataLoader over a stream.
            return None

    def parcels(self) -> Iterator[Parcel]:
        """Starts the iterable at once, so that a DataLoader forks its workers before a call is under way."""
        return _chained(iter(self.batches))


def split_batch(item: Any) -> tuple[Any, Any]:
    """The inputs and the labels."""
    if not isinstance(item, tuple | list):
        return item, None
    if item and all(map(_is_image, item)):
        return list(item), None
    if len(item) not in (1, 2):
        raise InvalidInput(f"a batch has {len(item)} parts; give inputs or (inputs, labels), with arguments in a dict")
    inputs = item[0]
    images = isinstance(inputs, tuple) and all(map(_is_image, inputs))
    return list(inputs) if images else inputs, read_labels(item[1]) if len(item) == 2 else None


def _chained(items: Iterator[Any]) -> Iterator[Parcel]:
    digest = xxh3_128()
    for item in items:
        inputs, labels = split_batch(item)
        if inputs is None:
            raise InvalidInput("a batch is None; yield inputs or (inputs, labels)")
        messages = pack(inputs)
        for data in (*messages, _label_bytes(labels)):
            digest.update(data)
        yield Parcel(messages, labels, digest=digest.hexdigest())


def _label_bytes(labels: Any) -> bytes:
    return labels.tobytes() if isinstance(labels, np.ndarray) else ascii(labels).encode()


def names_fingerprint(ids: Sequence[str | int] | None, labels: Any) -> str:
    return xxh3_128(ascii(ids).encode() + _label_bytes(labels)).hexdigest()


def read_data(data: Any) -> Samples | Loader:
    if isinstance(data, tuple) and len(data) == 2 and not isinstance(data[0], tuple) and not _is_image(data[1]):
        samples = read_data(data[0])
        if isinstance(samples, Samples):
            return replace(samples, labels=read_labels(data[1]))
    if isinstance(data, str | os.PathLike):
        return _path(expanded(data))
    if isinstance(data, Prompts):
        return _items(data.prompts, Prompts, ids=data.prompts)
    if isinstance(data, Pixels):
        return _items(data.frames, Pixels)
    if isinstance(data, Sounds):
        return _items(data.waveforms, lambda waveforms: Sounds(waveforms, data.rate))
    if isinstance(data, Mapping) or hasattr(data, "__array__") or hasattr(data, "__dlpack__"):
        return _arrays(data)
    if isinstance(data, list | tuple) and data and all(isinstance(each, str | os.PathLike) for each in data):
        names = [_sample_name(each) for each in data]
        return _files(Path(), names, lambda: files_fingerprint(Path(), names))
    if isinstance(data, list | tuple) and data and all(_is_image(x) and not isinstance(x, Pixels) for x in data):
        return _items(data, list)
    if isinstance(data, Iterable) and not isinstance(data, bytes):
        return Loader(data)
    raise InvalidInput(
        f"cannot take batches from this {type(data).__name__}; pass a folder, a text file, an array or a DataLoader"
    )


def _sample_name(path: StrPath) -> str:
    try:
        return str(expanded(path))
    except InvalidInput:  # It is one unreadable sample, which does not stop the others.
        return os.fspath(path)


def _path(path: Path) -> Samples:
    if os.path.isdir(path):  # noqa: PTH112 (Path's raises on long names)
        names, digest = list_images(path, str(path))
        return replace(_files(path, names, lambda: digest), labels=_folder_labels(names))
    if not os.path.exists(path):  # noqa: PTH110
        raise NotFound(f"there is no file or folder {str(path)!r}; check the path, or mark a server's with ls.remote")
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return _files(path.parent, [path.name], lambda: files_fingerprint(path.parent, [path.name]))
    try:
        if path.suffix.lower() == ".npy":
            return _arrays(np.load(path, mmap_mode="r", allow_pickle=False))
        text = path.read_text(encoding="utf-8-sig")
        if "\0" in text:
            raise ValueError
    except (OSError, ValueError, EOFError) as error:
        cause = getattr(error, "strerror", "it is neither UTF-8 text nor a plain .npy")
        raise InvalidInput(f"cannot read {str(path)!r}: {cause}; give prompts in UTF-8, one a line") from None
    # A space at the end cannot be seen in an editor, and would be a token of its own.
    prompts = [prompt for line in text.split("\n") if (prompt := line.rstrip())]
    return _items(prompts, Prompts, ids=prompts)


def _folder_labels(names: Sequence[str]) -> list[str | None] | None:
    classes: dict[str, str] = {}  # One string for each class, not for each file.
    labels = [classes.setdefault(top := name.partition("/")[0], top) if "/" in name else None for name in names]
    return labels if classes else None


def remote_samples(files: Sequence[bytes], digest: str) -> Samples:
    names = [os.fsdecode(file) for file in files]

    def parcel(positions: Sequence[int], **fields: Any) -> Parcel:
        asked = [files[at] for at in positions]
        return Parcel(pack(None, files=asked, **fields), server_files=asked)

    return Samples(names, parcel, lambda: digest, _folder_labels(names), are_files=True)


def _files(folder: Path, names: list[str], fingerprint: Callable[[], str]) -> Samples:
    def parcel(positions: Sequence[int], **fields: Any) -> Parcel:
        contents, unreadable = [], {}
        for place, at in enumerate(positions):
            try:
                contents.append(read_sample(folder / names[at]))
            except InvalidInput as error:
                contents.append(b"")
                unreadable[place] = str(error)
        messages = pack(contents, [names[at] for at in positions], **fields)
        return Parcel(messages, unreadable=unreadable, file_digests=[file_digest(each) for each in contents])

    return Samples(names, parcel, fingerprint, are_files=True)


def _items(items: Sequence[Any], join: Callable[[list[Any]], Any], ids: Sequence[str] | None = None) -> Samples:
    def parcel(positions: Sequence[int], **fields: Any) -> Parcel:
        return Parcel(pack(join([items[at] for at in positions]), **fields))

    return _hashed(range(len(items)) if ids is None else ids, parcel, 64)


def _arrays(data: Any) -> Samples:
    given = dict(data) if isinstance(data, Mapping) else {"": data}
    # One that can be sliced is left as it is: it may lie on a disk or a GPU, and be larger than memory.
    arrays = {key: each if hasattr(each, "shape") else as_array(each) for key, each in given.items()}
    lengths = {each.shape[0] for each in arrays.values() if len(each.shape)}
    if len(lengths) != 1:
        raise InvalidInput("the arrays do not share a first axis; give each a row for each sample")

    def rows(array: Any, positions: Sequence[int]) -> Any:
        if isinstance(positions, range):
            return as_array(array[positions.start : positions.stop])
        return np.concatenate([as_array(array[at : at + 1]) for at in positions])

    def parcel(positions: Sequence[int], **fields: Any) -> Parcel:
        cut = {key: rows(each, positions) if len(each.shape) else given[key] for key, each in arrays.items()}
        return Parcel(pack(cut if isinstance(data, Mapping) else cut[""], samples_first=True, **fields))

    row_bytes = sum(rows(each, range(1)).nbytes for each in arrays.values() if len(each.shape))
    return _hashed(range(lengths.pop()), parcel, _HASH_BYTES // max(row_bytes, 1) + 1)


def _hashed(ids: Sequence[str | int], parcel: Callable[..., Parcel], step: int) -> Samples:
    def fingerprint() -> str:
        digest = xxh3_128()
        for each in samples.parcels(0, len(ids), step):
            for message in each.messages:
                digest.update(message)
        return digest.hexdigest()

    samples = Samples(ids, parcel, fingerprint)
    return samples
