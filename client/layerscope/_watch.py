"""Watching a model while it trains."""

from collections.abc import Sequence
from typing import TypedDict

from layerscope._channel import Channel
from layerscope._probes import Probe


class WatchOptions(TypedDict, total=False):
    every: int


class Step: ...


class Steps: ...


def watch(channel: Channel, model: str, probes: Sequence[Probe], options: WatchOptions) -> Steps:
    raise NotImplementedError
