"""A Ray Data stage that adds a model's layers to a data set. It needs the `ray` extra."""

import logging
import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from ray.data import ActorPoolStrategy, Dataset
from ray.data.block import BlockAccessor

from layerscope._client import Scope
from layerscope._inputs import text
from layerscope._probes import Probe
from layerscope.errors import InvalidInput, NotFound
from layerscope.evaluation import RunOptions
from layerscope.evaluation.storing import NothingReadable
from layerscope.runs import Run

__all__ = ["map_layers"]

_log = logging.getLogger("layerscope")
_BATCHES_A_CALL = 8  # Enough for uploads, passes and results to overlap.


def _stacked(values: NDArray[Any]) -> NDArray[Any]:
    """Arrow gives a column of lists as arrays of arrays."""
    return (
        np.stack([_stacked(np.asarray(each)) for each in values]) if values.dtype == object and values.ndim else values
    )


def _model_input(values: NDArray[Any]) -> Any:
    if isinstance(values[0], str):
        return text(list(values))
    return list(values) if isinstance(values[0], bytes) else _stacked(values)


def _nested(sample: NDArray[Any]) -> Any:
    """One row of lists of lists, which any reader of Parquet knows, and whose lengths may differ from row to row."""
    if sample.dtype.name.startswith(("bfloat", "float8")):
        sample = sample.astype(np.float32)  # Arrow has neither, and this is exact.
    column = pa.array(sample.reshape(-1))
    for axis in reversed(range(sample.ndim)):
        column = pa.LargeListArray.from_arrays(
            np.arange(math.prod(sample.shape[:axis]) + 1) * sample.shape[axis], column
        )
    return column


def _columns(run: Run) -> Iterator[tuple[str, Any]]:
    for probe, name in run.names("tensors"):
        tensor = run.tensor(name, probe=probe)
        if None in tensor.shape:
            samples = [tensor.sample(row) for row in range(len(run.ids))]
        else:
            samples = list(np.moveaxis(np.asarray(tensor), tensor.layout.index("N"), 0))
        yield name, pa.concat_arrays([_nested(np.asarray(sample)) for sample in samples])


class _Actor:
    """Runs a small evaluation of each block, so that padding, bad samples and outages are treated as in any other."""

    def __init__(
        self,
        open_scope: Callable[[], Scope],
        model: str,
        probes: Sequence[Probe],
        column: str,
        prepare: Callable[[NDArray[Any]], Any],
        batch_size: int,
    ) -> None:
        self._net = open_scope().model(model)
        self._probes, self._column, self._prepare, self._batch_size = probes, column, prepare, batch_size

    def __call__(self, table: Any) -> Iterator[Any]:
        if self._column not in table.column_names:
            raise NotFound.among("column", self._column, table.column_names)
        for row in table.filter(table[self._column].is_null()).to_pylist():
            _log.warning("left out %.300r: it has no input", row)
        if not len(table := table.filter(table[self._column].is_valid())):
            return
        data = self._prepare(BlockAccessor.for_block(table).to_numpy(self._column))
        rest = table.drop_columns([self._column])
        with tempfile.TemporaryDirectory(prefix="layerscope-") as folder:
            options: RunOptions = {"ids": range(len(table)), "batch_size": self._batch_size, "progress": False}
            try:
                run = self._net.evaluate(data, *self._probes, out=folder, **options)
            except NothingReadable as error:
                # An evaluation refuses data of which nothing can be read, but a block may be a single bad file.
                if len(table) >= self._batch_size * _BATCHES_A_CALL:
                    raise
                _log.warning("left out %.3000r: %s", rest.to_pylist(), error)
                return
            for each in run.unreadable:
                _log.warning("left out %.300r: %s", rest.slice(int(each.id), 1).to_pylist(), each.reason)
            columns = {name: rest[name].take(list(run.ids)) for name in rest.column_names}
            for name, values in _columns(run):
                if name in columns:
                    raise InvalidInput(f"there would be two columns {name!r}; rename yours, or ask for the layer once")
                columns[name] = values
            yield pa.table(columns)


def map_layers(
    dataset: Dataset,
    open_scope: Callable[[], Scope],
    model: str,
    *probes: Probe,
    column: str = "bytes",
    prepare: Callable[[NDArray[Any]], Any] = _model_input,
    batch_size: int = 32,
    actors: int = 1,
    **ray_options: Any,
) -> Dataset:
    """`dataset` with a column for each tensor that `probes` select, in place of the input `column`.

    Each actor calls `open_scope` once: `partial(ls.connect, address)` uses a service, and `partial(ls.embedded, spec)`
    keeps the model in the actor. A column of bytes holds image files, one of strings prompts, and any other arrays.
    `prepare` replaces that rule, as `ls.image` does for pixels. `ray_options`, such as `num_gpus`, go to `map_batches`.
    """
    if not probes or any(probe.message.WhichOneof("view") not in ("tensors", "prediction") for probe in probes):
        raise InvalidInput("a row holds one sample's values; pass ls.tensors or ls.prediction probes, and no others")
    return dataset.map_batches(
        _Actor,
        fn_constructor_args=(open_scope, model, probes, column, prepare, batch_size),
        batch_format="pyarrow",
        batch_size=batch_size * _BATCHES_A_CALL,
        compute=ActorPoolStrategy(size=actors),
        **ray_options,
    )
