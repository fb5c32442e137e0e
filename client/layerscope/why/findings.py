"""What the answers of `find_nan` and `compare` share: how they print, show and save."""

import html
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from layerscope.results import Origin
from layerscope.views.files import StrPath, expanded, write_atomic
from layerscope.views.grid import Format, Grid, picture_format
from layerscope.views.saving import json_bytes
from layerscope.views.text import printable


def source_text(origin: Origin) -> str:
    return origin.source + " (untrained)" * origin.untrained


def table_lines(head: Sequence[str], rows: Iterable[Sequence[str]], left: int) -> list[str]:
    """The first `left` columns are flush left, and the others flush right."""
    from rich.cells import cell_len

    table = [[printable(cell) for cell in row] for row in (head, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]

    def padded(index: int, cell: str) -> str:
        return (cell.ljust if index < left else cell.rjust)(widths[index] + len(cell) - cell_len(cell))

    lines = ["  ".join(padded(*each) for each in enumerate(row)).rstrip() for row in table]
    return [lines[0], "─" * max(map(cell_len, lines)), *lines[1:]]


class Finding(ABC):
    @property
    @abstractmethod
    def verdict(self) -> str:
        """The answer in one line."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def picture(self, format: Format = "png") -> Grid: ...

    def save(self, path: StrPath) -> Path:
        """Writes `to_dict()` to a .json file, the table to a .txt file, or the picture."""
        match expanded(path).suffix.lower():
            case ".json":
                return write_atomic(path, json_bytes(self.to_dict()))
            case ".txt":
                return write_atomic(path, f"{self}\n".encode())
        return self.picture(picture_format(path, ".json", ".txt")).save(path)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {printable(self.verdict)}>"

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"
