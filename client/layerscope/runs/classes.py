"""Which of the model's classes a label means. Where that is in doubt there is no accuracy."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_REMEDY = "state each label's class with classes= (--classes), or 'sorted' for ImageFolder's order"


@dataclass(frozen=True)
class ClassMap:
    indices: Mapping[str, int] | None
    text: str
    """How it was found, or why it was not."""


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def match_classes(names: Sequence[str], labels: Sequence[str], count: int, given: Any) -> ClassMap:
    """`names` are the data's labels, sorted. The model scores `count` classes, which `labels` may name."""
    if given == "sorted":
        if len(names) != count:
            return ClassMap(None, f"sorted order needs all {count:,} classes, and the data has {len(names):,}")
        return ClassMap({name: at for at, name in enumerate(names)}, "labels numbered in sorted order, as asked")
    if given:
        if (odd := next((name for name in names if not 0 <= given.get(name, -1) < count), None)) is not None:
            return ClassMap(None, f"classes= gives {odd!r} none of the model's {count:,} classes")
        return ClassMap(given, "labels mapped to classes as asked")
    labels = labels if len(labels) == count else ()
    exact, loose, synonyms = (defaultdict[str, set[int]](set) for _ in range(3))
    for at, label in enumerate(labels):
        exact[label].add(at)
        loose[_plain(label)].add(at)
        for synonym in label.split(","):
            synonyms[_plain(synonym)].add(at)
    found = {name: exact[name] or loose[_plain(name)] or synonyms[_plain(name)] for name in names}
    if (odd := next((name for name in names if len(found[name]) != 1), None)) is None:
        return ClassMap({name: min(found[name]) for name in names}, "labels matched to the model's by name")
    # Only here do the numbers and ImageFolder's order, in which "10" precedes "2", say the same.
    numbered = len(names) == count and all(name.isdecimal() and int(name) == at for at, name in enumerate(names))
    if numbered and not any(found.values()):
        return ClassMap({name: int(name) for name in names}, "labels read as class numbers")
    cause = f"{odd!r} names {len(found[odd]) or 'none'} of the model's classes" if labels else "the model has no labels"
    return ClassMap(None, f"{cause}; {_REMEDY}")


def true_classes(labels: Any, mapping: ClassMap, count: int) -> NDArray[np.int64] | None:
    """The class of each sample, negative where it has none. None if the labels are not the model's classes."""
    if isinstance(labels, list):
        indices = mapping.indices
        return np.array([indices.get(name, -1) for name in labels], np.int64) if indices else None
    if not isinstance(labels, np.ndarray) or labels.shape[1:] not in ((), (1,)):
        return None
    if labels.dtype.kind not in "iub" and not (count == 2 and np.isin(labels, (0, 1)).all()):
        return None
    classes = labels.astype(np.int64).ravel()
    return classes if classes.max(initial=0) < count else None
