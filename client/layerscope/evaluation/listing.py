"""The images under a folder. The client and the server list their own by the same rules."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePath

from xxhash import xxh3_64_intdigest, xxh3_128

from layerscope.errors import InvalidInput, NotFound

IMAGE_SUFFIXES = (
    *(".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpe", ".jpeg", ".jpg"),
    *(".mpo", ".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"),
)
_FILES_READ = 64


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in ("thumbs.db", "desktop.ini", "__macosx", "@eadir")


def is_listed(name: str) -> bool:
    """Whether a listing could hold this path."""
    path = PurePath(name)
    plain = "\0" not in name and not path.anchor and not any(map(is_clutter, path.parts))
    return plain and name.lower().endswith(IMAGE_SUFFIXES)


def read_sample(path: Path, check_size: Callable[[int], None] = lambda size: None) -> bytes:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise OSError(0, "it is no plain file")
        check_size(status.st_size)
        return path.read_bytes()
    except (OSError, ValueError) as error:
        raise InvalidInput(f"cannot read {path.name!r}: {getattr(error, 'strerror', error)}") from None


def file_digest(contents: bytes) -> int:
    """As the contract's `Done.file_digests` has it."""
    return xxh3_64_intdigest(contents)


def chain_digests(chained: str, digests: Iterable[int]) -> str:
    """Adds files to those that `chained` stands for, one by one, so that the size of the batches does not matter."""
    for digest in digests:
        chained = xxh3_128(f"{chained} {digest}".encode()).hexdigest()
    return chained


def list_images(folder: Path, shown: str, allows: Callable[[Path], bool] = lambda path: True) -> tuple[list[str], str]:
    """Sorted paths from `folder`, and their fingerprint. A link is followed only where `allows` says so."""
    try:
        names = sorted(_walk(folder, "", {os.path.realpath(folder)}, allows))
    except OSError as error:
        raise InvalidInput(f"cannot list all of {shown!r}: {error.strerror}; check its permissions") from None
    if not names:
        raise NotFound(f"the folder {shown!r} holds no images; name one that does")
    return names, files_fingerprint(folder, names, allows)


def files_fingerprint(folder: Path, names: list[str], allows: Callable[[Path], bool] = lambda path: True) -> str:
    """A quick one, of each file's name and size and the contents of a few. `file_digest` covers the rest in time.

    Times are left out, since a copy changes them.
    """
    digest, stride = xxh3_128(), len(names) // _FILES_READ + 1
    for index, name in enumerate(names):
        digest.update(os.fsencode(name) + b"\0")
        with suppress(OSError, ValueError):
            if allows(path := folder / name) and path.is_file():
                digest.update(b"%d\0" % path.stat().st_size)
                if index % stride == 0:
                    with path.open("rb") as file:
                        digest.update(file.read(1 << 20))
    return digest.hexdigest()


def _walk(folder: Path, prefix: str, above: set[str], allows: Callable[[Path], bool]) -> Iterator[str]:
    with os.scandir(folder) as scan:
        entries = [(entry.name, os.path.isdir(entry)) for entry in scan if not is_clutter(entry.name)]  # noqa: PTH112
    for name, is_folder in entries:
        if not is_folder:
            if name.lower().endswith(IMAGE_SUFFIXES):
                yield prefix + name
        elif allows(folder / name) and (real := os.path.realpath(folder / name)) not in above:
            yield from _walk(folder / name, f"{prefix}{name}/", above | {real}, allows)
