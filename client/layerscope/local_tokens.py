"""The private file in which a server leaves a token for its user's clients on the same machine.

The server locks the file while it holds the port, and a crash ends both at once. A file with no lock is ignored, so
whatever has the port next, be it another user's process or a tunnel, is sent nothing.
"""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from layerscope.addresses import Address


def state_folder() -> Path:
    from platformdirs import user_state_path

    return user_state_path("layerscope")


def token_path(address: Address) -> Path:
    from hashlib import sha256

    # Machines and containers may share a home folder, and each has a 127.0.0.1 of its own.
    place = socket.gethostname()
    with suppress(OSError):
        place += f"-{Path('/proc/self/ns/net').stat().st_ino}"
    name = sha256(os.fsencode(address.host)).hexdigest()[:32] if address.port is None else address.host
    return state_folder() / f"{place}_{name.replace(':', '-')}_{address.port or 'socket'}.token"


@contextmanager
def held_file(path: Path, text: str) -> Iterator[None]:
    """A private file that is locked from the moment that it appears, and removed when the block ends."""
    import fcntl
    import tempfile

    descriptor, temporary = tempfile.mkstemp(dir=path.parent)
    with os.fdopen(descriptor, "w", encoding="ascii") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
            print(text, file=file, flush=True)
            Path(temporary).replace(path)
            yield
        finally:
            Path(temporary).unlink(missing_ok=True)
            path.unlink(missing_ok=True)


def read_token(path: Path) -> tuple[str, str]:
    """The token and any fingerprint that a running server has left, or two empty strings."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return "", ""
    try:
        import fcntl  # Windows has none, and no server to leave a file.

        status = os.fstat(descriptor)
        if status.st_uid == os.getuid() and not status.st_mode & 0o077:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                token, _, fingerprint = os.read(descriptor, 8192).decode().partition("\n")
                return token, fingerprint.strip()
        return "", ""
    finally:
        os.close(descriptor)
