"""Passes large payloads to a client on the same machine through memory, in two copies and no socket.

It never holds a stream up: what finds no room in good time goes as `data`, and the queue does the waiting.
"""

import os
import secrets
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from typing import TypeVar

import numpy as np

from layerscope.v1.part_pb2 import Part, Shared, SharedMemory
from layerscope.wire.frames import data_frame, part_frame, pieces, result_frames
from layerscope.wire.shared_memory import WORD, Mapped, file_name, sharing_metadata

T = TypeVar("T")

FLUSH = b""
"""Among frames: those before it are to be sent now."""

_RING_BYTES = 32 << 20
_LEAST_BYTES = 64 << 10
_LINE = 64  # A piece starts on a cache line, and the line before it holds its serial number.
_FIRST = 2 * _LINE
_PATIENCE_SECONDS, _POLL_SECONDS = 0.004, 0.0001
_RINGS, _SPARE_RINGS = 8, 2


class _Ring:
    """A memory file, and the pieces in it that have yet to be read. It serves one call at a time."""

    def __init__(self) -> None:
        self.offer = SharedMemory(process=os.getpid(), id=secrets.randbits(64))
        self.offer.descriptor = descriptor = os.memfd_create(file_name(self.offer))
        weakref.finalize(self, os.close, descriptor).atexit = False
        os.fchmod(descriptor, 0o600)
        os.posix_fallocate(descriptor, 0, _RING_BYTES)  # Memory that ran out later would be a SIGBUS.
        self.memory = Mapped(descriptor)
        self._unread: deque[tuple[int, int]] = deque()
        self._serials = count(1)

    def is_empty(self) -> bool:
        while self._unread and not self.memory.words[self._unread[0][0] // WORD - 1]:
            self._unread.popleft()
        return not self._unread

    def claim(self, size: int) -> Shared | None:
        """Room for a piece, which is the reader's from now on. An empty ring starts over, and so stays in cache."""
        start, limit = _FIRST, _RING_BYTES
        if not self.is_empty():
            oldest, end = self._unread[0][0], self._unread[-1][1]
            start = end + -end % _LINE + _LINE
            if end < oldest:
                limit = oldest - _LINE
            elif start + size > limit:
                start, limit = _FIRST, oldest - _LINE
        if start + size > limit:
            return None
        self._unread.append((start, start + size))
        self.memory.words[start // WORD - 1] = serial = next(self._serials)
        return Shared(offset=start, size=size, serial=serial)


def _soon(attempt: Callable[[], T]) -> T:
    """The first true result within the time that an attentive reader needs, or else the last."""
    give_up = time.monotonic() + _PATIENCE_SECONDS
    while not (result := attempt()) and time.monotonic() < give_up:
        time.sleep(_POLL_SECONDS)
    return result


class Loan:
    """One call's use of a ring. It has none until its first large payload."""

    def __init__(self, take: Callable[[], _Ring | None]) -> None:
        self._take: Callable[[], _Ring | None] | None = take
        self._ring: _Ring | None = None
        self._accepted = False
        self._patient = True
        self._lock = threading.Lock()

    def frames(self, head: bytes, payload: memoryview) -> Iterator[bytes]:
        """As `result_frames`, with `FLUSH` wherever the reader is to be waited for."""
        if len(payload) < _LEAST_BYTES:
            yield from result_frames(head, payload)
            return
        if offer := self._offer():
            yield from (offer, FLUSH)
            _soon(self._is_accepted)
        for piece in pieces(payload):
            if not (frame := self._place(piece)) and self._accepted and self._patient:
                yield FLUSH
                frame = _soon(partial(self._place, piece))
            self._patient = bool(frame)
            yield head + frame if frame else data_frame(head, piece)
            head = b""
        if offer:
            yield FLUSH  # The first result.

    def end(self) -> _Ring | None:
        """Nothing is claimed after this. A piece that is still being written keeps the ring from being lent again."""
        with self._lock:
            ring, self._ring, self._take = self._ring, None, None
            return ring

    def _offer(self) -> bytes | None:
        with self._lock:
            take, self._take = self._take, None
            if not take or not (ring := take()):
                return None
            self._ring = ring
            ring.offer.ticket += 1
            return part_frame(Part(shared_memory=ring.offer))

    def _is_accepted(self) -> bool:
        if not self._accepted and (ring := self._ring):
            self._accepted = ring.memory.words[0] == ring.offer.ticket
        return self._accepted

    def _place(self, piece: memoryview) -> bytes | None:
        with self._lock:
            if not ((ring := self._ring) and self._is_accepted() and (room := ring.claim(len(piece)))):
                return None
        ring.memory.bytes[room.offset : room.offset + room.size] = np.frombuffer(piece, np.uint8)
        return part_frame(Part(shared=room))


class Rings:
    """A server's rings. A few are kept between calls, since fresh pages cost ten times what the copy into them does."""

    def __init__(self) -> None:
        self._spare: deque[_Ring] = deque(maxlen=_SPARE_RINGS)
        self._places = threading.BoundedSemaphore(_RINGS)
        self._wish = sharing_metadata() if hasattr(os, "memfd_create") else None

    @contextmanager
    def lend(self, metadata: Container[object]) -> Iterator[Loan | None]:
        """None unless the call's client has asked, and is this user's on this machine."""
        if self._wish not in metadata:
            yield None
            return
        loan = Loan(self._take)
        try:
            yield loan
        finally:
            if ring := loan.end():
                self._spare.append(ring)
                self._places.release()

    def close(self) -> None:
        self._spare.clear()

    def _take(self) -> _Ring | None:
        if not self._places.acquire(blocking=False):
            return None
        with suppress(IndexError):
            # A ring with unread pieces is left to its reader, who may yet come for them.
            while not (ring := self._spare.pop()).is_empty():
                pass
            return ring
        try:
            return _Ring()
        except OSError:
            self._places.release()
            return None
