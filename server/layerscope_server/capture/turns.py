"""First come, first served."""

import threading
from collections import deque
from collections.abc import Callable

_POLL_SECONDS = 0.05


class Turns:
    """A lock that is handed over in order of arrival, and whose waiters can give up."""

    def __init__(self) -> None:
        self._line: deque[object] = deque()
        self._changed = threading.Condition()

    @property
    def wanted(self) -> bool:
        return len(self._line) > 1

    def take(self, ticket: object, check: Callable[[], None]) -> None:
        """Waits for the turn, or until `check` raises. Either way, `leave` must follow."""
        with self._changed:
            self._line.append(ticket)
            while self._line[0] is not ticket:
                self._changed.wait(_POLL_SECONDS)
                check()

    def leave(self, ticket: object) -> None:
        with self._changed:
            if ticket in self._line:
                self._line.remove(ticket)
                self._changed.notify_all()
