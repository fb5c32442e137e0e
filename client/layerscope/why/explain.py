"""What a target rests on."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerscope._channel import Channel
from layerscope.options import GridOptions
from layerscope.results import Origin, Results
from layerscope.v1 import explain_pb2, service_pb2
from layerscope.views.files import StrPath, expanded
from layerscope.views.grid import Grid, picture_format
from layerscope.views.saving import ARRAYS
from layerscope.views.text import printable, shape_text
from layerscope.why.findings import source_text
from layerscope.why.questions import PicturedOptions, ask, check_options, optional, read_message, write_pictured
from layerscope.why.steering import Target
from layerscope.wire.options import decode_options, encode_options


class ExplainOptions(PicturedOptions, total=False):
    target: Target | None
    layer: str | None
    """For Grad-CAM, in place of the one that the server chooses."""
    steps: int | None
    baseline: Any
    """For integrated gradients: another input, in place of zeros."""


class Explained(NamedTuple):
    """The target of one sample."""

    id: int | None
    label: str
    probability: float | None
    score: float
    baseline_score: float | None
    completeness_error: float | None


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """How much each part of the input counts towards a target."""

    method: str
    values: NDArray[np.floating[Any]]
    layout: str
    origin: Origin
    tokens: list[list[str]] | None
    mask: NDArray[np.bool_] | None
    _facts: explain_pb2.ExplainFacts
    _photos: NDArray[np.uint8] | None
    _look: GridOptions

    @property
    def layer(self) -> str:
        """The tensor at which gradients were taken."""
        return self._facts.layer

    @property
    def targets(self) -> tuple[Explained, ...]:
        return tuple(map(_explained, self._facts.samples))

    @cached_property
    def grid(self) -> Grid:
        """The picture, which is drawn here on its first use."""
        from layerscope.views.why.explanation import Evidence, draw_explanation

        words = None
        if self.tokens and self.mask is not None:
            rows = zip(self.tokens, self.mask, strict=True)
            words = [[token if real else None for token, real in zip(*row, strict=True)] for row in rows]
        untrained = self.origin.untrained
        evidence = Evidence(self.method, self._facts, self.values, self.layout, self._photos, words, untrained)
        return draw_explanation(evidence, self._look)

    def save(self, path: StrPath) -> Path:
        """Writes the picture, or to `.npy`, `.npz` or `.safetensors` the values."""
        if expanded(path).suffix.lower() not in ARRAYS:
            picture_format(path, *ARRAYS)
            return self.grid.save(path)
        values = Results({self.method: self.values}, {self.method: self.layout}, self.origin, self.tokens, self.mask)
        return values.save(path)[0]

    def __repr__(self) -> str:
        what = printable(f"{source_text(self.origin)}, {self.method} at {self.layer}")
        return f"<Explanation of {what}: {shape_text(self.values.shape)} {self.layout}>"

    def _repr_png_(self) -> bytes:
        return self.grid._repr_png_()

    def _repr_html_(self) -> str:
        return self.grid._repr_html_()


def _explained(sample: explain_pb2.ExplainFacts.Sample) -> Explained:
    return Explained(
        id=optional(sample, "index"),
        label=sample.label,
        probability=optional(sample, "probability"),
        score=sample.score,
        baseline_score=optional(sample, "baseline_score"),
        completeness_error=optional(sample, "completeness_error"),
    )


def explain(channel: Channel, model: str, x: Any, method: str, options: ExplainOptions) -> Explanation:
    check_options(options, ExplainOptions.__optional_keys__)
    request = service_pb2.InspectRequest(explain=explain_pb2.Explain(skip_picture=True))
    asked = request.explain
    writer = write_pictured(asked, model, x, options)
    encode_options({"method": str(method), "layer": options.get("layer"), "steps": options.get("steps")}, asked)
    if options.get("baseline") is not None:
        writer.input(asked.baseline, options["baseline"])
    got = ask(channel, request, writer, options.get("timeout")).collect()
    return Explanation(
        method,
        got["values"],
        got.layouts["values"],
        got.origin,
        got.tokens,
        got.mask,
        _facts=read_message(got, "facts", explain_pb2.ExplainFacts),
        _photos=got.get("photos"),
        _look=decode_options(asked.picture),
    )
