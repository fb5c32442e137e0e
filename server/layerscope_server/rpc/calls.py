"""The calls in progress: how many there may be, and how long a client may keep one waiting."""

import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import grpc

from layerscope.errors import Unavailable
from layerscope.limits import Limits
from layerscope_server.delivery.inbox import Inbox
from layerscope_server.delivery.shared_memory import Rings


@dataclass(eq=False, slots=True)
class Call:
    method: str
    context: grpc.ServicerContext
    began: float = field(default_factory=time.monotonic)
    model: str = ""
    received: int = 0
    sent: int = 0
    status: str = "CANCELLED"
    error: str = ""
    stalled: bool = False
    reading_since: float | None = None
    writing_since: float | None = None
    last_written: float = 0
    last_shared: float = 0
    """When the client was last seen to read shared memory. A message may wait behind a whole ring of it."""
    inbox: Inbox[Any] | None = None

    def read(self, requests: Iterator[bytes]) -> bytes | None:
        self.reading_since = time.monotonic()
        try:
            message = next(requests, None)
        finally:
            self.reading_since = None
        self.received += len(message or b"")
        return message

    def waited(self, now: float) -> float:
        """How long the client has kept the server waiting. A server with nothing to say yet is waiting for nobody."""
        reading, writing, inbox = self.reading_since, self.writing_since, self.inbox
        if writing is not None:
            return now - max(writing, self.last_shared)
        # A client may hold back its next message until it has the answer to the last.
        answered = max(self.last_written, self.last_shared, inbox.answered_at if inbox else 0)
        return 0 if reading is None else now - max(reading, answered)


class Calls:
    def __init__(self, limits: Limits) -> None:
        self.closed: str | None = "the server is still loading its models; call again shortly"
        """Why new calls are refused, if they are."""
        self._limits = limits
        self._calls: set[Call] = set()
        self._lock = threading.Lock()
        self._left = threading.Condition(self._lock)

    def __len__(self) -> int:
        return len(self._calls)

    def enter(self, call: Call) -> None:
        with self._lock:
            if self.closed:
                raise Unavailable(self.closed)
            self._limits.check("streams", len(self._calls) + 1)
            self._calls.add(call)

    def leave(self, call: Call) -> None:
        with self._lock:
            self._calls.discard(call)
            if self.closed:
                self._left.notify_all()

    def drain(self, seconds: float) -> None:
        with self._lock:
            self.closed = self.closed or "the server is stopping; call again when it is back"
            self._left.wait_for(lambda: not self._calls, seconds)

    def drop_stalled(self, rings: Rings) -> None:
        """A stalled client answers pings, so keepalive would leave it its thread for ever."""
        with self._lock:
            now = time.monotonic()
            for call in self._calls:
                if rings.has_been_read(call.context):
                    call.last_shared = now
                if call.waited(now) > self._limits.stall_seconds:
                    call.stalled = True
                    call.context.cancel()
