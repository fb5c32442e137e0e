"""Reads payloads from the memory of a server on the same machine. `SharedMemory` in the contract gives the rules."""

import mmap
import os
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from layerscope.errors import Unavailable
from layerscope.v1.part_pb2 import Shared, SharedMemory

WORD = 8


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
    def __init__(self) -> None:
        self._memory: Mapped | None = None
        self._process = os.getpid()

    def accept(self, offer: SharedMemory) -> None:
        """If the memory is out of reach, the server never sees its ticket, and goes on sending `data`."""
        self._memory = _open(offer) if sys.platform == "linux" else None
        if self._memory:
            self._memory.words[0] = offer.ticket

    def close(self) -> None:
        self._memory = None

    def read(self, piece: Shared, into: memoryview) -> None:
        """Raises ValueError if it is malformed."""
        memory, start = self._memory, piece.offset
        if memory is None:
            raise Unavailable("this stream is closed; read it inside its `with` block")
        if os.getpid() != self._process:
            raise Unavailable("this stream was opened before a fork; call ls.connect in the new process")
        if start % WORD or not 2 * WORD <= start <= len(memory.bytes) - piece.size:
            raise ValueError("shared data lies outside its memory")
        np.frombuffer(into, np.uint8)[:] = memory.bytes[start : start + piece.size]
        if memory.words[start // WORD - 1] != piece.serial:
            raise ValueError("shared data has been read before")
        memory.words[start // WORD - 1] = 0
