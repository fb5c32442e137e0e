"""A stored evaluation. Its parts are imported on use, to keep `import layerscope` quick."""

import json
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerscope.errors import InvalidInput, NotFound
from layerscope.results import Origin, Results
from layerscope.runs.classes import Targets, score
from layerscope.views.files import StrPath, expanded
from layerscope.views.stats import Stats
from layerscope.views.text import count_text, printable

if TYPE_CHECKING:
    from layerscope.runs.lazy import LazyTensor
    from layerscope.runs.reader import Reader
    from layerscope.views.dataset.confusion import Confusion
    from layerscope.views.dataset.top import Top
    from layerscope.views.dataset.totals import ChannelStats

_MOST_CONFUSED = 5000


class Unreadable(NamedTuple):
    id: str | int
    reason: str


def open_run(path: StrPath) -> "Run":
    """The run in a folder, as far as it has got. It needs no server."""
    from layerscope.runs.reader import Reader

    return Run(Reader(expanded(path)))


class Run:
    """Row i of `ids`, `labels`, `predictions` and every tensor is the same sample. Unreadable ones have no row.

    `probe` is a probe's position in the call. It is needed only where two probes gave the same name.
    """

    def __init__(self, reader: "Reader") -> None:
        self._reader, self._manifest = reader, reader.manifest
        self.path = reader.folder
        self.origin = Origin(self._manifest.model, self._manifest.weights, self._manifest.untrained)
        self.complete = self._manifest.complete

    def __len__(self) -> int:
        return self._manifest.samples

    def __repr__(self) -> str:
        facts = [count_text(len(self), "sample"), *["unfinished"] * (not self.complete)]
        facts += [f"{self._manifest.unreadable:,} unreadable"] * bool(self._manifest.unreadable)
        return f"<Run of {printable(self.origin.source)}{' (untrained)' * self.origin.untrained}: {', '.join(facts)}>"

    @cached_property
    def ids(self) -> list[str | int]:
        return [each for names in self._reader.names() for each in names["ids"]]

    @cached_property
    def unreadable(self) -> list[Unreadable]:
        shards = self._reader.names() if self._manifest.unreadable else ()
        return [Unreadable(**each) for names in shards for each in names["unreadable"]]

    @cached_property
    def positions(self) -> NDArray[np.int64]:
        """Where each sample stands in the data, counting the unreadable ones."""
        return self._whole("positions") if len(self) else np.empty(0, np.int64)

    @cached_property
    def labels(self) -> Any:
        """As the data gave them: a list of names, an array, or None."""
        if "labels" in self._manifest.columns:
            return self._whole("labels")
        shards = [names.get("labels", [None] * len(names["ids"])) for names in self._reader.names()]
        return [each for shard in shards for each in shard] if any(map(any, shards)) else None

    @cached_property
    def classes(self) -> list[str]:
        """The model's own labels, by class. Empty if it has none."""
        labels: list[str] = json.loads(self._reader.file("labels") or b"[]")
        return labels

    @cached_property
    def predictions(self) -> NDArray[np.int64] | None:
        """The most probable class of each sample, or -1 where the scores are NaN. None for no classifier."""
        return self._whole("classes", 0) if self._manifest.classes else None

    @cached_property
    def confidences(self) -> NDArray[np.float32] | None:
        """The probability of each of `predictions`."""
        return self._whole("probabilities", 0) if self._manifest.classes else None

    @property
    def targets(self) -> NDArray[np.int64] | None:
        """The model's class for each of `labels`, negative where a sample has none. None if that is in doubt."""
        return self._matched[0]

    @property
    def class_mapping(self) -> str:
        """How `targets` were found, or why there are none."""
        return self._matched[1]

    @property
    def score(self) -> tuple[int, int]:
        """How many predictions are right, and how many samples have a target."""
        return score(self.predictions, self.targets)

    @property
    def accuracy(self) -> float | None:
        right, scored = self.score
        return right / scored if scored else None

    @cached_property
    def confusion(self) -> "Confusion | None":
        """None without `targets`, or where more than 5,000 classes occur."""
        from layerscope.views.dataset.confusion import Confusion

        if self.targets is None or self.predictions is None:
            return None
        pairs = np.stack((self.targets, self.predictions))[:, self.targets >= 0]
        if len(classes := np.unique(pairs)) > _MOST_CONFUSED:
            return None
        counts = np.zeros((len(classes), len(classes)), np.int64)
        np.add.at(counts, tuple(np.searchsorted(classes, pairs)), 1)
        return Confusion(classes, [self.class_name(each) for each in classes.tolist()], counts, self.origin.untrained)

    def class_name(self, index: int) -> str:
        """A class's name, or its number if the run has no names for all of them."""
        named = len(self.classes) >= max(self._manifest.classes, index + 1)
        return "(NaN)" if index < 0 else self.classes[index] if named else str(index)

    def names(self, view: str = "tensors") -> list[tuple[int, str]]:
        """The probe and name of each stored result of one view: "tensors", "stats" or "top"."""
        keys = self._manifest.columns if view == "tensors" else self._manifest.aggregates
        pairs = [(int(probe), name) for probe, _, name in (key.partition("/") for key in keys) if name]
        return [(probe, name) for probe, name in pairs if view == "tensors" or view in self._manifest.probes[probe]]

    def tensor(self, name: str, *, probe: int | None = None) -> "LazyTensor":
        """The stored values of one tensor, which are read as they are indexed."""
        return self._reader.column(self._key("tensors", name, probe))

    @cached_property
    def stats(self) -> Results[Stats]:
        """The statistics of each layer over the whole data set."""
        return self.statistics()

    def statistics(self, *, probe: int | None = None) -> Results[Stats]:
        """As `stats`, of one probe."""
        from layerscope.views.dataset.totals import layer_stats

        names = [name for index, name in self.names("stats") if probe in (None, index)]
        keys = {name: self._key("stats", name, probe) for name in names}
        layouts = {name: self._manifest.aggregates[key] for name, key in keys.items()}
        totals, untrained = self._reader.totals, self.origin.untrained
        values = {name: layer_stats(name, layouts[name], totals[keys[name]], untrained=untrained) for name in keys}
        return Results(values, layouts, self.origin)

    @property
    def types(self) -> dict[str, str]:
        """The type of the module that gave each of `stats`."""
        return {
            name: self._reader.totals[f"{at}/{name}"]["type"].tobytes().decode() for at, name in self.names("stats")
        }

    def channels(self, name: str, *, probe: int | None = None) -> "ChannelStats":
        """The statistics of each channel of a layer that `ls.stats` measured."""
        from layerscope.views.dataset.totals import channel_stats

        key = self._key("stats", name, probe)
        if "C" not in self._manifest.aggregates[key]:
            raise InvalidInput(f"{name} has no known channel axis; state one with ls.stats(layout=...)")
        return channel_stats(self._reader.totals[key])

    def top(self, name: str, *, probe: int | None = None) -> "Top":
        """The samples that excite each channel most, of a layer that `ls.top` ranked."""
        from layerscope.views.dataset.top import Top, ranked_rows

        top = self._reader.totals[self._key("top", name, probe)]
        rows = ranked_rows(top)
        scores = np.where(rows >= 0, top["scores"], np.nan)
        return Top(name, top["channels"], rows, scores, self.ids, lambda: self._reader.pictures, self.origin.untrained)

    def verify(self) -> None:
        """Reads every file, and raises if one differs from its checksum."""
        self._reader.verify()

    def _key(self, view: str, name: str, probe: int | None) -> str:
        stored = [pair for pair in self.names(view) if probe in (None, pair[0])]
        if not (probes := [index for index, each in stored if each == name]):
            raise NotFound.among(f"result of a {view} probe", name, (each for _, each in stored))
        if len(probes) > 1:
            how = "statistics(probe=…) or channels(probe=…)" if view == "stats" else "probe="
            raise InvalidInput(f"probes {' and '.join(map(str, probes))} each gave {name!r}; choose one with {how}")
        return f"{probes[0]}/{name}"

    def _whole(self, key: str, *index: int) -> Any:
        return self._reader.column(key)[(slice(None), *index)]

    @cached_property
    def _matched(self) -> tuple[NDArray[np.int64] | None, str]:
        labels, count = self.labels, self._manifest.classes
        if labels is None or not count:
            return None, "the data has no labels" if count else "the model gave no class scores"
        targets = Targets(labels, self.classes, count, self._manifest.class_map)
        return targets.of(labels), targets.how
