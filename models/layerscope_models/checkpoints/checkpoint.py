"""Opens a checkpoint of any supported kind, going by its content."""

import codecs
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Self

import torch

from layerscope_models.checkpoints.file import CheckpointFile, Contents, Reader
from layerscope_models.checkpoints.folders import checkpoint_in, locate, read_index
from layerscope_models.checkpoints.keys import plain_keys, some
from layerscope_models.checkpoints.safetensors_format import is_safetensors, read_safetensors
from layerscope_models.checkpoints.torch_format import is_torch, read_torch
from layerscope_models.errors import BadInput, Missing

_HEAD_BYTES = 512
_LOOKALIKES = {
    b"version https://git-lfs": "a Git LFS pointer, not the weights. Run `git lfs pull` to fetch them.",
    b"<": "a web page, not a checkpoint: its download probably failed. Download the raw file again.",
    b"\x1f\x8b": "compressed with gzip. Unpack it first.",
}


class Checkpoint:
    """Tensors by key. Each is fetched when asked for, is the caller's own, and outlives the `with` block."""

    def __init__(self, name: str, contents: Contents, files: ExitStack) -> None:
        self.name = name
        self.contents = contents
        self._files = files
        self._saved_keys = plain_keys(contents.readers, contents.groups)

    @property
    def description(self) -> str:
        return self.describe()

    def describe(self, remark: str = "") -> str:
        notes = ", ".join(note for note in (self.contents.note, remark) if note)
        return f"{self.name} ({notes})" if notes else self.name

    def keys(self) -> list[str]:
        return list(self._saved_keys)

    def tensor(self, key: str) -> torch.Tensor:
        if key not in self._saved_keys:
            raise Missing(f"{self.name} has no key {key!r}. Its keys are {some(self._saved_keys)}.")
        return self.contents.readers[self._saved_keys[key]]()

    def close(self) -> None:
        self._files.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def open_checkpoint(path: Path, root: Path | None = None) -> Checkpoint:
    """With `root`, a relative path starts there, and no file outside that folder is opened."""
    if root is not None:
        path = root / path
    name = _shown(path, root)
    with ExitStack() as files:
        try:
            if (real := locate(path, root, name)).is_dir():
                inside = checkpoint_in(real, name)
                path, name = path / inside, _printable(str(Path(name, inside)))
            file = _open(path, root, name, files)
            head = file.read(0, _HEAD_BYTES)
            if not is_safetensors(head) and head.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{"):
                contents = _read_shards(file, path.parent, root, files)
            else:
                contents = _read(file)
        except OSError as error:
            raise BadInput(f"{name} cannot be read: {error.strerror}. Check the path and its permissions.") from error
        if not contents.readers:
            raise BadInput(f"{name} holds no weights. Name a file that `model.state_dict()` was saved to.")
        return Checkpoint(name, contents, files.pop_all())


def _shown(path: Path, root: Path | None) -> str:
    """A name that gives away nothing about the folders above."""
    if root is not None and path != root and path.is_relative_to(root):
        return _printable(str(path.relative_to(root)))
    return _printable(path.absolute().name)


def _printable(name: str) -> str:
    return name if name.isprintable() else repr(name)


def _open(path: Path, root: Path | None, name: str, files: ExitStack) -> CheckpointFile:
    return files.enter_context(closing(CheckpointFile(locate(path, root, name), name)))


def _read(file: CheckpointFile) -> Contents:
    head = file.read(0, _HEAD_BYTES)
    if is_safetensors(head):  # First, because its length can begin with any byte.
        return read_safetensors(file)
    if is_torch(head):
        return read_torch(file)
    if not head:
        raise BadInput(f"{file.name} is empty: its download or save did not finish. Fetch or save it again.")
    for start, what in _LOOKALIKES.items():
        if head.removeprefix(codecs.BOM_UTF8).lstrip().startswith(start):
            raise BadInput(f"{file.name} is {what}")
    raise BadInput(f"{file.name} is no checkpoint. Name a file that `torch.save` or safetensors wrote.")


def _read_shards(index: CheckpointFile, folder: Path, root: Path | None, files: ExitStack) -> Contents:
    """`folder` is where the index was named: in a hub cache it is a link to a place that has no shards by name."""
    shards = read_index(index.path, index.name)
    readers: dict[str, Reader] = {}
    for shard, keys in shards.items():
        name = f"{_printable(Path(shard).name)} (a shard of {index.name})"
        try:
            found = _read(_open(folder / shard, root, name, files)).readers
        except Missing as error:
            raise Missing(f"{name} is missing. Put all {len(shards)} shards beside the index.") from error
        if absent := [key for key in keys if key not in found]:
            raise BadInput(f"{name} lacks {some(absent)}. Fetch the index and its shards from one version.")
        listed = set(keys)
        readers |= {key: reader for key, reader in found.items() if key in listed}
    return Contents(readers, f"{len(shards)} shards" if len(shards) > 1 else "")
