"""A cache that is bounded in bytes."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

V = TypeVar("V")

_OVERHEAD = 1024  # So that tiny entries are bounded too.


class Cache(Generic[V]):
    """The least recently used entries leave first. One that is larger than the whole cache is not kept."""

    def __init__(self, capacity: int) -> None:
        self.size = 0
        self._capacity = capacity
        self._entries: OrderedDict[Hashable, tuple[V, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> V | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: Hashable, value: V, size: int) -> None:
        if (size := size + _OVERHEAD) > self._capacity:
            return
        with self._lock:
            self.size += size - self._entries.pop(key, (value, 0))[1]
            self._entries[key] = value, size
            while self.size > self._capacity:
                self.size -= self._entries.popitem(last=False)[1][1]
