"""An evaluation whose batches are handed to the caller."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import Any

from layerscope._channel import Channel
from layerscope._probes import Probe
from layerscope.evaluation.batches import Batch
from layerscope.evaluation.job import Job, check_options
from layerscope.evaluation.options import StreamOptions


def stream(
    channel: Channel, model: str, data: Any, probes: Sequence[Probe], options: StreamOptions
) -> Generator[Batch, None, None]:
    check_options(options, StreamOptions)
    return _batches(Job(channel, model, data, probes, options, stored=False), len(probes))


def _batches(job: Job, probes: int) -> Generator[Batch, None, None]:
    with job.link:
        for each in job.answers(0):
            groups = [replace(each.answer.about, _values={}, layouts={}) for _ in range(probes + 1)]
            for result in each.answer.results:
                groups[result.probe]._values[result.name] = result.value
                groups[result.probe].layouts[result.name] = result.layout
            *by_probe, best = groups
            yield Batch(each.ids, each.labels, by_probe, best["classes"][:, 0] if best else None, each.unreadable)
