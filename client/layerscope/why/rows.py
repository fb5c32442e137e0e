"""What a comparison of passes and a diff of weights share: a row for each tensor of either side."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any, TypeVar

from google.protobuf.message import Message

R = TypeVar("R")


class Rows(Mapping[str, R]):
    """Each row is a dataclass with a `status` and a `relative`."""

    _rows: dict[str, Any]

    def __getitem__(self, name: str) -> R:
        row: R = self._rows[name]
        return row

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def tally(self) -> str:
        """How many rows have each status."""
        counts = Counter(row.status for row in self._rows.values())
        return ", ".join(f"{count} {status}" for status, count in counts.most_common())

    def _row_dicts(self) -> list[dict[str, Any]]:
        return [{key: None if x == math.inf else x for key, x in asdict(row).items()} for row in self._rows.values()]


def shape_of(row: Message, side: str) -> tuple[int, ...] | None:
    return tuple(getattr(row, side).shape) if row.HasField(side) else None


def status_word(name: str) -> str:
    """`non-finite`, for an enum value named `STATUS_NON_FINITE`."""
    return name.partition("STATUS_")[2].lower().replace("_", "-")
