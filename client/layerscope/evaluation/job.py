"""What `evaluate` and `stream` share: checked arguments, and answers that know their samples."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from layerscope._channel import Channel
from layerscope._probes import Probe
from layerscope._requests import inline_steering
from layerscope.errors import InvalidInput, NotFound
from layerscope.evaluation.data import Loader, Samples, read_data, remote_samples
from layerscope.evaluation.link import Answer, Link
from layerscope.evaluation.options import Remote, StreamOptions
from layerscope.evaluation.parcels import Parcel, read_labels
from layerscope.runs import Unreadable
from layerscope.v1.evaluate_pb2 import Evaluation

_BATCH_SIZE, _RETRY_SECONDS = 32, 60


@dataclass(frozen=True)
class Answered:
    answer: Answer
    ids: list[str | int]
    positions: list[int]
    """In the data, of each sample that was read."""
    labels: Any
    unreadable: list[Unreadable]
    end: int
    """The position of the next batch."""


def check_options(options: StreamOptions, kind: Any) -> None:
    for name in options:
        if name not in kind.__optional_keys__:
            raise InvalidInput(str(NotFound.among("option", name, sorted(kind.__optional_keys__))))
    size = options.get("batch_size", _BATCH_SIZE)
    if not hasattr(size, "__index__") or size < 1:
        raise InvalidInput(f"batch_size={size!r} is not valid; give a whole number from 1")
    timeout = options.get("timeout")
    for name, seconds in (("retry", options.get("retry", 0)), ("timeout", 0 if timeout is None else timeout)):
        if not isinstance(seconds, Real) or not float(seconds) >= 0:
            raise InvalidInput(f"{name}={seconds!r} is not valid; give a number of seconds")


def _read_ids(ids: Any) -> list[str | int] | None:
    if ids is None:
        return None
    if isinstance(ids, str | set | frozenset) or not hasattr(ids, "__iter__"):
        raise InvalidInput("ids= is no list; give a name or number for each sample, in order")
    plain = (each.tolist() if hasattr(each, "tolist") else each for each in ids)
    return [operator.index(each) if isinstance(each, int) else str(each) for each in plain]


class Job:
    def __init__(
        self, channel: Channel, model: str, data: Any, probes: Sequence[Probe], options: StreamOptions, *, stored: bool
    ) -> None:
        if not all(isinstance(probe, Probe) for probe in probes):
            raise InvalidInput("expected probes after the data; pass ls.tensors(...), ls.stats(...) or ls.top(...)")
        self.plan = Evaluation(
            model=model,
            probes=[probe.message for probe in probes],
            steering=inline_steering(options),
            dataset=(data.path or ".") if isinstance(data, Remote) else "",
            mergeable=stored,
        )
        self.link = Link(channel, self.plan, options.get("retry", _RETRY_SECONDS), options.get("timeout"))
        self.batch_size = operator.index(options.get("batch_size", _BATCH_SIZE))
        self.ids: Sequence[str | int] | None = _read_ids(options.get("ids"))
        self.labels = read_labels(options.get("labels"))
        self._data = None if isinstance(data, Remote) else self._checked(read_data(data))
        self._started = self._data.parcels() if isinstance(self._data, Loader) else None

    @property
    def data(self) -> Samples | Loader:
        """A remote folder's is known once the link is open."""
        if self._data is None:
            self._data = self._checked(remote_samples(self.link.files, self.link.setup.data))
        return self._data

    def _checked(self, data: Samples | Loader) -> Samples | Loader:
        if isinstance(data, Samples):
            if not data.ids:
                raise InvalidInput("the data has no samples; give at least one")
            self.ids = data.ids if self.ids is None else self.ids
            self.labels = data.labels if self.labels is None else self.labels
            self._require_names_for(len(data.ids), exactly=True)
        return data

    def _require_names_for(self, count: int, *, exactly: bool) -> None:
        for what, given in (("ids", self.ids), ("labels", self.labels)):
            if given is not None and (len(given) != count if exactly else len(given) < count):
                samples = f"{count:,}" if exactly else "more"
                raise InvalidInput(f"there are {len(given):,} {what} and {samples} samples; give one for each")

    def parcels(self, position: int) -> Iterator[Parcel]:
        """From `position` on. A loader's go on from wherever they were left."""
        data = self.data
        if isinstance(data, Samples):
            return data.parcels(position, len(data.ids), self.batch_size)
        return self._started or iter(())

    def file_digests(self, data: Samples, count: int) -> Iterator[int]:
        """Of the first `count` files, which are read again where they lie."""
        parcels = data.parcels(0, count, self.batch_size, digests_only=True)
        for each in self.link.answers(parcels) if self.plan.dataset else parcels:
            yield from each.file_digests

    def answers(self, position: int) -> Iterator[Answered]:
        for answer in self.link.answers(self.parcels(position)):
            yield (answered := self._name(answer, position))
            position = answered.end
        if not position:
            raise InvalidInput("the data has no batches; give at least one, and a generator that is not used up")
        self._require_names_for(position, exactly=True)

    def _name(self, answer: Answer, start: int) -> Answered:
        reasons = {each.position: each.reason for each in answer.done.unreadable} | dict(answer.parcel.unreadable)
        count = answer.done.samples + len(reasons)
        end = start + count
        self._require_names_for(end, exactly=False)
        ids: Sequence[str | int] = range(start, end) if self.ids is None else self.ids[start:end]
        labels = answer.parcel.labels if self.labels is None else self.labels[start:end]
        if labels is not None and len(labels) != count:
            raise InvalidInput(
                f"a batch has {count:,} samples and {len(labels):,} labels; "
                "a pair is (inputs, labels), and several arguments go in a dict"
            )
        kept = [place for place in range(count) if place not in reasons]
        if labels is not None:
            labels = labels[kept] if isinstance(labels, np.ndarray) else [labels[place] for place in kept]
        unreadable = [Unreadable(ids[place], reason) for place, reason in sorted(reasons.items())]
        return Answered(answer, [ids[at] for at in kept], [start + at for at in kept], labels, unreadable, end)
