"""A model as a table."""

import dataclasses
import html
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from layerscope.errors import InvalidInput
from layerscope.results import Origin
from layerscope.v1 import result_pb2
from layerscope.views.files import StrPath, expanded, write_atomic
from layerscope.views.text import printable, shape_text

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Row:
    """One call of one module. Its numbers include its children's."""

    name: str
    type: str
    depth: int
    leaf: bool
    inputs: tuple[Shape, ...]
    outputs: tuple[Shape, ...]
    params: int
    tied_to: str
    """An earlier row that holds some of the same parameters, if any."""
    macs: int
    """Multiply-adds, for the whole batch."""
    seconds: float | None
    operation: bool

    @property
    def shape(self) -> Shape | None:
        """The shape of its first output, batch axis included."""
        return self.outputs[0] if self.outputs else None


@dataclass(frozen=True)
class Summary:
    """The modules that ran, with their shapes and costs. `str()` is the table."""

    tree: tuple[Row, ...]
    """Every call down to the depth that was asked for, each parent before its children."""
    total_params: int
    trainable_params: int
    total_macs: int
    inputs: tuple[Shape, ...]
    batch_size: int | None
    input_bytes: int
    pass_bytes: int
    """Twice the outputs of the leaves: their values and their gradients."""
    param_bytes: int
    origin: Origin

    @property
    def rows(self) -> list[Row]:
        """The tips of `tree`: the leaves, and the blocks at the depth that was asked for."""
        following = [*(row.depth for row in self.tree[1:]), 0]
        return [row for row, depth in zip(self.tree, following, strict=False) if depth <= row.depth]

    def to_depth(self, depth: int | None) -> "Summary":
        """The same table, down to `depth` only."""
        if depth is not None and depth < 1:
            raise InvalidInput(f"depth={depth} shows nothing; top-level blocks are at depth 1")
        return dataclasses.replace(self, tree=tuple(row for row in self.tree if depth is None or row.depth <= depth))

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON."""
        return dataclasses.asdict(self)

    def save(self, path: StrPath) -> Path:
        """Writes `to_dict()` to a .json file, and the table to any other."""
        if expanded(path).suffix.lower() == ".json":
            return write_atomic(path, json.dumps(self.to_dict(), indent=1).encode())
        return write_atomic(path, f"{self}\n".encode())

    def __repr__(self) -> str:
        return f"<Summary of {self._title()}: {len(self.rows)} rows, {self.total_params:,} parameters>"

    def __str__(self) -> str:
        from rich.cells import cell_len

        header = ["Layer", "Type", "Input", "Output", "Params", "Mult-adds", "ms", "Tied to"]
        columns = [column for column in zip(header, *map(_cells, self.tree), strict=True) if any(column[1:])]
        padded = []
        for column in columns:
            width = max(map(cell_len, column))
            gaps = [" " * (width - cell_len(cell)) for cell in column]
            right = column[0] in header[4:7]
            padded.append([gap + cell if right else cell + gap for cell, gap in zip(column, gaps, strict=True)])
        lines = ["  ".join(cells).rstrip() for cells in zip(*padded, strict=True)]
        rule = "─" * max(map(cell_len, lines), default=40)
        return "\n".join([self._title(), rule, *lines[:1], rule, *lines[1:], rule, *self._footer()])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"

    def _title(self) -> str:
        return printable(self.origin.source) + (" (untrained)" if self.origin.untrained else "")

    def _footer(self) -> list[str]:
        sizes = {
            "Input size": self.input_bytes,
            "Forward/backward pass size": self.pass_bytes,
            "Params size": self.param_bytes,
            "Estimated total size": self.input_bytes + self.pass_bytes + self.param_bytes,
        }
        return [
            f"Total params: {self.total_params:,}",
            f"Trainable params: {self.trainable_params:,}",
            f"Non-trainable params: {self.total_params - self.trainable_params:,}",
            f"Input: {_shapes(self.inputs)}" + (f" (batch size {self.batch_size})" if self.batch_size else ""),
            f"Total mult-adds: {self.total_macs:,}",
            *(f"{name} (MiB): {size / 2**20:,.2f}" for name, size in sizes.items()),
        ]


def _shapes(shapes: tuple[Shape, ...]) -> str:
    return ", ".join(map(shape_text, shapes[:2])) + (f" +{len(shapes) - 2}" if len(shapes) > 2 else "")


def _cells(row: Row) -> list[str]:
    return [
        "  " * (row.depth - 1) + printable(row.name),
        printable(row.type),
        _shapes(row.inputs),
        _shapes(row.outputs),
        f"{row.params:,}",
        f"{row.macs:,}" if row.macs else "",
        "" if row.seconds is None else f"{row.seconds * 1e3:.3f}",
        printable(row.tied_to),
    ]


def decode_summary(message: result_pb2.Summary, origin: Origin) -> Summary:
    rows = tuple(
        Row(
            name=row.name,
            type=row.type,
            depth=row.depth,
            leaf=row.leaf,
            inputs=tuple(tuple(each.shape) for each in row.inputs),
            outputs=tuple(tuple(each.shape) for each in row.outputs),
            params=row.params,
            tied_to=row.tied_to,
            macs=row.macs,
            operation=row.operation,
            seconds=row.seconds if row.HasField("seconds") else None,
        )
        for row in message.rows
    )
    return Summary(
        tree=rows,
        total_params=message.total_params,
        trainable_params=message.trainable_params,
        total_macs=message.total_macs,
        inputs=tuple(tuple(each.shape) for each in message.inputs),
        batch_size=message.batch_size or None,
        input_bytes=message.input_bytes,
        pass_bytes=message.pass_bytes,
        param_bytes=message.param_bytes,
        origin=origin,
    )
