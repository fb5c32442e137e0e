"""What `stream` returns."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from layerscope.errors import InvalidInput
from layerscope.results import Results
from layerscope.runs import Unreadable


@dataclass(frozen=True, eq=False)
class Batch:
    """`ids`, `labels` and the results cover the samples that could be read, and `unreadable` the others."""

    ids: list[str | int]
    labels: Any
    by_probe: Sequence[Results[Any]]
    predictions: NDArray[np.int64] | None = None
    """The most probable class of each sample, for a classifier."""
    unreadable: Sequence[Unreadable] = ()

    @property
    def results(self) -> Results[Any]:
        """The results of all probes, which must have different names."""
        values = {name: value for each in self.by_probe for name, value in each.items()}
        if len(values) < sum(map(len, self.by_probe)):
            raise InvalidInput("two probes gave results of one name; use `by_probe`, which keeps them apart")
        layouts = {name: layout for each in self.by_probe for name, layout in each.layouts.items()}
        if not self.by_probe:
            return Results(values, layouts)
        first = self.by_probe[0]
        return Results(values, layouts, first.origin, first.tokens, first.mask)


class Batches:
    """Yields each `Batch` in order. Leaving its `with` block cancels whatever is left."""

    def __init__(self, batches: Generator[Batch, None, None]) -> None:
        self._batches = batches

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._batches.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        return next(self._batches)
