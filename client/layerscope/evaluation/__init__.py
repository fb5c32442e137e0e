"""A model over a whole data set."""

from collections.abc import Sequence
from typing import Any, TypedDict

from layerscope._channel import Channel
from layerscope._probes import Probe
from layerscope.runs import Run
from layerscope.views.files import StrPath


class StreamOptions(TypedDict, total=False):
    batch_size: int


class RunOptions(StreamOptions, total=False):
    progress: bool


class Batch: ...


class Batches: ...


def remote(path: str) -> Any:
    raise NotImplementedError


def top(layers: Any = None) -> Probe:
    raise NotImplementedError


def stream(channel: Channel, model: str, data: Any, probes: Sequence[Probe], options: StreamOptions) -> Batches:
    raise NotImplementedError


def evaluate(
    channel: Channel, model: str, data: Any, probes: Sequence[Probe], out: StrPath, options: RunOptions
) -> Run:
    raise NotImplementedError
