"""Where checkpoints lie: paths held inside a root, the indexes of sharded ones, and listings."""

import json
import os
from contextlib import suppress
from pathlib import Path

from layerscope_models.errors import BadInput, Missing, TooLarge

SUFFIXES = (".pth", ".pt", ".ckpt", ".bin", ".safetensors", ".pth.tar")
INDEX_SUFFIXES = (".safetensors.index.json", ".bin.index.json")
MAX_INDEX_BYTES = 100_000_000

_HUB_NAMES = ("model.safetensors.index.json", "model.safetensors", "pytorch_model.bin.index.json", "pytorch_model.bin")


def locate(path: Path, root: Path | None, name: str) -> Path:
    """The real place of a file or folder. Whether something outside the root exists is not given away."""
    if "\0" in str(path):
        raise BadInput(f"{name!r} is no file name. Check the path.")
    real = Path(os.path.realpath(path))
    if root is not None and not real.is_relative_to(os.path.realpath(root)):
        raise BadInput(f"{name} is outside the checkpoint folder. Name a file inside it.")
    if not (real.is_file() or real.is_dir()):
        raise Missing(f"There is no file {name}. Check the path.")
    return real


def checkpoint_in(folder: Path, name: str) -> str:
    """The name of the one checkpoint that a folder stands for."""
    files = sorted(entry.name for entry in folder.iterdir() if not entry.name.startswith("."))
    for choices in (
        [file for file in _HUB_NAMES if file in files][:1],
        [file for file in files if file.endswith(INDEX_SUFFIXES)],
        [file for file in files if file.lower().endswith(SUFFIXES)],
    ):
        if len(choices) == 1:
            return choices[0]
        if choices:
            raise BadInput(f"The folder {name} holds {len(choices)} checkpoints. Name one, such as {choices[0]!r}.")
    raise Missing(f"The folder {name} holds no checkpoint. Name a {', '.join(SUFFIXES)} or index file.")


def read_index(index: Path, name: str) -> dict[str, list[str]]:
    """The keys in each shard."""
    if index.stat().st_size > MAX_INDEX_BYTES:
        raise TooLarge(f"{name} is over {MAX_INDEX_BYTES:,} bytes, too large for an index. Name the checkpoint itself.")
    shards: dict[str, list[str]] = {}
    try:
        for key, shard in json.loads(index.read_text(encoding="utf-8-sig"))["weight_map"].items():
            shards.setdefault(os.fspath(shard), []).append(key)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise BadInput(
            f"{name} is no index of shards: it has no readable 'weight_map'. Name the weights or their .index.json."
        ) from error
    return dict(sorted(shards.items()))


def find_checkpoints(root: Path) -> list[tuple[Path, int]]:
    """Relative paths with sizes in bytes. A sharded checkpoint is its index, with the size of its shards."""
    sizes: dict[Path, int] = {}
    shards: set[Path] = set()
    for folder, _, names in os.walk(root):
        for path in (Path(folder, name) for name in names if not name.startswith("._")):
            with suppress(BadInput, OSError):
                if path.name.endswith(INDEX_SUFFIXES):
                    index = locate(path, root, path.name)
                    members = {path.parent / shard for shard in read_index(index, path.name)}
                    sizes[path] = sum(_size(member, root) or 0 for member in members)
                    shards |= members - {path}
                elif path.name.lower().endswith(SUFFIXES) and (size := _size(path, root)) is not None:
                    sizes[path] = size
    return sorted((path.relative_to(root), size) for path, size in sizes.items() if path not in shards)


def _size(path: Path, root: Path) -> int | None:
    with suppress(BadInput, OSError):
        return locate(path, root, path.name).stat().st_size
    return None
