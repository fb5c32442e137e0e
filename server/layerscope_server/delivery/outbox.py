"""The queue between a source and the call that sends its results. It is bounded in bytes."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from layerscope.errors import Unavailable
from layerscope.v1 import part_pb2, result_pb2
from layerscope.wire.frames import MESSAGE_BYTES, part_frame, result_frames
from layerscope_server.delivery.shared_memory import FLUSH, Loan
from layerscope_server.failures import public_error

Later = Callable[[], Iterable[bytes]]
"""Gives frames that are not ready yet: it may wait for a device or an encoder, and may raise."""

_Entry = tuple[bytes | Later, int]

_LINGER_SECONDS = 0.002  # A small result waits for company: a message costs as much as a dozen small layers do.
_BURST_LINGER_SECONDS = 0.1
_FIRST_BURST_BYTES, _BURST_BYTES = 256 << 10, 44 << 20  # Just under the default capacity.
_BUSY_BYTES_PER_SECOND = 1e9  # A slower sender is waiting for its link or its reader, and leaves the cores free.
_ENTRY_BYTES = 512  # Charged for each entry, so that a flood of tiny ones is bounded too.
_END = part_frame(part_pb2.Part(end=result_pb2.End()))


class Cancelled(Unavailable):
    """Nobody is reading any more."""

    def __init__(self, message: str = "the call was cancelled") -> None:
        super().__init__(message)


class Outbox:
    def __init__(self, capacity: int, loan: Loan | None = None) -> None:
        self.while_blocked: Callable[[], AbstractContextManager[None]] = nullcontext
        """Entered while the source waits for room, so that it can let go of what others need."""
        self._capacity = capacity
        self._loan = loan
        self._entries: deque[_Entry] = deque()
        self._bytes = 0
        self._flushing = False
        """The sender is to go on until the queue is empty."""
        self._burst: int | None = None
        """While the source shares its cores with the sender: how many bytes it puts before it stands aside."""
        self._since_burst = 0
        self._closed = False
        self._cancelled = False
        self._error: BaseException | None = None
        self._lock = lock = threading.Lock()
        self._readable = threading.Condition(lock)
        self._writable = threading.Condition(lock)
        self._drained = threading.Condition(lock)

    def fill(self, source: Callable[["Outbox"], None]) -> None:
        """Runs `source`, and ends the stream with its last part, or with whatever the source raised."""
        try:
            self.check()
            source(self)
            self.put([_END])
        except BaseException as error:
            if public_error(error):  # Its frames hold the pass's tensors, and are part of a cycle.
                error.__context__ = error.__cause__ = error.__traceback__ = None
            self._close(error)
        else:
            self._close()
        finally:
            self.while_blocked = nullcontext  # It refers to the pass, and so to its tensors.

    @property
    def room(self) -> int:
        """Bytes that can be put without waiting."""
        return max(0, self._capacity - self._bytes)

    def check(self) -> None:
        if self._cancelled:
            raise Cancelled

    def wait_for_room(self) -> None:
        """Call before making a large copy. A source that had to wait goes on when the queue is half empty."""
        if self._bytes >= self._capacity:
            with self.while_blocked(), self._lock:
                self._flush()
                self._writable.wait_for(lambda: self._bytes <= self._capacity // 2 or self._cancelled)
                self.check()
        self.check()

    @contextmanager
    def sharing_cores(self) -> Iterator[None]:
        """For a source that keeps every core busy. Once its results are large, it and the sender take turns.

        Side by side both would be slower: each parallel operation waits for the thread that the sender displaced.
        """
        self._burst, self._since_burst = _FIRST_BURST_BYTES, 0
        try:
            yield
        finally:
            with self._lock:
                if self._taking_turns:
                    self._flush()
                self._burst = None

    def cut(self, head: bytes, payload: memoryview) -> Iterator[bytes]:
        """Copies a result into frames for this outbox, or into the memory that its reader shares."""
        return self._loan.frames(head, payload) if self._loan else result_frames(head, payload)

    def put(self, frames: Iterable[bytes]) -> None:
        for frame in frames:
            if frame == FLUSH:
                self._hurry()
                continue
            self.put_later(frame, len(frame))
            self._since_burst += len(frame)
            if self._burst and self._since_burst >= _BURST_BYTES:
                self._stand_aside()
        if self._burst and self._since_burst >= self._burst:
            self._stand_aside()

    def put_parts(self, *parts: part_pb2.Part) -> None:
        self.put(map(part_frame, parts))

    def put_later(self, entry: bytes | Later, size: int) -> None:
        """`size` is the memory that `entry` holds until it is sent."""
        self.wait_for_room()
        with self._lock:
            self._entries.append((entry, size + _ENTRY_BYTES))
            self._bytes += size + _ENTRY_BYTES
            if self._worth_waking():
                self._readable.notify()

    def put_wait(self, wait: Callable[[], object], size: int = 0) -> None:
        """An entry that sends nothing. The sender calls `wait` in its turn, and the stream ends if that raises."""

        def no_frames() -> tuple[()]:
            wait()
            return ()

        self.put_later(no_frames, size)

    @property
    def _taking_turns(self) -> bool:
        """The first large result has left, and the sender now sleeps until a burst is whole."""
        return self._burst == _BURST_BYTES

    def _hurry(self) -> None:
        if self._burst:
            self._stand_aside()
        else:
            with self._lock:
                self._flush()

    def _stand_aside(self) -> None:
        patience = _LINGER_SECONDS + self._since_burst / _BUSY_BYTES_PER_SECOND
        with self._lock:
            self._burst, self._since_burst = _BURST_BYTES, 0
            self._flush()
            self._drained.wait_for(lambda: not self._bytes or self._cancelled, patience)

    def _flush(self) -> None:
        self._flushing = True
        self._readable.notify()

    def _close(self, error: BaseException | None = None) -> None:
        """The source has ended. `error` is raised to the reader after what is already queued."""
        with self._lock:
            self._closed, self._error = True, error
            self._readable.notify()

    def cancel(self) -> None:
        with self._lock:
            self._cancelled = True
            self._entries.clear()
            self._readable.notify()
            self._writable.notify()
            self._drained.notify()

    def messages(self) -> Iterator[bytes]:
        """Each message as soon as there is one. Small frames that are waiting together share a message."""
        while entries := self._take():
            frames: list[bytes] = []
            size = 0
            for entry, _ in entries:
                for frame in (entry,) if isinstance(entry, bytes) else entry():
                    if size and (frame == FLUSH or size + len(frame) > MESSAGE_BYTES):
                        yield b"".join(frames)
                        frames, size = [], 0
                    frames.append(frame)
                    size += len(frame)
            with self._lock:
                self._bytes -= sum(held for _, held in entries)
                if self._bytes <= self._capacity // 2:
                    self._writable.notify()
            if size:
                yield b"".join(frames)
        self.check()
        if self._error:
            error, self._error = self._error, None
            raise error

    def _take(self) -> list[_Entry]:
        """The entries of the next message. There are none once the stream is over."""
        with self._lock:
            if not self._entries:
                self._flushing = False
                self._drained.notify()
            linger = _BURST_LINGER_SECONDS if self._taking_turns else _LINGER_SECONDS
            if not self._readable.wait_for(self._worth_waking, linger):
                self._flushing = True
                self._readable.wait_for(self._worth_waking)
            entries: list[_Entry] = []
            size = 0
            while self._entries and (not entries or size + self._entries[0][1] <= MESSAGE_BYTES):
                entries.append(self._entries.popleft())
                size += entries[-1][1]
            return entries

    def _worth_waking(self) -> bool:
        ready = self._flushing or (self._bytes >= MESSAGE_BYTES and not self._taking_turns)
        return (ready and bool(self._entries)) or self._closed or self._cancelled
