"""Settings for a process that is layerscope's own. An embedded or attached server leaves its host's alone."""

import ctypes
import os
import platform

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # From glibc's malloc.h.
_KEPT_BYTES = 512 << 20


def tune_process() -> None:
    """Call it before torch is imported and before any thread starts."""
    # OpenMP's idle threads spin for milliseconds, which starves the sender. With no spinning at all, waking them slows
    # a pass by a third. These keep them awake from one operation to the next, in GNU's runtime and in LLVM's.
    short_spin = {"OMP_WAIT_POLICY": "ACTIVE", "GOMP_SPINCOUNT": "3000", "KMP_BLOCKTIME": "1"}
    if short_spin.keys().isdisjoint(os.environ):
        os.environ.update(short_spin)


def keep_freed_memory() -> None:
    """glibc maps each large tensor afresh and unmaps it after, which costs a CPU pass a quarter of its time."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((_ARENA_MAX, 1), (_MMAP_MAX, 0), (_TRIM_THRESHOLD, _KEPT_BYTES)):
            ctypes.CDLL(None).mallopt(option, value)
