"""What a model makes of its input."""

import html
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerscope.errors import InvalidInput
from layerscope.results import Origin, Results
from layerscope.views.files import StrPath, write_atomic
from layerscope.views.text import printable


class Class(NamedTuple):
    """One class of one sample."""

    label: str
    probability: float
    id: int
    """The class's position in the model's output."""


@dataclass(frozen=True, eq=False)
class Prediction:
    """A model's output and, for a classifier, its probabilities."""

    probabilities: NDArray[np.float32] | None = None
    """Samples × classes. None if the model is no classifier."""
    activation: str = ""
    """What made them of the output: softmax, sigmoid, exp (after a log-softmax) or none."""
    labels: Sequence[str] = ()
    origin: Origin = field(default_factory=Origin)
    outputs: Results[NDArray[Any]] | None = None
    """The model's own output, as `@output` or `@output/key`. Set by `predict`."""

    def top(self, k: int = 5, *, sample: int = 0) -> list[Class]:
        """The `k` most probable classes of one sample."""
        if self.probabilities is None:
            raise InvalidInput(f"{self.origin.source} is no classifier; read its output from `.outputs`")
        count = len(self.probabilities)
        if k < 1 or not -count <= sample < count:
            raise InvalidInput(f"top({k}, sample={sample}) is out of range; k starts at 1, and the batch has {count}")
        row = self.probabilities[sample]
        best = np.argsort(-row, kind="stable")[:k].tolist()
        return [Class(self.labels[i] if i < len(self.labels) else str(i), float(row[i]), i) for i in best]

    def to_dict(self, k: int = 5) -> dict[str, Any]:
        """The top classes of each sample, ready for JSON."""
        samples = range(0 if self.probabilities is None else len(self.probabilities))
        return {
            "model": self.origin.source,
            "untrained": self.origin.untrained,
            "activation": self.activation,
            "samples": [
                [
                    each._asdict() | ({"probability": None} if np.isnan(each.probability) else {})
                    for each in self.top(k, sample=sample)
                ]
                for sample in samples
            ],
            "outputs": {name: list(array.shape) for name, array in (self.outputs or {}).items()},
        }

    def save(self, path: StrPath) -> Path:
        """Writes `to_dict()` as JSON."""
        return write_atomic(path, json.dumps(self.to_dict(), indent=1).encode())

    def __repr__(self) -> str:
        model = printable(self.origin.source) + (" (untrained)" if self.origin.untrained else "")
        if self.probabilities is None or not len(self.probabilities):
            return f"<Prediction of {model}: no classes, {len(self.outputs or ())} outputs>"
        best = ", ".join(f"{printable(each.label)} {each.probability:.1%}" for each in self.top(3))
        more = f"; {len(self.probabilities) - 1} more samples" if len(self.probabilities) > 1 else ""
        return f"<Prediction of {model}: {best} ({self.activation}){more}>"

    def _repr_html_(self) -> str | None:
        if self.probabilities is None or not len(self.probabilities):
            return None
        rows = "".join(
            f'<tr><td>{html.escape(each.label)}</td><td><meter value="{each.probability:.4f}"></meter></td>'
            f"<td>{each.probability:.1%}</td></tr>"
            for each in self.top()
        )
        return f"<table><caption>{html.escape(repr(self)[1:-1])}</caption>{rows}</table>"
