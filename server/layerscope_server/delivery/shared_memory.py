"""Passes large payloads to a client on the same machine through memory, in two copies and no socket.

It never holds a stream up: what finds no room in good time goes as `data`, and the queue does the waiting.
"""

import math
import os
import threading
import time
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeVar

from layerscope.v1.part_pb2 import Part, Shared
from layerscope.wire.frames import data_frame, part_frame, pieces, result_frames
from layerscope.wire.shared_memory import sharing_metadata
from layerscope_server.delivery.ring import Ring

T = TypeVar("T")

FLUSH = b""
"""Among frames: those before it are to be sent now."""

_LEAST_BYTES = 64 << 10
_PATIENCE_SECONDS, _POLL_SECONDS = 0.004, 0.0001
_KEEP_SECONDS = 10
_RINGS = 8  # The most that are lent, and the most that are kept.


def _soon(attempt: Callable[[], T]) -> T:
    """The first true result within the time that an attentive reader needs, or else the last."""
    give_up = time.monotonic() + _PATIENCE_SECONDS
    while not (result := attempt()) and time.monotonic() < give_up:
        time.sleep(_POLL_SECONDS)
    return result


class Loan:
    """One call's use of a ring. It has none until its first large payload."""

    def __init__(self, take: Callable[[], Ring | None]) -> None:
        self._take: Callable[[], Ring | None] | None = take
        self._ring: Ring | None = None
        self._accepted = False
        self._patient = True
        """The last piece found room, so the next is worth a wait."""
        self._awaited: Shared | None = None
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
            if not (frame := self._write(piece)) and self._accepted and self._patient:
                yield FLUSH
                frame = _soon(partial(self._write, piece))
            self._patient = bool(frame)
            yield head + frame if frame else data_frame(head, piece)
            head = b""
        if offer:
            yield FLUSH  # The first result.

    def has_been_read(self) -> bool:
        """Whether the reader has taken the piece that was its next when this was last asked."""
        with self._lock:
            before, self._awaited = self._awaited, self._ring.oldest() if self._ring else None
            return before is not None and before is not self._awaited

    def end(self) -> Ring | None:
        """Nothing is written after this, though the pass may not have stopped yet."""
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
        # Remembered, since a late reader of an earlier call may yet store its own ticket.
        if not self._accepted and (ring := self._ring):
            self._accepted = ring.is_accepted()
        return self._accepted

    def _write(self, data: memoryview) -> bytes | None:
        with self._lock:
            piece = self._ring.write(data) if self._ring and self._is_accepted() else None
        return part_frame(Part(shared=piece)) if piece else None


class Rings:
    """A server's rings. They are kept between calls, since fresh pages cost ten times what the copy into them does."""

    def __init__(self) -> None:
        self._wish = sharing_metadata() if hasattr(os, "memfd_create") else None
        self._loans: dict[object, Loan] = {}
        self._spare: dict[Ring, float] = {}
        """When each came back, the oldest first."""
        self._lent = 0
        self._lock = threading.Lock()

    def are_for(self, metadata: Container[object]) -> bool:
        """Whether a call's client has asked, and is this user's on this machine."""
        return self._wish in metadata

    @contextmanager
    def lend(self, call: object) -> Iterator[Loan]:
        self._loans[call] = loan = Loan(self._take)
        try:
            yield loan
        finally:
            self._loans.pop(call, None)
            if ring := loan.end():
                self._give_back(ring)

    def has_been_read(self, call: object) -> bool:
        return (loan := self._loans.get(call)) is not None and loan.has_been_read()

    def drop_idle(self) -> None:
        self._drop(time.monotonic() - _KEEP_SECONDS)

    def close(self) -> None:
        self._drop(math.inf)

    def _take(self) -> Ring | None:
        with self._lock, suppress(OSError):
            if self._lent < _RINGS:
                # The reader of an earlier call may yet come for its pieces.
                ring = next((each for each in reversed(self._spare) if not each.oldest()), None) or Ring()
                self._spare.pop(ring, None)
                self._lent += 1
                return ring
        return None

    def _give_back(self, ring: Ring) -> None:
        with self._lock:
            self._lent -= 1
            self._spare[ring] = time.monotonic()
        self.drop_idle()

    def _drop(self, before: float) -> None:
        with self._lock:
            for ring, since in list(self._spare.items()):
                if since < before or len(self._spare) > _RINGS:
                    del self._spare[ring]
                    ring.retire()
