"""A shard: a stretch of samples as one safetensors file."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save

from layerscope.errors import InvalidInput
from layerscope.runs.run import Unreadable

_BYTES_A_NAME = 64


@dataclass(frozen=True)
class Column:
    """One tensor of one batch."""

    values: NDArray[Any]
    layout: str
    masks: Mapping[str, NDArray[np.bool_]] = field(default_factory=dict)
    """Samples × tokens, False at padding: `mask` for the axis `T`, and `key_mask` for `X`."""

    def pieces(self) -> list[NDArray[Any]]:
        """With the samples first and no padding: the whole batch, or where that cannot be, each sample."""
        values = np.moveaxis(self.values, self.layout.index("N"), 0)
        padded = {key: mask for key, mask in self.masks.items() if not mask.all()}
        pieces = np.split(values, len(values)) if padded else [values]
        for key, mask in padded.items():
            axis = self.layout.replace("N", "").index("T" if key == "mask" else "X") + 1
            pieces = [piece.compress(real, axis) for piece, real in zip(pieces, mask, strict=True)]
        return pieces


@dataclass(frozen=True)
class Rows:
    """The samples of one batch."""

    ids: list[str | int]
    labels: list[str | None] | None
    """Labels that are names. Numbers are a column."""
    unreadable: list[Unreadable]
    columns: dict[str, Column]

    @property
    def nbytes(self) -> int:
        names = _BYTES_A_NAME * (len(self.ids) + len(self.unreadable))
        return names + sum(column.values.nbytes for column in self.columns.values())


def describe_columns(known: dict[str, dict[str, Any]], rows: Rows) -> dict[str, dict[str, Any]]:
    """The layout, dtype and shape of a sample of each column, once `rows` are added. A length that varies is None."""
    if known and (odd := set(known) ^ set(rows.columns)):
        name = min(odd).split("/", 1)[-1]
        raise InvalidInput(f"some batches give {name} and others do not, so it cannot be stored; leave it out")
    described = {}
    for key, column in rows.columns.items():
        shapes = [piece.shape[1:] for piece in column.pieces()]
        now: dict[str, Any] = {"layout": column.layout, "dtype": column.values.dtype.name, "shape": list(shapes[0])}
        before, name = known.get(key, now), key.split("/", 1)[-1]
        if now["dtype"] == "complex128" or now["dtype"].startswith("float8"):
            raise InvalidInput(f"a run cannot store {name}, which is {now['dtype']}; use dtype=, or leave it out")
        forms = [(each["dtype"], len(each["shape"]), each["layout"].index("N")) for each in (before, now)]
        if forms[0] != forms[1]:
            raise InvalidInput(
                f"{name} is {before['layout']} {before['dtype']} in one batch and {now['layout']} {now['dtype']} "
                "in another; make the batches alike, or leave it out"
            )
        lengths = zip(before["shape"], *shapes, strict=True)
        described[key] = before | {"shape": [each[0] if len(set(each)) == 1 else None for each in lengths]}
    return described


def encode_shard(batches: Sequence[Rows]) -> bytes:
    names = {
        "ids": [each for rows in batches for each in rows.ids],
        "labels": [each for rows in batches for each in rows.labels or [None] * len(rows.ids)],
        "unreadable": [each._asdict() for rows in batches for each in rows.unreadable],
    }
    if all(rows.labels is None for rows in batches):
        del names["labels"]
    arrays: dict[str, NDArray[Any]] = {"samples.json": np.frombuffer(json.dumps(names).encode(), np.uint8)}
    filled = [rows for rows in batches if rows.ids]
    for key in filled[0].columns if filled else ():
        pieces = [piece for rows in filled for piece in rows.columns[key].pieces()]
        if len({piece.shape[1:] for piece in pieces}) == 1:
            # safetensors writes an array's memory as it lies, whatever its strides.
            arrays[key] = np.ascontiguousarray(np.concatenate(pieces))
        else:
            arrays[key] = np.concatenate([piece.ravel() for piece in pieces])
            arrays[f"shapes:{key}"] = np.array([piece.shape[1:] for piece in pieces for _ in piece], np.int64)
    return save(arrays)
