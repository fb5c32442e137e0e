"""A file in memory that a client maps, and the pieces in it that have yet to be read."""

import mmap
import os
import secrets
import weakref
from collections import deque
from contextlib import suppress
from itertools import count

import numpy as np

from layerscope.v1.part_pb2 import Shared, SharedMemory
from layerscope.wire.shared_memory import ACCEPTED, LEFT, WORD, Mapped, file_name

_BYTES = 32 << 20
_LINE = 64  # A piece starts on a cache line, and the line before it holds its serial number.
_FIRST = 2 * _LINE


class Ring:
    """It serves one call at a time, and is not for several threads at once."""

    def __init__(self) -> None:
        self.offer = SharedMemory(process=os.getpid(), id=secrets.randbits(64))
        self.offer.descriptor = descriptor = os.memfd_create(file_name(self.offer))
        weakref.finalize(self, os.close, descriptor).atexit = False
        os.fchmod(descriptor, 0o600)
        os.ftruncate(descriptor, _BYTES)
        self._reserved = 0
        self._reserve(_FIRST)
        self._memory = Mapped(descriptor)
        self._unread: deque[Shared] = deque()
        self._serials = count(1)

    def is_accepted(self) -> bool:
        return self._memory.words[ACCEPTED] == self.offer.ticket

    def oldest(self) -> Shared | None:
        """The first piece that the reader may yet come for."""
        if self._memory.words[LEFT] == self.offer.ticket:
            self._unread.clear()
        while self._unread and not self._memory.words[self._unread[0].offset // WORD - 1]:
            self._unread.popleft()
        return self._unread[0] if self._unread else None

    def write(self, data: memoryview) -> Shared | None:
        """None if there is no room. An empty ring starts over, and so stays in the cache."""
        start, limit, size = _FIRST, _BYTES, len(data)
        if oldest := self.oldest():
            end = self._unread[-1].offset + self._unread[-1].size
            start = end + -end % _LINE + _LINE
            if end < oldest.offset:
                limit = oldest.offset - _LINE
            elif start + size > limit:
                start, limit = _FIRST, oldest.offset - _LINE
        if start + size > limit:
            return None
        try:
            self._reserve(start + size)
        except OSError:
            return None
        self._unread.append(piece := Shared(offset=start, size=size, serial=next(self._serials)))
        self._memory.words[start // WORD - 1] = piece.serial
        self._memory.bytes[start : start + size] = np.frombuffer(data, np.uint8)
        return piece

    def retire(self) -> None:
        """Frees all but the unread pieces. A reader may keep the file for as long as it likes."""
        self.oldest()
        kept = sorted((piece.offset - WORD, piece.offset + piece.size) for piece in self._unread)
        free = mmap.PAGESIZE
        for start, end in [*kept, (_BYTES, _BYTES)]:
            if (size := start - start % mmap.PAGESIZE - free) > 0:
                with suppress(OSError):  # Some sandboxes lack it.
                    self._memory.file.madvise(mmap.MADV_REMOVE, free, size)
            free = end + -end % mmap.PAGESIZE

    def _reserve(self, end: int) -> None:
        """Pages are taken as they are first needed, and here, since a write that found none would be a SIGBUS."""
        if end > self._reserved:
            os.posix_fallocate(self.offer.descriptor, self._reserved, end - self._reserved)
            self._reserved = end
