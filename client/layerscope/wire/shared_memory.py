"""Reads payloads from the memory of a server on the same machine. `SharedMemory` in the contract gives the rules."""

import mmap
import os
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from layerscope.errors import Unavailable
from layerscope.v1.part_pb2 import Shared, SharedMemory

WORD = 8
ACCEPTED, LEFT = 0, 1
"""The words in which a client stores its ticket."""


def sharing_metadata() -> tuple[str, str] | None:
    """With this a client asks for an offer, and a server makes one if its own is the same. None except on Linux."""
    from hashlib import sha256

    try:
        boot, processes = Path("/proc/sys/kernel/random/boot_id").read_text(), Path("/proc/self/ns/pid").stat().st_ino
    except OSError:
        return None
    return "layerscope-memory", sha256(f"{boot.strip()} {processes} {os.geteuid()}".encode()).hexdigest()


def file_name(offer: SharedMemory) -> str:
    return f"layerscope-{offer.id:016x}"


class Mapped:
    """One memory file, as bytes and as words. A word is read or written in one step."""

    def __init__(self, descriptor: int) -> None:
        self.file = mmap.mmap(descriptor, 0)
        self.words = memoryview(self.file).cast("Q")
        # numpy drops the interpreter's lock for a copy and takes it again, so no later store overtakes the copy.
        self.bytes = np.frombuffer(self.file, np.uint8)


def _open(offer: SharedMemory) -> Mapped | None:
    """None if the system refuses, or the call is over and the file has gone."""
    with suppress(OSError), ExitStack() as stack:
        # O_PATH opens nothing. These numbers may name any file of any process.
        place = os.open(f"/proc/{offer.process}/fd/{offer.descriptor}", os.O_PATH)
        stack.callback(os.close, place)
        path = Path(f"/proc/self/fd/{place}")
        if path.readlink() == Path(f"/memfd:{file_name(offer)} (deleted)"):
            return Mapped(stack.enter_context(path.open("r+b", buffering=0)).fileno())
    return None


class SharedReader:
    """Another thread may close it."""

    def __init__(self) -> None:
        self._memory: Mapped | None = None
        self._ticket = 0
        self._process = os.getpid()
        self._lock = threading.Lock()

    def accept(self, offer: SharedMemory) -> None:
        """If the memory is out of reach, the server never sees its ticket, and goes on sending `data`."""
        if sys.platform == "linux" and os.getpid() == self._process and (memory := _open(offer)):
            self._ticket = memory.words[ACCEPTED] = offer.ticket
            self._memory = memory

    def close(self) -> None:
        if self._memory and os.getpid() == self._process:
            with self._lock:
                memory, self._memory = self._memory, None
            if memory:
                memory.words[LEFT] = self._ticket

    def read(self, piece: Shared, into: memoryview) -> None:
        """Raises ValueError if it is malformed."""
        if os.getpid() != self._process:
            raise Unavailable("this stream was opened before a fork; call ls.connect in the new process")
        with self._lock:
            memory, start = self._memory, piece.offset
            if memory is None:
                raise Unavailable("this stream is closed; read it inside its `with` block")
            if start % WORD or not 3 * WORD <= start <= len(memory.bytes) - piece.size:
                raise ValueError("shared data lies outside its memory")
            np.frombuffer(into, np.uint8)[:] = memory.bytes[start : start + piece.size]
            if memory.words[start // WORD - 1] != piece.serial:
                raise ValueError("shared data has been read before")
            memory.words[start // WORD - 1] = 0
