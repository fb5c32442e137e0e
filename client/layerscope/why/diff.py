"""How two sets of weights differ."""

import html
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from layerscope._assembler import cut_short, decode_origin
from layerscope.errors import InvalidInput
from layerscope.results import Origin
from layerscope.v1 import service_pb2
from layerscope.views.files import StrPath, expanded, write_atomic
from layerscope.views.text import number_text, printable
from layerscope.why.findings import source_text
from layerscope.why.questions import optional
from layerscope.why.rows import Rows, shape_of, status_word


@dataclass(frozen=True)
class Change:
    """How one entry differs between two state dicts."""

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
class Diff(Rows[Change]):
    """A `Change` for each state-dict key of either side."""

    before: Origin
    after: Origin
    _rows: dict[str, Change]

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON, which has no infinity: an infinite `relative` is None."""
        return {"before": asdict(self.before), "after": asdict(self.after), "changes": self._row_dicts()}

    def save(self, path: StrPath) -> Path:
        """Writes `to_dict()` to a .json file."""
        if expanded(path).suffix.lower() != ".json":
            raise InvalidInput(f"a diff is saved as JSON; end the name {printable(str(path))} with .json")
        return write_atomic(path, json.dumps(self.to_dict(), indent=1).encode())

    def __repr__(self) -> str:
        return printable(f"<Diff from {source_text(self.before)} to {source_text(self.after)}: {self.tally()}>")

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
        status=status_word(service_pb2.ChangeStatus.Name(message.status)),
        before=shape_of(message, "before"),
        after=shape_of(message, "after"),
        relative=optional(message, "relative"),
        cosine=optional(message, "cosine"),
    )


def decode_diff(stream: Iterable[bytes]) -> Diff:
    messages = [service_pb2.DiffParametersResponse.FromString(message) for message in stream]
    if len(messages) < 3 or not messages[-1].HasField("end"):
        raise cut_short()
    changes = {message.change.name: _change(message.change) for message in messages[2:-1]}
    return Diff(decode_origin(messages[0].start), decode_origin(messages[1].start), changes)
