"""Where a source puts its results, and the call takes its messages."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from layerscope.errors import Unavailable
from layerscope.v1 import part_pb2, result_pb2
from layerscope.wire.frames import MESSAGE_BYTES, part_frame, result_frames
from layerscope_server.delivery.byte_queue import LINGER_SECONDS, ByteQueue, Later
from layerscope_server.delivery.shared_memory import FLUSH, Loan
from layerscope_server.failures import public_error

_FIRST_BURST_BYTES, _BURST_BYTES = 256 << 10, 44 << 20  # Just under the default capacity.
_BUSY_BYTES_PER_SECOND = 1e9  # A slower sender is waiting for its link or its reader, and leaves the cores free.
_END = part_frame(part_pb2.Part(end=result_pb2.End()))


class Cancelled(Unavailable):
    """Nobody is reading any more."""

    def __init__(self, message: str = "the call was cancelled") -> None:
        super().__init__(message)


class Outbox:
    def __init__(self, capacity: int, loan: Loan | None = None) -> None:
        self.while_blocked: Callable[[], AbstractContextManager[None]] = nullcontext
        """Entered while the source waits for room, so that it can let go of what others need."""
        self._queue = ByteQueue(capacity)
        self._loan = loan
        self._shares_cores = False
        self._since_burst = 0
        self._error: BaseException | None = None

    def fill(self, source: Callable[["Outbox"], None]) -> None:
        """Runs `source`, and ends the stream with its last part, or with whatever the source raised."""
        try:
            self.check()
            source(self)
            self.put([_END])
        except BaseException as error:
            if public_error(error):  # Its frames hold the pass's tensors, and are part of a cycle.
                error.__context__ = error.__cause__ = error.__traceback__ = None
            self._error = error
        finally:
            self.while_blocked = nullcontext  # It refers to the pass, and so to its tensors.
            self._queue.close()

    @property
    def room(self) -> int:
        """Bytes that can be put without waiting."""
        return self._queue.room

    def check(self) -> None:
        if self._queue.cancelled:
            raise Cancelled

    def cancel(self) -> None:
        self._queue.cancel()

    def wait_for_room(self) -> None:
        """Call before making a large copy. A source that had to wait goes on when the queue is half empty."""
        if not self._queue.room:
            with self.while_blocked():
                self._queue.wait_until_half_empty()
                self.check()
        self.check()

    @contextmanager
    def sharing_cores(self) -> Iterator[None]:
        """For a source that keeps every core busy. Once its results are large, it and the sender take turns.

        Side by side both would be slower: each parallel operation waits for the thread that the sender displaced.
        """
        self._shares_cores, self._since_burst = True, 0
        try:
            yield
        finally:
            self._shares_cores = False
            if self._queue.held:
                self._queue.held = False
                self._queue.flush()

    def cut(self, head: bytes, payload: memoryview) -> Iterator[bytes]:
        """Copies a result into frames for this outbox, or into the memory that its reader shares."""
        return self._loan.frames(head, payload) if self._loan else result_frames(head, payload)

    def put(self, frames: Iterable[bytes]) -> None:
        for frame in frames:
            if frame != FLUSH:
                self.put_later(frame, len(frame))
                self._since_burst += len(frame)
            if frame == FLUSH or (self._shares_cores and self._since_burst >= _BURST_BYTES):
                self._send_now()
        if self._shares_cores and not self._queue.held and self._since_burst >= _FIRST_BURST_BYTES:
            self._send_now()

    def put_parts(self, *parts: part_pb2.Part) -> None:
        self.put(map(part_frame, parts))

    def put_later(self, entry: bytes | Later, size: int) -> None:
        """`size` is the memory that `entry` holds until it is sent."""
        self.wait_for_room()
        self._queue.add(entry, size)

    def put_wait(self, wait: Callable[[], object], size: int = 0) -> None:
        """An entry that sends nothing. The sender calls `wait` in its turn, and the stream ends if that raises."""

        def no_frames() -> tuple[()]:
            wait()
            return ()

        self.put_later(no_frames, size)

    def messages(self) -> Iterator[bytes]:
        """Each message as soon as there is one. Small frames that are waiting together share a message."""
        while entries := self._queue.take():
            frames: list[bytes] = []
            size = 0
            for entry, _ in entries:
                for frame in (entry,) if isinstance(entry, bytes) else entry():
                    if size and (frame == FLUSH or size + len(frame) > MESSAGE_BYTES):
                        yield b"".join(frames)
                        frames, size = [], 0
                    if frame != FLUSH:
                        frames.append(frame)
                        size += len(frame)
            self._queue.release(entries)
            if frames:
                yield b"".join(frames)
        self.check()
        if self._error:
            error, self._error = self._error, None
            raise error

    def _send_now(self) -> None:
        """A source that shares its cores stands aside meanwhile, and then has them to itself for a whole burst."""
        if not self._shares_cores:
            self._queue.flush()
            return
        patience = LINGER_SECONDS + self._since_burst / _BUSY_BYTES_PER_SECOND
        self._since_burst, self._queue.held = 0, True
        self._queue.wait_until_sent(patience)
