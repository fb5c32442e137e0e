"""Stored runs. The page picks among those under the given folders by name, and never names a path."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from starlette.responses import Response

import layerscope as ls
from layerscope.ui import replies
from layerscope.ui.backend import keywords
from layerscope.ui.fields import Fields
from layerscope.ui.replies import Json
from layerscope.views.dataset.confusion import Confusion
from layerscope.views.files import StrPath, expanded

_PAGE = 32


class Stored:
    def __init__(self, folders: Sequence[StrPath]) -> None:
        self._folders = [expanded(folder).resolve() for folder in folders]

    def listing(self, _: Fields) -> Json:
        return {"runs": list(self._runs())}

    def describe(self, fields: Fields) -> Json:
        run = self._open(fields)
        # Where several probes measured one layer, the first one's figures stand.
        probes = sorted({probe for probe, _ in run.names("stats")}, reverse=True)
        stats = {name: each for probe in probes for name, each in run.statistics(probe=probe).items()}
        ranked, types = [name for _, name in run.names("top")], run.types
        return {
            "model": run.origin.source,
            "untrained": run.origin.untrained,
            "samples": len(run),
            "complete": run.complete,
            "unreadable": len(run.unreadable),
            "accuracy": run.accuracy,
            "layers": [
                {
                    "name": name,
                    "type": types.get(name, ""),
                    "stats": replies.statistics(stats[name]) if name in stats else None,
                    "ranked": name in ranked,
                }
                for name in dict.fromkeys([*stats, *ranked])
            ],
            "python": _python(run, "stats = run.stats"),
        }

    def top(self, fields: Fields) -> Json:
        run, name = self._open(fields), fields.one("layer", str)
        probe = _ranking_probe(run, name)
        top, start, channel = run.top(name, probe=probe), fields.maybe("start", int), fields.maybe("channel", int)
        options: dict[str, Any] = {"width": _width(fields)}
        if channel is not None:
            options["channels"] = [channel]
        elif start is not None:
            options["channels"] = top.channels[start : start + _PAGE].tolist() or [start]
        hits = [] if channel is None else top[channel]
        scores = replies.numbers(np.array([hit.score for hit in hits]))
        return {
            "picture": replies.picture(f"{name}_top", top.sheet(**options)),
            "channels": len(top.channels),
            "page": _PAGE,
            "hits": [{"id": str(hit.id), "score": score} for hit, score in zip(hits, scores, strict=True)],
            "python": _python(run, f"run.top({name!r}, probe={probe}).sheet({keywords(options)[2:]}).save('top.png')"),
        }

    def top_arrays(self, fields: Fields) -> Response:
        run, name = self._open(fields), fields.one("layer", str)
        top = run.top(name, probe=_ranking_probe(run, name))
        ids = [["" if row < 0 else str(run.ids[row]) for row in rows] for rows in top.rows.tolist()]
        return replies.arrays_file(f"{name}_top", channels=top.channels, scores=top.scores, rows=top.rows, ids=ids)

    def confusion(self, fields: Fields) -> Json:
        run = self._open(fields)
        picture = replies.picture("confusion", _confusion(run).picture(width=_width(fields)))
        return {"picture": picture, "python": _python(run, "run.confusion.save('confusion.png')")}

    def confusion_arrays(self, fields: Fields) -> Response:
        matrix = _confusion(self._open(fields))
        return replies.arrays_file("confusion", counts=matrix.counts, classes=matrix.classes, labels=matrix.labels)

    def _open(self, fields: Fields) -> ls.Run:
        if (name := fields.one("run", str)) not in (runs := self._runs()):
            raise ls.NotFound.among("run", name, runs)
        return runs[name]

    def _runs(self) -> dict[str, ls.Run]:
        """Looked for anew each time, so that a run that has just begun is there."""
        runs: dict[str, ls.Run] = {}
        for folder in self._folders:
            for path in (folder, *sorted(each for each in folder.glob("*/") if not each.is_symlink())):
                with suppress(ls.Error):
                    runs[str(path) if path.name in runs else path.name] = ls.open_run(path)
        return runs


def _ranking_probe(run: ls.Run, name: str) -> int | None:
    """The first, where several ranked one layer."""
    return next((probe for probe, each in run.names("top") if each == name), None)


def _confusion(run: ls.Run) -> Confusion:
    if run.confusion is None:
        raise ls.NotFound(f"this run has no confusion matrix: {run.class_mapping}; pick a layer")
    return run.confusion


def _width(fields: Fields) -> int:
    """No server draws these pictures, so none would check it."""
    return min(max(fields.one("width", int), 200), ls.Limits.picture_width)


def _python(run: ls.Run, line: str) -> str:
    return f"import layerscope as ls\n\nrun = ls.open_run({str(run.path)!r})\n{line}"
