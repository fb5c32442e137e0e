"""An evaluation whose batches are handed to the caller."""

from collections.abc import Generator, Sequence
from typing import Any

from layerscope._channel import Channel
from layerscope._probes import Probe
from layerscope.evaluation.batches import Batch
from layerscope.evaluation.job import Job, check_options
from layerscope.evaluation.link import Answer
from layerscope.evaluation.options import StreamOptions
from layerscope.results import Results


def stream(
    channel: Channel, model: str, data: Any, probes: Sequence[Probe], options: StreamOptions
) -> Generator[Batch, None, None]:
    check_options(options, StreamOptions)
    return _batches(Job(channel, model, data, probes, options, stored=False), len(probes))


def _batches(job: Job, probes: int) -> Generator[Batch, None, None]:
    with job.link:
        for each in job.answers(0):
            *by_probe, best = (_results(each.answer, probe) for probe in range(probes + 1))
            yield Batch(each.ids, each.labels, by_probe, best["classes"][:, 0] if best else None, each.unreadable)


def _results(answer: Answer, probe: int) -> Results[Any]:
    own, about = [result for result in answer.results if result.probe == probe], answer.about
    values, layouts = {each.name: each.value for each in own}, {each.name: each.layout for each in own}
    return Results(values, layouts, about.origin, about.tokens, about.mask)
