"""The requests of a call that takes many."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")


class Inbox(Iterator[T]):
    def __init__(self, requests: Iterator[T]) -> None:
        self.answered_at = 0.0
        self._requests = requests

    def __next__(self) -> T:
        return next(self._requests)

    @contextmanager
    def answering(self) -> Iterator[None]:
        """For a source that reads ahead: a client that waits for this answer before it sends more is not stalling."""
        self.answered_at = math.inf
        try:
            yield
        finally:
            self.answered_at = time.monotonic()
