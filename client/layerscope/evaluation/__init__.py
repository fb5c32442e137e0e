"""A model over a whole data set. What does the work is imported on use, to keep `import layerscope` quick."""

from collections.abc import Sequence
from typing import Any, Unpack

from layerscope._channel import Channel
from layerscope._probes import Probe, make_probe
from layerscope.evaluation.batches import Batch, Batches
from layerscope.evaluation.options import Remote, RunOptions, StreamOptions
from layerscope.options import Reduction, Selector
from layerscope.runs import Run
from layerscope.views.files import StrPath, path_text

__all__ = ["Batch", "Batches", "RunOptions", "StreamOptions", "evaluate", "remote", "stream", "top"]


def remote(path: StrPath) -> Remote:
    """Marks a folder of images on the server, under one that its operator named with `--datasets`."""
    return Remote(path_text(path))


def top(layers: Selector = None, *, k: int = 9, **options: Unpack[Reduction]) -> Probe:
    """For each channel, the `k` samples of an evaluation in which it reaches its greatest values."""
    return make_probe("top", layers, {"k": k, **options})


def stream(channel: Channel, model: str, data: Any, probes: Sequence[Probe], options: StreamOptions) -> Batches:
    from layerscope.evaluation.streaming import stream

    return Batches(stream(channel, model, data, probes, options))


def evaluate(
    channel: Channel, model: str, data: Any, probes: Sequence[Probe], out: StrPath, options: RunOptions
) -> Run:
    from layerscope.evaluation.storing import evaluate

    return evaluate(channel, model, data, probes, out, options)
