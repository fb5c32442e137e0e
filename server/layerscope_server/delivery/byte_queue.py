"""The queue between the thread that makes results and the one that sends them. It is bounded in bytes."""

import threading
from collections import deque
from collections.abc import Callable, Iterable

from layerscope.wire.frames import MESSAGE_BYTES

Later = Callable[[], Iterable[bytes]]
"""Gives frames that are not ready yet: it may wait for a device or an encoder, and may raise."""

Entry = tuple[bytes | Later, int]

LINGER_SECONDS = 0.002  # A small result waits for company: a message costs as much as a dozen small layers do.
_HELD_SECONDS = 0.1
_ENTRY_BYTES = 512  # Charged for each entry, so that a flood of tiny ones is bounded too.


class ByteQueue:
    def __init__(self, capacity: int) -> None:
        self.cancelled = False
        self.held = False
        """The sender sleeps until the next flush, or for a tenth of a second, however much there is."""
        self._capacity = capacity
        self._entries: deque[Entry] = deque()
        self._bytes = 0
        self._flushing = False
        """The sender is to go on until the queue is empty."""
        self._closed = False
        self._lock = lock = threading.RLock()
        self._readable = threading.Condition(lock)
        self._writable = threading.Condition(lock)
        self._drained = threading.Condition(lock)

    @property
    def room(self) -> int:
        return max(0, self._capacity - self._bytes)

    def add(self, entry: bytes | Later, size: int) -> None:
        with self._lock:
            self._entries.append((entry, size + _ENTRY_BYTES))
            self._bytes += size + _ENTRY_BYTES
            if self._worth_waking():
                self._readable.notify()

    def flush(self) -> None:
        with self._lock:
            self._flushing = True
            self._readable.notify()

    def wait_until_half_empty(self) -> None:
        with self._lock:
            self.flush()
            self._writable.wait_for(lambda: self._bytes <= self._capacity // 2 or self.cancelled)

    def wait_until_sent(self, seconds: float) -> None:
        with self._lock:
            self.flush()
            self._drained.wait_for(lambda: not self._bytes or self.cancelled, seconds)

    def close(self) -> None:
        """Nothing more will be added."""
        with self._lock:
            self._closed = True
            self._readable.notify()

    def cancel(self) -> None:
        with self._lock:
            self.cancelled = True
            self._entries.clear()
            self._readable.notify()
            self._writable.notify()
            self._drained.notify()

    def take(self) -> list[Entry]:
        """The entries of the next message, which count until `release`. There are none once the stream is over."""
        with self._lock:
            if not self._entries:
                self._flushing = False
                self._drained.notify()
            if not self._readable.wait_for(self._worth_waking, _HELD_SECONDS if self.held else LINGER_SECONDS):
                self._flushing = True
                self._readable.wait_for(self._worth_waking)
            entries: list[Entry] = []
            size = 0
            while self._entries and (not entries or size + self._entries[0][1] <= MESSAGE_BYTES):
                entries.append(self._entries.popleft())
                size += entries[-1][1]
            return entries

    def release(self, entries: list[Entry]) -> None:
        with self._lock:
            self._bytes -= sum(size for _, size in entries)
            if self._bytes <= self._capacity // 2:
                self._writable.notify()

    def _worth_waking(self) -> bool:
        ready = self._flushing or (self._bytes >= MESSAGE_BYTES and not self.held)
        return (ready and bool(self._entries)) or self._closed or self.cancelled
