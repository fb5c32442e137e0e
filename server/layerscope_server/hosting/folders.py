"""Which of the server's files a client may read: those under the folders that the operator named."""

import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from layerscope.errors import InvalidInput, NotFound
from layerscope.v1 import service_pb2
from layerscope.views.files import StrPath, expanded
from layerscope_models.checkpoints import Checkpoint, find_checkpoints, open_checkpoint


def is_under(path: Path, root: Path) -> bool:
    """Whether `path` stays under `root`, which is already resolved, through `..` and symbolic links alike."""
    return Path(os.path.realpath(path)).is_relative_to(root)


class Folders:
    """`own_files` is for an embedded server, whose only client is the user who runs it."""

    def __init__(self, flag: str, folders: Sequence[StrPath] | StrPath, *, own_files: bool) -> None:
        named = [folders] if isinstance(folders, str | os.PathLike) else folders
        self.roots = [expanded(folder).resolve() for folder in named]
        self.own_files = own_files
        for root in self.roots:
            if not root.is_dir():
                raise NotFound(f"there is no folder {str(root)!r}; give {flag} one that exists")

    def find(self, name: str) -> tuple[Path, Path | None] | None:
        """The path that a client means, and the root that it must stay under. Outside and absent are both None."""
        if not name or "\0" in name or len(name) > 4096:
            raise InvalidInput("a path is empty or malformed; name a file or folder")
        for root in self.roots:
            if is_under(root / name, root) and os.path.exists(root / name):  # noqa: PTH110 (Path's raises on long names)
                return root / name, root
        return (expanded(name), None) if self.own_files else None


class CheckpointFolders(Folders):
    def listing(self) -> list[service_pb2.CheckpointInfo]:
        """A path under two folders is listed once: the first folder's is the one that opens."""
        sizes: dict[str, int] = {}
        for root in self.roots:
            for path, size in find_checkpoints(root):
                sizes.setdefault(path.as_posix().encode(errors="backslashreplace").decode(), size)
        return [service_pb2.CheckpointInfo(path=path, size=size) for path, size in sizes.items()]

    @contextmanager
    def open(self, name: str) -> Iterator[tuple[str, Checkpoint]]:
        """The checkpoint, after a description that says whose file it is."""
        if found := self.find(name):
            whose = "your file" if self.own_files else f"a file on the server {socket.gethostname()}"
            with open_checkpoint(*found) as checkpoint:
                yield f"{name} ({whose})", checkpoint
        elif self.roots:
            raise NotFound.among("checkpoint on the server", name, (each.path for each in self.listing()))
        else:
            raise NotFound(
                "this server offers no checkpoints; start it with --checkpoints DIR, "
                "or read a file of your own with no server named"
            )
