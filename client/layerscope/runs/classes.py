"""Which of the model's classes a label means. Where that is in doubt there is no accuracy."""

import operator
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from layerscope.errors import InvalidInput

ClassMap = dict[str, int] | Literal["sorted"] | None
"""The `classes=` option, as a run stores it."""

_REMEDY = "state each label's class with classes= (--classes), or 'sorted' for ImageFolder's order"


def read_class_map(given: Any) -> ClassMap:
    if isinstance(given, Mapping) and all(isinstance(at, Integral) for at in given.values()):
        return {str(name): operator.index(at) for name, at in given.items()}
    if given is None or (isinstance(given, str) and given == "sorted"):
        return "sorted" if given else None
    raise InvalidInput("classes= is not valid; give 'sorted', or a dict from each label to the number of its class")


class Targets:
    """`labels` are all the data's, as far as they are known. The model scores `count` classes, named `class_names`."""

    def __init__(self, labels: Any, class_names: Sequence[str], count: int, given: ClassMap) -> None:
        self._count, self._given = count, given
        names = self._names(labels)
        distinct = sorted({each for each in names or () if each is not None})
        self._indices, self.how = _match(distinct, class_names, count, given)
        """How the labels were matched, or why they were not."""
        if names is None:
            wrong = f"the labels are not numbers of the model's {count:,} classes"
            self.how = wrong if self.of(labels) is None else "labels read as class numbers"

    def of(self, labels: Any) -> NDArray[np.int64] | None:
        """The class of each sample, negative where it has none. None if the labels are not the model's classes."""
        if (names := self._names(labels)) is not None:
            indices = self._indices
            return np.array([-1 if n is None else indices.get(n, -1) for n in names], np.int64) if indices else None
        numbers = self._numbers(labels)
        return numbers if numbers is not None and numbers.max(initial=0) < self._count else None

    def _names(self, labels: Any) -> list[str | None] | None:
        """Numbers are names too where a dict gives them classes, as for an ImageFolder of a few of them."""
        if isinstance(self._given, dict) and self._given and (numbers := self._numbers(labels)) is not None:
            return [str(each) if each >= 0 or str(each) in self._given else None for each in numbers.tolist()]
        return labels if isinstance(labels, list) else None

    def _numbers(self, labels: Any) -> NDArray[np.int64] | None:
        if not isinstance(labels, np.ndarray) or labels.shape[1:] not in ((), (1,)):
            return None
        whole = labels.dtype.kind in "iub" or (self._count == 2 and np.isin(labels, (0, 1)).all())
        return labels.astype(np.int64).ravel() if whole else None


def score(predictions: NDArray[np.int64] | None, targets: NDArray[np.int64] | None) -> tuple[int, int]:
    """How many predictions are right, and how many samples have a target."""
    if predictions is None or targets is None:
        return 0, 0
    known = targets >= 0
    return int((predictions == targets)[known].sum()), int(known.sum())


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def _match(
    names: Sequence[str], labels: Sequence[str], count: int, given: ClassMap
) -> tuple[Mapping[str, int] | None, str]:
    """The class of each of the data's `names`, and how it was found. `labels` are the model's."""
    if given == "sorted":
        if len(names) != count:
            return None, f"sorted order needs all {count:,} classes, and the data has {len(names):,}"
        return {name: at for at, name in enumerate(names)}, "labels numbered in sorted order, as asked"
    if given:
        if (odd := next((name for name in names if not 0 <= given.get(name, -1) < count), None)) is not None:
            return None, f"classes= gives {odd!r} none of the model's {count:,} classes"
        return given, "labels mapped to classes as asked"
    labels = labels if len(labels) == count else ()
    exact, loose, synonyms = (defaultdict[str, set[int]](set) for _ in range(3))
    for at, label in enumerate(labels):
        exact[label].add(at)
        loose[_plain(label)].add(at)
        for synonym in label.split(","):
            synonyms[_plain(synonym)].add(at)
    found = {name: exact[name] or loose[_plain(name)] or synonyms[_plain(name)] for name in names}
    if (odd := next((name for name in names if len(found[name]) != 1), None)) is None:
        return {name: min(found[name]) for name in names}, "labels matched to the model's by name"
    # Only here do the numbers and ImageFolder's order, in which "10" precedes "2", say the same.
    numbered = len(names) == count and all(name.isdecimal() and int(name) == at for at, name in enumerate(names))
    if numbered and not any(found.values()):
        return {name: int(name) for name in names}, "labels read as class numbers"
    cause = f"{odd!r} names {len(found[odd]) or 'none'} of the model's classes" if labels else "the model has no labels"
    return None, f"{cause}; {_REMEDY}"
