"""A running inspection."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from layerscope._assembler import Assembler
from layerscope._channel import Stream
from layerscope.results import Origin, Result, Results


class Inspection:
    """Yields each `Result` as it arrives. Leaving its `with` block cancels whatever is left.

    `origin`, `tokens` and `mask` are as in `Results`, and are set by the time that the first result is.
    """

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._assembler = Assembler()
        self._results = _assemble(stream, self._assembler)

    @property
    def origin(self) -> Origin | None:
        return self._assembler.origin

    @property
    def tokens(self) -> list[list[str]] | None:
        return self._assembler.tokens or None

    @property
    def mask(self) -> NDArray[np.bool_] | None:
        return self._assembler.mask

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stream.cancel()
        self._assembler.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Result:
        if (result := next(self._results, None)) is None:
            self._assembler.finish()  # Each time, so that a stream that has failed is never taken for whole.
            raise StopIteration
        return result

    def collect(self) -> Results[Any]:
        """Waits for the results that are left, which must have different names."""
        with self:
            return self._assembler.collect(self)

    def by_probe(self, count: int) -> list[Results[Any]]:
        """Waits for the results that are left, and sorts them by which of the call's `count` probes gave them."""
        with self:
            results = list(self)
        return [self._assembler.collect(each for each in results if each.probe == probe) for probe in range(count)]


def _assemble(stream: Stream, assembler: Assembler) -> Iterator[Result]:
    for message in stream:
        yield from (each for each in assembler.feed(message) if isinstance(each, Result))
