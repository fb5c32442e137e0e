"""Checks an output path before the work that would be lost on it."""

import os
from collections.abc import Sequence

from layerscope.errors import InvalidInput
from layerscope.views.files import expanded, names_folder


def check_output(out: str | None, suffixes: Sequence[str], *, folder: bool = False) -> None:
    """`folder` allows one in place of a file. Nothing is made or changed."""
    if out is None:
        return
    path, is_folder = expanded(out), names_folder(out)
    if not out or not (folder if is_folder else path.suffix.lower() in suffixes):
        remedy = f"end a file's name with {', '.join(suffixes)}" + (", or a folder's with /" if folder else "")
        raise InvalidInput(f"cannot tell how to write {out!r}; {remedy}")
    home = (path if is_folder else path.parent).absolute()
    nearest = next(each for each in (home, *home.parents) if os.path.exists(each))  # noqa: PTH110
    if not nearest.is_dir():
        raise InvalidInput(f"cannot write {out}: {nearest} is a file, not a folder; choose another path")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InvalidInput(f"cannot write {out}: {nearest} is read-only; choose another path")
