"""Values laid over what they belong to: a photo, or the tokens of a prompt."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from layerscope.views.figure.scale import Scale
from layerscope.views.layer.overlay import blend
from layerscope.views.raster import colours, lettering
from layerscope.views.raster.canvas import Canvas
from layerscope.views.raster.colours import Pixels
from layerscope.views.raster.resample import Floats

_TOKEN_SIZE, _PADDING = 15, 4


def unit_scale(cmap: str, *, signed: bool = False, root: bool = False) -> Scale:
    """For values that were each divided by their own map's peak."""
    ticks = ("-peak", "0", "peak") if signed else ("0", "¼", "peak") if root else ("0", "peak")
    return Scale(np.array([-1.0 * signed]), np.array([1.0]), cmap, ticks, (), True, "root" if root else "linear")


def peak_of(values: Floats) -> float:
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))


def shares(values: Floats, scale: Scale, peak: float) -> Pixels:
    """The palette entries of `values` on a unit scale."""
    return scale.paint((values / (peak or 1))[None]).reshape(values.shape)


def resized(photo: Pixels, width: int) -> Image.Image:
    """At most `width` wide, and not much taller."""
    factor = min(width / photo.shape[1], 1.5 * width / len(photo))
    size = max(8, round(photo.shape[1] * factor)), max(8, round(len(photo) * factor))
    return Image.fromarray(photo).resize(size, Image.Resampling.BICUBIC)


def over_photo(photo: Image.Image, entries: Pixels, cmap: str) -> Pixels:
    return blend(photo.convert("L").convert("RGB"), entries, cmap)


def shaded_tokens(tokens: Sequence[str], entries: Pixels, cmap: str, room: int) -> Canvas:
    """Each token on its colour, running on in lines."""
    canvas, x, y = Canvas(), 0, 0
    for token, colour in zip(tokens, colours.true_colours(entries, cmap).astype(float), strict=True):
        letters = lettering.line(token.strip(" ") or "␣", _TOKEN_SIZE, room=room - 2 * _PADDING)
        cover = np.pad((letters - colours.PAPER) / (colours.SHADES - 1), _PADDING)[..., None]
        ink = 0 if colour @ (0.3, 0.59, 0.11) > 135 else 255
        if x + cover.shape[1] > room:
            x, y = 0, canvas.height + 3
        canvas.put(x, y, (colour + cover * (ink - colour)).round().astype(np.uint8))
        x += cover.shape[1] + 2
    return canvas
