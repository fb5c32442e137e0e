"""How two sets of weights differ."""

import dataclasses
import html
import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from layerscope._assembler import cut_short, decode_origin
from layerscope.results import Origin
from layerscope.v1 import service_pb2
from layerscope.views.files import StrPath, write_atomic
from layerscope.views.text import number_text, printable


@dataclass(frozen=True)
class Change:
    name: str
    status: str
    """unchanged, changed, missing (from the second set), added, reshaped or non-finite."""
    before: tuple[int, ...] | None
    after: tuple[int, ...] | None
    """The two shapes."""
    relative: float | None
    """‖after − before‖ / ‖before‖. Infinite where zeros became something else."""
    cosine: float | None


@dataclass(frozen=True, eq=False)
class Diff(Mapping[str, Change]):
    """A `Change` for each state-dict key of either side."""

    before: Origin
    after: Origin
    _changes: dict[str, Change]

    def __getitem__(self, name: str) -> Change:
        return self._changes[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._changes)

    def __len__(self) -> int:
        return len(self._changes)

    def tally(self) -> str:
        counts = Counter(change.status for change in self.values())
        return ", ".join(f"{count} {status}" for status, count in counts.most_common())

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON, which has no infinity: an infinite `relative` is None."""
        return {
            "before": dataclasses.asdict(self.before),
            "after": dataclasses.asdict(self.after),
            "changes": [
                dataclasses.asdict(change) | ({"relative": None} if change.relative == math.inf else {})
                for change in self.values()
            ],
        }

    def save(self, path: StrPath) -> Path:
        """Writes `to_dict()` as JSON."""
        return write_atomic(path, json.dumps(self.to_dict(), indent=1).encode())

    def __repr__(self) -> str:
        sides = [
            printable(side.source) + (" (untrained)" if side.untrained else "") for side in (self.before, self.after)
        ]
        return f"<Diff from {sides[0]} to {sides[1]}: {self.tally()}>"

    def _repr_html_(self) -> str:
        rows = [["key", "status", "relative change", "cosine"]] + [
            [each.name, each.status, *("" if x is None else number_text(x) for x in (each.relative, each.cosine))]
            for each in self.values()
        ]
        body = "".join("<tr>" + "".join(f"<td>{html.escape(cell)}</td>" for cell in row) + "</tr>" for row in rows)
        return f"<table><caption>{html.escape(repr(self)[1:-1])}</caption>{body}</table>"


def _change(message: service_pb2.Change) -> Change:
    return Change(
        name=message.name,
        status=service_pb2.ChangeStatus.Name(message.status).removeprefix("CHANGE_STATUS_").lower().replace("_", "-"),
        before=tuple(message.before.shape) if message.HasField("before") else None,
        after=tuple(message.after.shape) if message.HasField("after") else None,
        relative=message.relative if message.HasField("relative") else None,
        cosine=message.cosine if message.HasField("cosine") else None,
    )


def decode_diff(stream: Iterable[bytes]) -> Diff:
    messages = [service_pb2.DiffParametersResponse.FromString(message) for message in stream]
    if len(messages) < 3 or not messages[-1].HasField("end"):
        raise cut_short()
    changes = {message.change.name: _change(message.change) for message in messages[2:-1]}
    return Diff(decode_origin(messages[0].start), decode_origin(messages[1].start), changes)
