"""Stored runs. The page picks among those under the given folders by name, and never names a path."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import layerscope as ls
from layerscope.ui import replies
from layerscope.ui.backend import keywords
from layerscope.ui.fields import Fields
from layerscope.ui.replies import Json
from layerscope.views.files import StrPath

_PAGE = 32


class Stored:
    def __init__(self, folders: Sequence[StrPath]) -> None:
        self._folders = [Path(folder).expanduser().resolve() for folder in folders]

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
        probe = next((probe for probe, each in run.names("top") if each == name), None)
        top, start, channel = run.top(name, probe=probe), fields.maybe("start", int), fields.maybe("channel", int)
        options: dict[str, Any] = {"width": min(max(fields.one("width", int), 200), 6000)}
        if channel is not None:
            options["channels"] = [channel]
        elif start is not None:
            options["channels"] = top.channels[start : start + _PAGE].tolist() or [start]
        hits = [] if channel is None else top[channel]
        return {
            "picture": replies.picture(top.sheet(**options)),
            "channels": len(top.channels),
            "page": _PAGE,
            "hits": [{"id": str(hit.id), "score": str(hit.score).replace("inf", "Infinity")} for hit in hits],
            "python": _python(run, f"run.top({name!r}, probe={probe}).sheet({keywords(options)[2:]}).save('top.png')"),
        }

    def confusion(self, fields: Fields) -> Json:
        run = self._open(fields)
        if run.confusion is None:
            raise ls.NotFound(f"this run has no confusion matrix: {run.class_mapping}; pick a layer")
        picture = replies.picture(run.confusion.picture(width=min(max(fields.one("width", int), 200), 6000)))
        return {"picture": picture, "python": _python(run, "run.confusion.save('confusion.png')")}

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


def _python(run: ls.Run, line: str) -> str:
    return f"import layerscope as ls\n\nrun = ls.open_run({str(run.path)!r})\n{line}"
