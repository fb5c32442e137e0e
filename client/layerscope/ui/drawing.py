"""Layers' pictures, drawn before they are asked for."""

import threading
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import layerscope as ls
from layerscope.ui.backend import exactly
from layerscope.ui.cache import Cache
from layerscope.ui.question import Question

_TILE_BYTES = 49


@dataclass
class _Job:
    view: Hashable
    names: set[str]
    """Those still to come."""
    wanted: bool = True


class Drawing:
    """One streamed pass at a time draws the neighbours of the layer on show."""

    def __init__(self, capacity: int = 192 << 20) -> None:
        self._cache: Cache[ls.Grid] = Cache(capacity)
        self._changed = threading.Condition()
        self._job = _Job(None, set())

    def grid(self, question: Question, name: str, options: dict[str, Any]) -> ls.Grid:
        view = _view(question, options)
        with self._changed:
            self._changed.wait_for(lambda: self._job.view != view or name not in self._job.names)
        if (grid := self._cache.get((view, name))) is None:
            with question.inspect(ls.grids(exactly(name), **options), until=name) as results:
                if (result := next(results, None)) is None:
                    raise ls.NotFound(f"{name} gave no tensor on this input; pick another layer")
            self._keep(view, name, grid := result.value)
        return grid

    def draw_ahead(self, question: Question, names: Sequence[str], options: dict[str, Any]) -> None:
        """`names` has the nearest first. A pass starts once the nearer half has a gap, so that each draws many."""
        view = _view(question, options)
        with self._changed:
            missing = [name for name in names if self._cache.get((view, name)) is None]
            coming = self._job.names if self._job.view == view else set()
            if coming.intersection(names) or set(missing).isdisjoint(names[: (len(names) + 1) // 2]):
                return
            self._job.wanted = False
            self._job = job = _Job(view, set(missing))
            self._changed.notify_all()
        threading.Thread(target=self._draw, args=(job, question, missing, options), daemon=True).start()

    def _draw(self, job: _Job, question: Question, names: list[str], options: dict[str, Any]) -> None:
        try:
            # A layer that cannot be drawn says why when it is asked for.
            with suppress(ls.Error), question.inspect(ls.grids(list(map(exactly, names)), **options)) as results:
                for result in results:
                    self._keep(job.view, result.name, result.value)
                    with self._changed:
                        job.names.discard(result.name)
                        self._changed.notify_all()
                        if not (job.wanted and job.names):
                            break
        finally:
            with self._changed:
                job.names.clear()
                self._changed.notify_all()

    def _keep(self, view: Hashable, name: str, grid: ls.Grid) -> None:
        self._cache.put((view, name), grid, len(grid.data) + _TILE_BYTES * len(grid.x))


def _view(question: Question, options: dict[str, Any]) -> Hashable:
    return question, repr(options)
