"""The paths that an operator writes."""

import os
from pathlib import Path

from layerscope_models.errors import BadInput


def expanded(path: str | Path) -> Path:
    """With a home folder for `~`. An unknown user's stays as it is written, where `Path.expanduser` would raise."""
    if "\0" in str(path):
        raise BadInput(f"the path {str(path)!r:.200} holds a NUL: remove it")
    return Path(os.path.expanduser(path))  # noqa: PTH111
