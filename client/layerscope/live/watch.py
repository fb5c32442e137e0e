"""Watching a model while it trains."""

import logging
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypedDict

from layerscope._assembler import Assembler
from layerscope._channel import Channel, Stream
from layerscope._probes import Probe
from layerscope._requests import parameters
from layerscope.errors import InvalidInput
from layerscope.results import Origin, Result, Results
from layerscope.v1 import service_pb2, watch_pb2
from layerscope.views.text import printable


class WatchOptions(TypedDict, total=False):
    every: int
    """Take the steps whose index is a multiple of this. Default 1."""
    timeout: float | None
    """Seconds for the whole watch."""


@dataclass(frozen=True, eq=False)
class Step:
    """One call of the model."""

    index: int
    """From 0, since the model was attached."""
    training: bool
    skipped: int
    """Due steps since the previous one that were left out."""
    results: Results[Any]
    """Where several probes take one tensor, this has the first probe's value."""
    by_probe: Sequence[Results[Any]] = field(default=(), repr=False)
    """Each probe's own results, in the order of the probes."""
    scaled: bool = False
    """No optimiser took the gradients, so they are as `backward` left them, with any loss scale."""


class Steps:
    """Yields each `Step` until the script ends. Leaving its `with` block ends the watch, and training goes on."""

    def __init__(self, stream: Stream, probes: int) -> None:
        self.skipped = 0
        """How many steps have been left out so far, counting any after the last."""
        self._stream, self._probes = stream, probes
        self._assembler = Assembler()
        self._results: list[Result] = []
        self._steps = self._read()
        try:
            next(self._steps)  # Once the server has answered, no step is missed and a bad selector has raised.
        except BaseException:
            self.close()
            raise

    @property
    def origin(self) -> Origin:
        return self._assembler.origin or Origin()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Step:
        return next(filter(None, self._steps))

    def close(self) -> None:
        """Stops watching. The training goes on."""
        self._stream.cancel()

    def _read(self) -> Iterator[Step | None]:
        """None after each message."""
        for message in self._stream:
            steps = [self._take(each) for each in self._assembler.feed(message)]
            yield None
            yield from filter(None, steps)
        self._assembler.finish()
        yield None

    def _take(self, item: object) -> Step | None:
        if isinstance(item, Result):
            self._results.append(item)
        elif isinstance(item, watch_pb2.StepMark):
            self.skipped += item.skipped
            if item.notice:
                logging.getLogger("layerscope").warning("%s", printable(item.notice))
            if item.HasField("index"):
                return self._step(item)
        return None

    def _step(self, mark: watch_pb2.StepMark) -> Step:
        results, self._results = self._results, []
        first: dict[str, Result] = {}
        for result in results:
            if result.name not in first or result.probe < first[result.name].probe:
                first[result.name] = result
        collect = self._assembler.collect
        by_probe = [collect(each for each in results if each.probe == probe) for probe in range(self._probes)]
        return Step(mark.index, mark.training, mark.skipped, collect(first.values()), by_probe, mark.scaled)


def watch(channel: Channel, model: str, probes: Sequence[Probe], options: WatchOptions) -> Steps:
    if unknown := options.keys() - WatchOptions.__annotations__.keys():
        raise InvalidInput(f"watch takes every= and timeout=, not {min(unknown)}=; give other options to a probe")
    every = options.get("every", 1)
    if not hasattr(every, "__index__") or not 0 < every < 2**63:
        raise InvalidInput(f"every={every!r} is not valid; give a whole number of steps, 1 or more")
    checked = parameters(service_pb2.Weights(model=model), probes).request
    request = watch_pb2.WatchRequest(model=model, probes=checked.probes, every=operator.index(every))
    return Steps(channel.stream("Watch", request, options.get("timeout")), len(probes))
