"""A stored tensor that reads only the samples that are asked for."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerscope.errors import InvalidInput
from layerscope.views.text import printable
from layerscope.wire.dtypes import numpy_dtype


class LazyTensor:
    """The batches joined along the `N` of `layout`, indexed as a numpy array is.

    Where samples differ in length, `shape` has None, and an index that takes unequal ones gives a list of them.
    """

    def __init__(
        self, key: str, column: Mapping[str, Any], counts: Sequence[int], open_shard: Callable[[int], Any]
    ) -> None:
        self.name = key.split("/", 1)[-1]
        self.layout: str = column["layout"]
        self.dtype = numpy_dtype(column["dtype"])
        self._key, self._open, self._starts = key, open_shard, np.cumsum([0, *counts])
        self._axis, self._count = self.layout.index("N"), int(self._starts[-1])
        self.shape: tuple[Any, ...] = (*column["shape"][: self._axis], self._count, *column["shape"][self._axis :])
        self.ndim = len(self.shape)

    def __len__(self) -> int:
        return self._count if self.shape[0] is None else int(self.shape[0])

    def __repr__(self) -> str:
        shape = "×".join("*" if length is None else str(length) for length in self.shape)
        return f"<LazyTensor {printable(self.name)}: {shape} {self.dtype} {self.layout}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if None in self.shape:
            raise InvalidInput(f"the samples of {self.name} differ in length; take each with sample(i), or use pool=")
        return np.asarray(self[...], dtype)

    def sample(self, row: int) -> NDArray[Any]:
        """One sample, wherever the sample axis is."""
        return np.asarray(self[(slice(None),) * self._axis + (operator.index(row),)])

    def __getitem__(self, index: Any) -> Any:
        key, at = self._spelled_out(index)
        if isinstance(key[at], slice):
            picked = np.arange(*key[at].indices(self._count))
        elif isinstance(key[at], int):
            picked = np.array(range(self._count)[key[at]])
        else:
            picked = np.arange(self._count)[key[at]]
        if not picked.size:
            shape = [0 if axis == self._axis else length or 0 for axis, length in enumerate(self.shape)]
            key[at] = slice(None) if isinstance(key[at], slice) else picked
            return np.empty(shape, self.dtype)[tuple(key)]
        if isinstance(key[at], slice) and not any(isinstance(each, np.ndarray) for each in key):
            # Each piece is cut down as it is read, so that one channel of every sample needs little memory.
            key[at], axis = slice(None), sum(not isinstance(each, int) for each in key[:at])
            return _joined([piece[tuple(key)].copy() for piece in self._pieces(picked)], axis)
        rows = picked.ravel()
        whole = _joined(list(self._pieces(rows)), self._axis)
        if isinstance(whole, list):
            return [sample[(*key[:at], *key[at + 1 :])] for sample in whole]
        places = np.arange(len(rows)).reshape(picked.shape)
        key[at] = slice(None) if isinstance(key[at], slice) else places if places.ndim else 0
        return whole[tuple(key)]

    def _spelled_out(self, index: Any) -> tuple[list[Any], int]:
        """An item for each axis, and the place of the samples' among them."""
        key: list[Any] = []
        for each in index if isinstance(index, tuple) else (index,):
            if each is None or each is ... or isinstance(each, slice):
                key.append(each)
            elif not (array := np.asarray(each)).ndim:
                key.append(operator.index(each))
            else:
                key += list(array.nonzero()) if array.dtype == np.bool_ and array.ndim > 1 else [array]
                key[-1] = key[-1] if key[-1].size else key[-1].astype(np.intp)
        if (spare := self.ndim - sum(each is not None and each is not ... for each in key)) < 0:
            raise IndexError(f"too many indices: {self.name} has {self.ndim} axes")
        dots = next((place for place, each in enumerate(key) if each is ...), len(key))
        key[dots : dots + 1] = [slice(None)] * spare
        return key, [place for place, each in enumerate(key) if each is not None][self._axis]

    def _pieces(self, rows: NDArray[Any]) -> Iterator[NDArray[Any]]:
        shards = np.searchsorted(self._starts, rows, "right") - 1
        for group in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(shards)) + 1):
            shard = int(shards[group[0]])
            with self._open(shard) as file:
                for piece in self._read(file, rows[group] - self._starts[shard]):
                    yield np.moveaxis(piece, 0, self._axis)

    def _read(self, file: Any, rows: NDArray[Any]) -> Iterator[NDArray[Any]]:
        stored = file.get_slice(self._key)

        def part(start: int, shape: Sequence[int], length: int) -> NDArray[Any]:
            values = stored[start : start + length] if math.prod(shape) else np.empty(0, self.dtype)
            return np.reshape(values, shape)

        if None in self.shape and f"shapes:{self._key}" in file.keys():  # noqa: SIM118 (it is no mapping)
            shapes = file.get_tensor(f"shapes:{self._key}")
            starts = np.cumsum([0, *shapes.prod(1)]).tolist()
            yield from (part(starts[row], (1, *shapes[row]), starts[row + 1] - starts[row]) for row in rows)
        else:
            for run in np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1):
                yield part(int(run[0]), (len(run), *stored.get_shape()[1:]), len(run))


def _joined(pieces: list[NDArray[Any]], axis: int) -> NDArray[Any] | list[NDArray[Any]]:
    if len({piece.shape[:axis] + piece.shape[axis + 1 :] for piece in pieces}) == 1:
        return np.concatenate(pieces, axis)
    return [sample for piece in pieces for sample in np.moveaxis(piece, axis, 0)]
