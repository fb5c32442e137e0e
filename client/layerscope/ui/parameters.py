"""The weights of a model or a checkpoint, and how two sets differ."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from starlette.responses import Response

import layerscope as ls
from layerscope.ui import replies
from layerscope.ui.backend import Backend, keywords, picture_options
from layerscope.ui.fields import Fields
from layerscope.ui.replies import Json


class Parameters:
    """A source is `model:NAME` or `checkpoint:PATH`."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def checkpoints(self, _: Fields) -> Json:
        return {"checkpoints": self._listed()}

    def measure(self, fields: Fields) -> Response:
        weights, _ = self._open(fields.one("source", str))

        def items(calls: ExitStack) -> Iterator[Json]:
            results = weights.inspect_parameters(ls.stats(dead=True), timeout=self._backend.timeout)
            for result in calls.enter_context(results):
                yield {"stats": replies.statistics(result.value), "layout": result.layout}

        return replies.Lines(items)

    def diff(self, fields: Fields) -> Json:
        (before, _), (after, _) = self._open(fields.one("against", str)), self._open(fields.one("source", str))
        diff = before.diff(after, timeout=self._backend.timeout)
        return {"changes": diff.to_dict()["changes"], "tally": diff.tally()}

    def grid(self, fields: Fields) -> Json:
        key, options = fields.one("layer", str), picture_options(fields)
        lines = [
            f"weights = {self._open(fields.one('source', str))[1]}",
            f"weights.parameters(ls.grids({key!r}{keywords(options)})).save('weights.png')",
            f"stats = weights.parameters(ls.stats({key!r}, dead=True))",
        ]
        if against := fields.maybe("against", str):
            lines.append(f"diff = {self._open(against)[1]}.diff(weights)")
        grid = self._entry(fields, ls.grids(key, **options))
        return {"picture": replies.picture(key, grid), "python": self._backend.python(*lines)}

    def array(self, fields: Fields) -> Response:
        key = fields.one("layer", str)
        return replies.array_file(key, self._entry(fields, ls.tensors(key)))

    def _listed(self) -> list[str]:
        return [each.path for each in self._backend.scope.checkpoints(timeout=self._backend.timeout)]

    def _entry(self, fields: Fields, probe: ls.Probe) -> Any:
        results = self._open(fields.one("source", str))[0].parameters(probe, timeout=self._backend.timeout)
        if (key := fields.one("layer", str)) not in results:
            raise ls.NotFound.among("parameter", key, results)
        return results[key]

    def _open(self, source: str) -> tuple[ls.Weights, str]:
        """The weights, and the Python that gives them."""
        kind, _, name = source.partition(":")
        if kind == "model":
            return self._backend.model(name), f"scope.model({name!r})"
        # An embedded server would read any file of the user's, so the page gets only those that are listed.
        if name not in (listed := self._listed()):
            raise ls.NotFound.among("checkpoint", name, listed)
        return self._backend.scope.checkpoint(name), f"scope.checkpoint({name!r})"
