"""File names made from users' text, and writes that either finish or change nothing."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from layerscope.errors import InvalidInput
from layerscope.views.text import printable

StrPath = str | os.PathLike[str]

_STEM_BYTES = 160  # File systems allow 255, and callers add a number and a suffix.
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d|com[¹²³]|lpt[¹²³])(\.|$)", re.IGNORECASE)


def safe_name(name: str) -> str:
    """`name` as one visible file name, without a suffix, that is valid on Linux, macOS and Windows.

    Different names may give the same result: `numbered_names` keeps them apart.
    """
    stem = re.sub(r"[^\w.@#+=-]", "_", name).encode()[:_STEM_BYTES].decode(errors="ignore")
    stem = re.sub(r"^[.-]+|\.+$", "_", stem)
    return f"_{stem}" if not stem or _DEVICE.match(stem) else stem


def numbered_names(names: Iterable[str]) -> list[str]:
    """A safe name for each, numbered so that they sort in this order and differ on any disk."""
    stems = [safe_name(name) for name in names]
    digits = max(2, len(str(len(stems) - 1)))
    return [f"{index:0{digits}}_{stem}" for index, stem in enumerate(stems)]


def path_text(path: StrPath) -> str:
    """Refuses what no file could be called. The path is not repeated, since it may be a secret in the wrong place."""
    try:
        if b"\0" not in os.fsencode(path):
            return os.fsdecode(path)
    except TypeError:
        raise InvalidInput(f"expected a path, not {type(path).__name__}; pass a string or a Path") from None
    except UnicodeError:
        pass
    raise InvalidInput("a path holds a NUL or another character that no file name can; remove it")


def expanded(path: StrPath) -> Path:
    """With a home folder for `~`. `Path.expanduser` would raise at a name like `~draft.png`."""
    return Path(os.path.expanduser(path_text(path)))  # noqa: PTH111


def names_folder(path: StrPath) -> bool:
    """It has no suffix, ends in a slash, or is a folder already. `Path.is_dir` would raise at too long a name."""
    return not expanded(path).suffix or str(path).endswith(("/", os.sep)) or os.path.isdir(expanded(path))  # noqa: PTH112


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """A temporary path to write to, which takes the place of `path` if the block ends well. Makes missing folders."""
    try:
        target = Path(os.path.realpath(expanded(path)))  # Write through a link, as `open` does.
        if target.exists() and not target.is_file():
            raise OSError(0, "it is a folder or a device")
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary = target.with_name(f".{os.urandom(8).hex()}.tmp")
        try:
            temporary.touch(exist_ok=False)
            mode = (target if target.exists() else temporary).stat().st_mode
            yield temporary
            with suppress(PermissionError):  # Some file systems have no modes.
                temporary.chmod(mode)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        cause = "a file stands where a folder is needed" if isinstance(error, FileExistsError) else error.strerror
        raise InvalidInput(f"cannot write {printable(str(path))}: {cause or error}; choose another path") from None


def write_atomic(path: StrPath, data: bytes) -> Path:
    """Writes `data` to `path`. A failure leaves an earlier file as it was."""
    with replacing(path) as temporary:
        temporary.write_bytes(data)
    return expanded(path)
