"""Lets passes onto a device while their memory fits, so that many clients at once cannot exhaust it."""

import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import torch

from layerscope.limits import Limits

_POLL_SECONDS = 0.05
_SMALL = 1 / 64
"""A pass that needs at most this share of the device is let past a larger one that waits."""


@cache
def host_memory() -> int:
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):  # A container's own limit, where it has one.
        return min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total


class Grant(NamedTuple):
    adjust: Callable[[int], None]
    size: int

    @contextmanager
    def reduced(self, size: int) -> Iterator[None]:
        """Lends out all but `size` bytes of it."""
        lent = max(0, self.size - max(size, 1))
        self.adjust(-lent)
        try:
            yield
        finally:
            self.adjust(lent)


class Admission:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._running: Counter[torch.device] = Counter()
        self._capacity: dict[torch.device, int] = {}
        self._lines: dict[torch.device, list[object]] = {}
        self._changed = threading.Condition()

    @contextmanager
    def admitted(self, device: torch.device, least: int, likely: int, check: Callable[[], None]) -> Iterator[Grant]:
        """Waits until `likely` bytes are free. A pass is refused if even `least`, which it surely needs, cannot be."""
        with self._changed:
            if not self._running[device]:
                self._capacity[device] = self._limits.pass_bytes or self._free(device)
            capacity, line = self._capacity[device], self._lines.setdefault(device, [])
            if least > capacity:
                raise self._limits.exceeded("pass_bytes", least, capacity)
            # The largest pass still leaves room for a few small ones.
            small = likely <= capacity * _SMALL
            size = max(1, min(likely, int(capacity * (1 - 4 * _SMALL))))
            line.append(ticket := object())
            try:
                while self._running[device] + size > capacity or not (small or line[0] is ticket):
                    self._limits.check("waiting", line.index(ticket) + 1)
                    self._changed.wait(_POLL_SECONDS)
                    check()
            finally:
                line.remove(ticket)
            self._running[device] += size
        try:
            yield Grant(partial(self._adjust, device), size)
        finally:
            self._adjust(device, -size)

    def _adjust(self, device: torch.device, change: int) -> None:
        with self._changed:
            self._running[device] += change
            self._changed.notify_all()

    def _free(self, device: torch.device) -> int:
        if device.type != "cuda":
            return host_memory() // 2
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
