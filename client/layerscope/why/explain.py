"""What a target rests on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from layerscope import _requests
from layerscope._channel import Channel
from layerscope._inputs import InputWriter
from layerscope._inspection import Inspection
from layerscope.errors import InvalidInput, NotFound
from layerscope.results import Origin, Results
from layerscope.v1 import explain_pb2, service_pb2
from layerscope.views.files import StrPath
from layerscope.views.grid import Grid, picture_format
from layerscope.views.text import printable, shape_text
from layerscope.why.steering import Edit, Target, write_steering
from layerscope.wire.options import encode_options

ARRAY_SUFFIXES = (".npy", ".npz", ".safetensors")


class QuestionOptions(TypedDict, total=False):
    edits: Sequence[Edit] | None
    cmap: str | None
    width: int | None
    format: Literal["png", "jpeg", "webp"] | None
    timeout: float | None


class ExplainOptions(QuestionOptions, total=False):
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


@dataclass(frozen=True, eq=False)
class Explanation:
    method: str
    layer: str
    """The tensor at which gradients were taken."""
    values: NDArray[np.floating[Any]]
    layout: str
    grid: Grid
    targets: tuple[Explained, ...]
    origin: Origin
    tokens: list[list[str]] | None = None
    mask: NDArray[np.bool_] | None = None

    def save(self, path: StrPath) -> Path:
        """Writes the picture, or to `.npy`, `.npz` or `.safetensors` the values."""
        if Path(path).suffix.lower() not in ARRAY_SUFFIXES:
            picture_format(path, *ARRAY_SUFFIXES)
            return self.grid.save(path)
        values = Results({self.method: self.values}, {self.method: self.layout}, self.origin, self.tokens, self.mask)
        return values.save(path)[0]

    def __repr__(self) -> str:
        return f"<Explanation {printable(self.grid.title)}: {shape_text(self.values.shape)} {self.layout}>"

    def _repr_png_(self) -> bytes:
        return self.grid._repr_png_()

    def _repr_html_(self) -> str:
        return self.grid._repr_html_()


def write_question(
    message: explain_pb2.Explain | explain_pb2.Attention, model: str, x: Any, options: Mapping[str, Any], known: Any
) -> InputWriter:
    """Writes the pass and the picture's options. `known` is the call's TypedDict."""
    if unknown := options.keys() - known.__optional_keys__:
        raise InvalidInput(str(NotFound.among("option", min(unknown), known.__optional_keys__)))
    writer = InputWriter()
    message.forward.model = model
    writer.input(message.forward.input, x)
    write_steering(message.forward.steering, {"target": options.get("target"), "edits": options.get("edits")}, writer)
    encode_options({key: options.get(key) for key in ("cmap", "width", "format")}, message.picture)
    return writer


def _explained(sample: explain_pb2.ExplainFacts.Sample) -> Explained:
    given = {field.name: value for field, value in sample.ListFields()}
    chance, before, error = (given.get(key) for key in ("probability", "baseline_score", "completeness_error"))
    return Explained(given.get("index"), sample.label, chance, sample.score, before, error)


def explain(channel: Channel, model: str, x: Any, method: str, options: ExplainOptions) -> Explanation:
    request = service_pb2.InspectRequest()
    writer = write_question(request.explain, model, x, options, ExplainOptions)
    encode_options({"method": method, "layer": options.get("layer"), "steps": options.get("steps")}, request.explain)
    if options.get("baseline") is not None:
        writer.input(request.explain.baseline, options["baseline"])
    got = Inspection(channel.inspect(_requests.seal(request, writer), options.get("timeout"))).collect()
    facts = explain_pb2.ExplainFacts.FromString(got["facts"].tobytes())
    targets = tuple(map(_explained, facts.samples))
    values, layout = got["values"], got.layouts["values"]
    return Explanation(method, facts.layer, values, layout, got["picture"], targets, got.origin, got.tokens, got.mask)
