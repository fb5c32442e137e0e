"""All that commands print. Text goes out as it is, never as markup, and with control characters escaped."""

import json
import math
import shutil
import sys
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from layerscope.views.text import count_text, printable


def say(text: str = "") -> None:
    print(printable(text), flush=True)


def note(text: str) -> None:
    """A remark for people, which stays out of a pipe."""
    print(printable(text), file=sys.stderr, flush=True)


def print_json(document: object) -> None:
    print(json.dumps(document, allow_nan=False), flush=True)


def json_record(record: NamedTuple) -> dict[str, Any]:
    """Its fields. JSON has no NaN or Inf, so those are None."""
    fields = record._asdict().items()
    return {key: None if isinstance(value, float) and not math.isfinite(value) else value for key, value in fields}


def note_written(files: Sequence[Path]) -> None:
    if files:
        note(f"Wrote {files[0]}" if len(files) == 1 else f"Wrote {count_text(len(files), 'file')} in {files[0].parent}")


def print_table(head: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[str] = ()) -> None:
    """Aligned columns, less the empty ones. Those named in `right` are flush right. Nothing is cut short."""
    from rich.cells import cell_len

    columns = [column for column in zip(head, *rows, strict=True) if any(column[1:])]
    padded = []
    for column in columns:
        cells = [printable(cell) for cell in column]
        width = max(map(cell_len, cells))
        gaps = [" " * (width - cell_len(cell)) for cell in cells]
        padded.append([gap + cell if column[0] in right else cell + gap for cell, gap in zip(cells, gaps, strict=True)])
    table = list(zip(*padded, strict=True))
    lines = ["  ".join(cells).rstrip() for cells in table]
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    if max(map(cell_len, lines), default=0) > room and len(columns) > 2:
        # A line for each name keeps the numbers in their columns, where the terminal's own wrapping would not.
        lines = [f"{name.rstrip()}\n  {'  '.join(rest).rstrip()}".lstrip("\n") for name, *rest in table]
    if lines:
        rule = "─" * min(room, max(cell_len(part) for line in lines for part in line.split("\n")))
        print(lines[0], rule, *lines[1:], sep="\n", flush=True)
