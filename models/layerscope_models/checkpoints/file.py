"""One open checkpoint file, whose bytes stay in memory only while the tensor that was made of them lives."""

import mmap
import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import torch

from layerscope_models.errors import BadInput

# Each mapping holds a file descriptor, so the thousands of small tensors in a model are read instead.
MAP_FROM_BYTES = 32 << 20

Reader = Callable[[], torch.Tensor]


@dataclass(frozen=True)
class Contents:
    """The weights that were found in a checkpoint."""

    readers: Mapping[str, Reader]
    note: str = ""
    """Where in the file they were, for people to read."""
    groups: tuple[str, ...] = ()
    """The key prefixes of the networks, where the file holds several."""
    extra_state: Mapping[str, object] = field(default_factory=dict)
    """What modules saved through `get_extra_state`, where that is no tensor."""


class CheckpointFile:
    def __init__(self, path: Path, name: str) -> None:
        self.path = path
        self.name = name
        self.stream = path.open("rb", buffering=0)
        self._opened = os.fstat(self.stream.fileno())
        self.size = self._opened.st_size
        self._position = threading.Lock()

    def close(self) -> None:
        self.stream.close()

    def read(self, offset: int, size: int) -> bytes:
        with self._position:
            self.stream.seek(offset)
            return self.stream.read(size)

    def span(self, offset: int, size: int) -> torch.Tensor:
        """These bytes, as uint8. Writing to them never reaches the file."""
        self.check_unchanged()
        if size >= MAP_FROM_BYTES:
            lead = offset % mmap.ALLOCATIONGRANULARITY
            pages = mmap.mmap(self.stream.fileno(), lead + size, offset=offset - lead, access=mmap.ACCESS_COPY)
            return torch.frombuffer(pages, dtype=torch.uint8, offset=lead)
        data = torch.empty(size, dtype=torch.uint8)
        with self._position:
            self.stream.seek(offset)
            count = self.stream.readinto(data.numpy().data)
        self.check_unchanged()
        if count != size:
            raise self.damaged("it ends inside a tensor")
        return data

    def check_unchanged(self, now: os.stat_result | None = None) -> None:
        """A training run may be saving over the file, and half of each version would be a wrong answer."""
        now, then = now or os.fstat(self.stream.fileno()), self._opened
        if (now.st_ino, now.st_size, now.st_mtime_ns) != (then.st_ino, then.st_size, then.st_mtime_ns):
            raise BadInput(f"{self.name} changed while it was being read. Try again once it has been saved.")

    def damaged(self, cause: str) -> BadInput:
        return BadInput(f"{self.name} is truncated or damaged: {cause}. Copy or download it again.")
