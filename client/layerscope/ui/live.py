"""The steps of a model that is attached to its training script."""

from collections.abc import Iterator
from contextlib import ExitStack

from starlette.responses import Response

import layerscope as ls
from layerscope.ui import replies
from layerscope.ui.backend import Backend, keywords, picture_options
from layerscope.ui.fields import Fields
from layerscope.ui.replies import Json

_STEP_SECONDS = 60


def watch(backend: Backend, fields: Fields) -> Response:
    net, name = backend.model(fields.one("model", str)), fields.one("layer", str)
    every, options = fields.one("every", int), picture_options(fields)
    python = backend.python(
        f"probes = ls.grids({name!r}{keywords(options)}), ls.stats({name!r}, dead=True)",
        f"with scope.model({net.name!r}).watch(*probes, every={every}) as steps:",
        "    for step in steps:",
        "        grids, stats = step.by_probe",
    )

    def items(calls: ExitStack) -> Iterator[Json]:
        steps = calls.enter_context(net.watch(ls.grids(name, **options), ls.stats(name, dead=True), every=every))
        yield {"python": python}
        for step in steps:
            grids, stats = step.by_probe
            if first := next((each for each in grids if each in stats), None):
                yield {
                    "index": step.index,
                    "training": step.training,
                    "scaled": step.scaled,
                    "skipped": steps.skipped,
                    "picture": replies.picture(f"{first}_step{step.index}", grids[first]),
                    "layout": stats.layouts[first],
                    "stats": replies.statistics(stats[first]),
                }

    return replies.Lines(items)


def next_array(backend: Backend, fields: Fields) -> Response:
    """The values at the next step. To send them with every picture would slow the training."""
    net, name = backend.model(fields.one("model", str)), fields.one("layer", str)
    sample = fields.maybe("sample", int)
    probe = ls.tensors(name) if sample is None else ls.tensors(name, samples=[sample])
    with net.watch(probe, timeout=backend.timeout or _STEP_SECONDS) as steps:
        for step in steps:
            for first, array in step.results.items():
                return replies.array_file(f"{first}_step{step.index}", array)
    raise ls.NotFound("training ended before the next step; start the script again")
