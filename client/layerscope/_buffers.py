"""Memory for arrays that arrive. What a caller has let go of is used again.

A fresh page costs the kernel several times what it costs to fill it, so in a loop this is most of the client's work.
"""

import threading
import weakref
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

_LEAST_BYTES = 64 << 10
_KEEP_SECONDS = 5.0

Buffer = NDArray[np.uint8]


def _keep_message_memory() -> None:
    """gRPC frees megabytes after each message, which glibc would hand back to the kernel and fault in again.

    By mallopt(3), it keeps up to twice the largest block that has been freed. This one is never touched.
    """
    np.empty(16 << 20, np.uint8)


class _Pool:
    """A buffer goes back to the system once it has lain here for one whole `_KEEP_SECONDS`.

    There is no lock, because a finaliser may run inside any of this. Each step on a list or a dict is atomic.
    """

    def __init__(self) -> None:
        self._young: defaultdict[int, list[Buffer]] = defaultdict(list)
        self._old: dict[int, list[Buffer]] = {}
        self._sweeper: threading.Thread | None = None

    def take(self, size: int) -> Buffer:
        if size < _LEAST_BYTES:
            return np.empty(size, np.uint8)
        if self._sweeper is None or not self._sweeper.is_alive():
            _keep_message_memory()
            self._sweeper = threading.Thread(target=self._sweep, name="layerscope-buffers", daemon=True)
            self._sweeper.start()
        buffer = self._spare(size)
        # Through a memoryview, so that every view of `lent` keeps `lent` itself alive, and not just the buffer.
        lent: Buffer = np.frombuffer(buffer.data, np.uint8)
        weakref.finalize(lent, self._give_back, buffer).atexit = False
        return lent

    def _spare(self, size: int) -> Buffer:
        for spares in (self._young, self._old):
            try:
                return spares.get(size, []).pop()
            except IndexError:
                continue
        # Sizes have changed, so what is here may never fit again. It makes way, and memory does not pile up.
        self._drop(size)
        return np.empty(size, np.uint8)

    def _drop(self, size: int) -> None:
        for spares in (*self._old.values(), *self._young.values()):
            while size > 0 and spares:
                size -= sum(map(len, spares[-1:]))
                del spares[-1:]

    def _give_back(self, buffer: Buffer) -> None:
        self._young[len(buffer)].append(buffer)

    def _sweep(self) -> None:
        pause = threading.Event()
        while not pause.wait(_KEEP_SECONDS):
            self._old, self._young = self._young, defaultdict(list)


take_buffer = _Pool().take
