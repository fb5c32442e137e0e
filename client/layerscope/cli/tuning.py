"""Settings for a process that is layerscope's own. An embedded or attached server leaves its host's alone."""

import ctypes
import os
import platform

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # From glibc's malloc.h.
_KEPT_BYTES = 512 << 20


def tune_process() -> None:
    """Call it before torch is imported and before any thread starts."""
    # OpenMP's idle threads would spin, and starve the thread that sends results.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def keep_freed_memory() -> None:
    """glibc maps each large tensor afresh and unmaps it after, which costs a CPU pass a quarter of its time."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((_ARENA_MAX, 1), (_MMAP_MAX, 0), (_TRIM_THRESHOLD, _KEPT_BYTES)):
            ctypes.CDLL(None).mallopt(option, value)
