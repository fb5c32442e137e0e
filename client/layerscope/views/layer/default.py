"""The default style: the kind of figure that fits the tensor."""

from dataclasses import replace

import numpy as np

from layerscope.options import GridOptions
from layerscope.views.figure.form import Form
from layerscope.views.figure.page import Figure
from layerscope.views.figure.scale import quantise
from layerscope.views.layer.bars import MOST_BARS, draw_bars, draw_token_bars, draw_top_classes
from layerscope.views.layer.heat import draw_matrix, draw_tokens, draw_vector
from layerscope.views.layer.signals import MOST_LINES, draw_signals
from layerscope.views.layer.tiles import draw_tiles
from layerscope.views.raster.colours import Pixels
from layerscope.views.subject import Subject


def draw_default(subject: Subject, form: Form, options: GridOptions) -> Figure:
    samples, channels = form.values.shape[:2]
    if form.kind == "maps" and not subject.is_parameter and form.area in form.values.shape[3:]:
        # Maps of one row or one column would be lines of one pixel.
        form = replace(form, kind="signal", values=form.values.reshape(samples, channels, 1, 1, -1))
    if form.kind == "vector":
        if subject.labels or channels <= MOST_BARS:
            return draw_bars(form, subject.labels, options)
        # A folded vector is read by counting, which works only while its entries are in order.
        in_order = options.get("sort", "index") == "index" and np.array_equal(form.channels, range(channels))
        options = {**options, "scale": "layer"} if options.get("scale") == "channel" else options
        return draw_vector(form, options) if in_order else draw_tiles(subject, form, options)
    if form.kind == "tokens":
        if subject.labels:
            return draw_top_classes(form, subject.labels, options)
        few = channels == 1 and samples * form.area <= 128
        return draw_token_bars(form, options) if few else draw_tokens(form, options)
    if form.kind == "signal" and channels <= MOST_LINES:
        return draw_signals(form, options)
    if form.kind != "maps":
        return draw_matrix(form, options)
    photos = input_photos(subject, form)
    figure = draw_tiles(subject, form, options, photos)
    if photos is not None and subject.pixels is None:
        return replace(
            figure, notes=["The image takes the channels as red, green and blue, min to max.", *figure.notes]
        )
    return figure


def input_photos(subject: Subject, form: Form) -> Pixels | None:
    """The picture of each sample, where the tensor is an image itself."""
    if not form.spatial or subject.channels is not None:
        return None
    if subject.is_input and subject.pixels is not None:
        return subject.pixels
    if form.values.shape[1] == 3 and (subject.is_input or subject.name == "array") and np.isfinite(form.values).all():
        low, high = np.array([form.values.min()], float), np.array([form.values.max()], float)
        return np.moveaxis(quantise(form.values[:, :, 0], low, high, 256), 1, -1)
    return None
