"""The picture of an explanation. Each sample has its own scale, so its caption gives the raw magnitude."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from layerscope.options import GridOptions
from layerscope.v1 import explain_pb2
from layerscope.views import styles
from layerscope.views.figure.page import Figure, Heading, Note, body_width, non_finite, publish
from layerscope.views.figure.scale import Scale
from layerscope.views.grid import Grid
from layerscope.views.raster import colours, lettering
from layerscope.views.raster.canvas import Canvas, Tiles, in_rows
from layerscope.views.raster.colours import Pixels
from layerscope.views.raster.resample import Floats
from layerscope.views.subject import Subject
from layerscope.views.text import number_text
from layerscope.views.why.shading import over_photo, peak_of, resized, shaded_tokens, shares, unit_scale

TITLES = {"gradcam": "Grad-CAM", "saliency": "Saliency", "integrated_gradients": "Integrated gradients"}
_MOST_SAMPLES = 16
_TOLERANCE = 0.05
_PERCENTILE = 99.5  # A few pixels' gradients are many times those of the rest.
_OVER_PHOTOS = {
    "gradcam": "Evidence for the target; negative values are drawn as zero.",
    "saliency": f"The largest gradient among a pixel's colours, clipped at the {_PERCENTILE}th percentile.",
    "integrated_gradients": f"The size of the sum over a pixel's colours, clipped at the {_PERCENTILE}th percentile.",
}
_OVER_TOKENS = {
    "gradcam": "This layer's tokens are already mixed; integrated gradients weigh the words themselves.",
    "saliency": "How sensitive the target is to each token, in either direction.",
    "integrated_gradients": "Positive values speak for the target, and negative ones against it.",
}

Sample = explain_pb2.ExplainFacts.Sample


@dataclass(frozen=True)
class Evidence:
    method: str
    facts: explain_pb2.ExplainFacts
    values: Floats
    layout: str
    photos: Pixels | None
    tokens: Sequence[Sequence[str | None]] | None
    untrained: bool


def _target(sample: Sample) -> str:
    chance = ">0.999" if 0.9995 <= sample.probability < 1 else number_text(sample.probability)
    return sample.label + f" · probability {chance}" * sample.HasField("probability")


def _is_rough(sample: Sample) -> bool:
    return abs(sample.completeness_error) > _TOLERANCE * abs(sample.score - sample.baseline_score)


def _numbers(sample: Sample, values: Floats) -> str:
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (np.nan, np.nan)
    text = f"Values from {number_text(low)} to {number_text(high)}; score {number_text(sample.score)}"
    if sample.HasField("completeness_error"):
        change = number_text(sample.score - sample.baseline_score)
        text += f"; completeness error {number_text(sample.completeness_error)} on a change of {change}"
    return text + "."


def _captioned(sample: Sample, values: Floats, room: int) -> Canvas:
    canvas = Canvas()
    canvas.put(0, 0, lettering.line(_target(sample), lettering.BODY + 2, room=room, start=0.5))
    for line in lettering.paragraph(_numbers(sample, values), lettering.SMALL, room):
        canvas.put(0, canvas.height + 1, line)
    return canvas


def _photo_panel(evidence: Evidence, index: int, photo: Pixels, scale: Scale, room: int) -> Canvas:
    values, method = evidence.values[index], evidence.method
    canvas = _captioned(evidence.facts.samples[index], values, room)
    if method == "gradcam":
        heat = np.maximum(values, 0)
        peak = peak_of(heat)
    else:
        heat = values.max(0) if method == "saliency" else np.abs(values.sum(0))
        peak = float(np.percentile(np.nan_to_num(heat, posinf=0), _PERCENTILE)) or peak_of(heat)
    image, y = resized(photo, room // 2 - 5), canvas.height + 5
    canvas.framed(1, y, np.asarray(image))
    x = image.width + 8
    if peak or not np.isfinite(heat).all():
        canvas.framed(x, y, over_photo(image, shares(heat, scale, peak), scale.cmap))
        canvas.record(Tiles(x, y, index, -1, 0, peak), image.width, image.height, 1)
    else:
        canvas.write(x + 8, y + image.height // 2, "Nothing here speaks for the target.", room=image.width - 8)
    return canvas


def _text_panel(evidence: Evidence, index: int, tokens: Sequence[str | None], scale: Scale, room: int) -> Canvas:
    values = evidence.values[index][[token is not None for token in tokens]]
    canvas = _captioned(evidence.facts.samples[index], values, room)
    words = [token for token in tokens if token is not None]
    canvas.nest(0, canvas.height + 5, shaded_tokens(words, shares(values, scale, peak_of(values)), scale.cmap, room))
    return canvas


def draw_explanation(evidence: Evidence, options: GridOptions) -> Grid:
    values, samples, photos, tokens = evidence.values, evidence.facts.samples, evidence.photos, evidence.tokens
    title, room, count = TITLES[evidence.method], body_width(options), min(len(samples), _MOST_SAMPLES)
    notes: list[Note]
    with np.errstate(all="ignore"):
        if photos is not None and evidence.layout in ("NHW", "NCHW") and len(photos) == len(values) == len(samples):
            scale, columns = unit_scale(options.get("cmap", colours.SEQUENTIAL)), 2 if count > 1 and room > 700 else 1
            pitch = (room + 16) // columns
            panels = [_photo_panel(evidence, index, photos[index], scale, pitch - 16) for index in range(count)]
            notes = [_OVER_PHOTOS[evidence.method]]
        elif tokens and evidence.layout == "NT" and values.shape == (len(samples), len(tokens[0])):
            signed, columns, pitch = evidence.method != "saliency", 1, 0
            scale = unit_scale(options.get("cmap", colours.DIVERGING if signed else "magma_r"), signed=signed)
            panels = [_text_panel(evidence, index, tokens[index], scale, room) for index in range(count)]
            notes = [_OVER_TOKENS[evidence.method]]
        else:
            about = f"at {evidence.facts.layer} · sample 0: {_target(samples[0])}"
            first = values.take([0], evidence.layout.index("N")) if "N" in evidence.layout else values
            subject = Subject(title, first, evidence.layout, values.shape, about, untrained=evidence.untrained)
            return styles.draw(subject, options)
    notes += [f"The first {count} of {len(samples):,} samples."] * (count < len(samples))
    notes += non_finite(int(np.isnan(values).sum()), int(np.isinf(values).sum()))
    if any(map(_is_rough, samples[:count])):
        notes.append(f"A completeness error is over {_TOLERANCE:.0%} of the change; raise steps=, or give a baseline=.")
    figure = Figure(in_rows(panels, columns, pitch, 14), notes, scale)
    grid = publish(Heading(title, f"at {evidence.facts.layer}", evidence.untrained), figure, options, "explanation")
    captions = (f"{_target(each)}. {_numbers(each, row)}" for each, row in zip(samples[:count], values, strict=False))
    return replace(grid, notes=(*grid.notes, *captions))
