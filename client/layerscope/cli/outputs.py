"""Checks an output path before the work that would be lost on it."""

import os
from collections.abc import Sequence
from pathlib import Path

from layerscope.errors import InvalidInput
from layerscope.views.grid import FORMATS

PICTURES = tuple(FORMATS)
ARRAYS = (".npz", ".safetensors", ".npy")
STATISTICS = (".json", ".csv", *PICTURES)


def check_output(out: str | None, suffixes: Sequence[str], *, folder: bool = False) -> None:
    """`folder` allows one in place of a file. Nothing is made or changed."""
    if out is None:
        return
    path = Path(out).expanduser()
    is_folder = not path.suffix or out.endswith(("/", os.sep)) or path.is_dir()
    if not out or not (folder if is_folder else path.suffix.lower() in suffixes):
        remedy = f"end a file's name with {', '.join(suffixes)}" + (", or a folder's with /" if folder else "")
        raise InvalidInput(f"cannot tell how to write {out!r}; {remedy}")
    home = (path if is_folder else path.parent).absolute()
    nearest = next(each for each in (home, *home.parents) if each.exists())
    if not nearest.is_dir():
        raise InvalidInput(f"cannot write {out}: {nearest} is a file, not a folder; choose another path")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InvalidInput(f"cannot write {out}: {nearest} is read-only; choose another path")
