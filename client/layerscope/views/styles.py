"""The entry to every picture. Each function may be called from many threads at once."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from layerscope.errors import InvalidInput, LimitExceeded
from layerscope.options import GridOptions
from layerscope.views.figure.form import Form, arrange
from layerscope.views.figure.page import Figure, Heading, publish
from layerscope.views.grid import Grid
from layerscope.views.layer.classic import draw_classic
from layerscope.views.layer.default import draw_default
from layerscope.views.layer.overlay import draw_overlay
from layerscope.views.layer.pca import draw_pca
from layerscope.views.network.histogram import draw_many, draw_one
from layerscope.views.network.overview import Panel, draw_sheet, make_panel
from layerscope.views.network.profile import draw_depth
from layerscope.views.raster.canvas import Canvas
from layerscope.views.raster.colours import CMAPS
from layerscope.views.raster.encoding import MAX_SIDE
from layerscope.views.stats import Stats
from layerscope.views.subject import Subject

MIN_WIDTH, MAX_WIDTH = 200, 6000
MAX_COLUMNS = 256

_DRAWING = ("sort", "scale", "cmap", "columns", "width")
_HONOURS = {
    "default": _DRAWING,
    "make_grid": ("sort", "columns"),
    "square": ("sort", "columns"),
    "standardized": ("sort",),
    "overlay": _DRAWING,
    "pca": ("width",),
    "histogram": ("width",),
    "overview": _DRAWING,
    "histograms": ("columns", "width"),
    "profile": ("width",),
}
_CLASSIC = ("make_grid", "square", "standardized")


def check(options: GridOptions) -> None:
    """Refuses options that no tensor could be drawn with."""
    style = options.get("style", "default")
    for option, known in (
        ("style", _HONOURS),
        ("cmap", CMAPS),
        ("format", MAX_SIDE),
        ("sort", ("index", "energy", "max", "std")),
    ):
        if option in options and options.get(option) not in tuple(known):
            raise InvalidInput(f"there is no {option} {options.get(option)!r}; choose from {', '.join(known)}")
    for option in _DRAWING:
        if option in options and option not in _HONOURS[style]:
            takers = ", ".join(name for name, honoured in _HONOURS.items() if option in honoured)
            raise InvalidInput(f"style {style!r} has no use for {option}=; leave it out, or use one of {takers}")
    for option, value, least, most in (
        ("width", options.get("width"), MIN_WIDTH, MAX_WIDTH),
        ("columns", options.get("columns"), 1, MAX_COLUMNS),
    ):
        if option in options and not hasattr(value, "__index__"):
            raise InvalidInput(f"{option}={value!r} is no whole number; give {least} to {most:,}")
        if value is not None and not least <= value <= most:
            error = InvalidInput if value < least else LimitExceeded
            raise error(f"{option}={value} is out of range; give {least} to {most:,}")
    scale = options.get("scale", "layer")
    if scale not in ("layer", "channel") and (
        isinstance(scale, str) or len(scale) != 2 or not -math.inf < scale[0] < scale[1] < math.inf
    ):
        raise InvalidInput(f"scale={scale!r} is no scale; give 'layer', 'channel' or finite (low, high), low first")


def draw(subject: Subject, options: GridOptions) -> Grid:
    """One tensor in the style default, make_grid, square, standardized, overlay or pca."""
    style = options.get("style", "default")
    if style == "overlay" and subject.pixels is None:
        raise InvalidInput("style 'overlay' needs an image as the model's input; send one, or use the default style")
    if subject.values.size == 0:
        return publish(Heading.of(subject), Figure(Canvas(), ["The tensor is empty."]), options, style)
    with _quiet():
        form = arrange(subject)
        if style in _CLASSIC:
            grid = draw_classic(subject, form, options)
        else:
            figure = _figure(subject, form, options, style)
            grid = publish(Heading.of(subject), replace(figure, notes=[*form.notes, *figure.notes]), options, style)
    return replace(grid, patches=form.patches)


def overview_panel(subject: Subject, options: GridOptions) -> Panel:
    """What `draw_overview` needs of one tensor: at most a few hundred kilobytes, and no reference to the values."""
    with _quiet():
        return make_panel(subject, options)


def draw_overview(panels: Sequence[Panel], options: GridOptions) -> Grid:
    with _quiet():
        return publish(*draw_sheet(panels, options), options, "overview")


def draw_histogram(stats: Stats, options: GridOptions) -> Grid:
    with _quiet():
        return publish(*draw_one(stats, options), options, "histogram")


def draw_histograms(stats: Sequence[Stats], options: GridOptions) -> Grid:
    with _quiet():
        return publish(*draw_many(stats, options), options, "histograms")


def draw_profile(stats: Sequence[Stats], options: GridOptions) -> Grid:
    with _quiet():
        return publish(*draw_depth(stats, options), options, "profile")


def _figure(subject: Subject, form: Form, options: GridOptions, style: str) -> Figure:
    photos = subject.pixels if form.spatial and subject.pixels is not None else None
    if photos is not None and len(photos) < len(form.values):
        photos = None  # The layer's first axis counts something else, such as windows or boxes.
    if style == "overlay" and photos is not None:
        return draw_overlay(form, photos, subject.channels is not None, options)
    if style == "pca" and form.kind == "maps" and form.values.shape[2] == 1:
        return draw_pca(form, photos, options)
    figure = draw_default(subject, form, options)
    if style == "default":
        return figure
    return replace(
        figure, notes=[f"No maps of the image for style {style}; drawn in the default style.", *figure.notes]
    )


def _quiet() -> np.errstate:
    """NaN, Inf and overflow are things to draw, not to warn about."""
    return np.errstate(all="ignore")
