"""Which checkpoints a client may read."""

import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from layerscope.errors import InvalidInput, NotFound
from layerscope.v1 import service_pb2
from layerscope_models.checkpoints import Checkpoint, find_checkpoints, open_checkpoint


class CheckpointFolders:
    """`own_files` is for an embedded server, whose only client is the user who runs it."""

    def __init__(self, folders: Sequence[str | os.PathLike[str]], *, own_files: bool) -> None:
        self._roots = [Path(folder).expanduser().resolve() for folder in folders]
        self._own_files = own_files
        for root in self._roots:
            if not root.is_dir():
                raise NotFound(f"there is no folder {str(root)!r}; give --checkpoints one that exists")

    def listing(self) -> list[service_pb2.CheckpointInfo]:
        """A path under two folders is listed once: the first folder's is the one that opens."""
        sizes: dict[str, int] = {}
        for root in self._roots:
            for path, size in find_checkpoints(root):
                sizes.setdefault(path.as_posix().encode(errors="backslashreplace").decode(), size)
        return [service_pb2.CheckpointInfo(path=path, size=size) for path, size in sizes.items()]

    @contextmanager
    def open(self, name: str) -> Iterator[tuple[str, Checkpoint]]:
        """The checkpoint, after a description that says whose file it is."""
        if not name or "\0" in name or len(name) > 4096:
            raise InvalidInput("a checkpoint's path is empty or malformed; name a file")
        for root in self._roots:
            # Outside and absent look alike, so that a client learns nothing of other folders.
            path = Path(os.path.realpath(root / name))
            if path.is_relative_to(root) and os.path.exists(path):  # noqa: PTH110 (Path.exists raises on long names)
                with open_checkpoint(root / name, root) as checkpoint:
                    whose = "your file" if self._own_files else f"a file on the server {socket.gethostname()}"
                    yield f"{name} ({whose})", checkpoint
                return
        if self._own_files:
            with open_checkpoint(Path(name).expanduser()) as checkpoint:
                yield f"{name} (your file)", checkpoint
        elif self._roots:
            raise NotFound.among("checkpoint on the server", name, (each.path for each in self.listing()))
        else:
            raise NotFound(
                "this server offers no checkpoints; start it with --checkpoints DIR, "
                "or read a file of your own with no server named"
            )
