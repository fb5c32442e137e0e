"""A layer's energy, or chosen channels, over the image that the model saw."""

from dataclasses import replace

import numpy as np
from PIL import Image

from layerscope.options import GridOptions
from layerscope.views.figure.form import Form
from layerscope.views.figure.page import Figure, Note, health, non_finite
from layerscope.views.figure.panels import Panels
from layerscope.views.figure.ranges import Ranges, choose, measure_form, tame
from layerscope.views.figure.scale import fit
from layerscope.views.layer.tiles import describe, tile_sheet
from layerscope.views.raster import colours
from layerscope.views.raster.canvas import Canvas
from layerscope.views.raster.colours import Pixels
from layerscope.views.raster.resample import ceil_div, square_columns, stretch

_OPACITY = 0.62
_MOST = 64


def draw_overlay(form: Form, photos: Pixels, picked: bool, options: GridOptions) -> Figure:
    """One overlay of all channels together, or where channels were picked or sorted, one of each."""
    ranges = measure_form(form)
    notes: list[Note]
    if picked or options.get("sort", "index") != "index":
        shown, choice = choose(form, ranges, _MOST if picked else 9, options.get("sort", "index"))
        notes = [*choice, *health(ranges, form.noun)]
    else:
        energy = f"Energy: the root mean square over {form.values.shape[1]:,} channels."
        notes = [energy, *non_finite(ranges.nan, ranges.inf)]
        form, shown = _energy(form, ranges), np.arange(1)
        ranges = replace(measure_form(form), dead=np.zeros((len(form.values), 1), bool))
    values = form.values[:, shown, 0]
    scale = fit(values, ranges, shown, options)

    panels = Panels.plan(form.samples, options, narrowest=230)
    alone = len(shown) == 1
    columns = 1 if alone else min(options.get("columns", square_columns(len(shown))), len(shown))
    size = photo_size(photos, panels, 2 if alone else columns, ceil_div(len(shown), columns))
    bodies = []
    for sample, maps in enumerate(values):
        photo = Image.fromarray(photos[sample]).resize(size[::-1], Image.Resampling.BICUBIC)
        grey = photo.convert("L").convert("RGB")
        tiles = np.array([blend(grey, entries, scale.cmap) for entries in scale.paint(maps)])
        sheet = tile_sheet(tiles, columns, describe(form, ranges, sample, shown), scale=scale)
        bodies.append(beside_photo(np.asarray(photo), sheet) if alone else sheet)
    return Figure(panels.join(bodies), [*notes, *scale.notes], scale)


def photo_size(photos: Pixels, panels: Panels, columns: int, rows: int) -> tuple[int, int]:
    """The height and width at which `columns` × `rows` of these photos fill a panel."""
    height, width = photos.shape[1:3]
    tall = min(panels.tallest, max(panels.height, panels.width * rows // columns)) // rows - 18
    factor = min((panels.width // columns - 6) / width, tall / height)
    return max(8, int(height * factor)), max(8, int(width * factor))


def beside_photo(photo: Pixels, sheet: Canvas) -> Canvas:
    """`photo` to the left of a sheet of one tile of its size."""
    canvas = Canvas()
    canvas.framed(1, sheet.height - len(photo) - 3, photo)
    canvas.nest(photo.shape[1] + 8, 0, sheet)
    return canvas


def _energy(form: Form, ranges: Ranges) -> Form:
    values, unit = tame(form.values, ranges)
    energy = np.sqrt(np.einsum("ncphw,ncphw->nphw", values, values) / values.shape[1]).astype(np.float64) * unit
    if ranges.broken.any():
        energy[np.isinf(form.values).any(axis=1)] = np.inf
        energy[np.isnan(form.values).any(axis=1)] = np.nan
    return replace(form, values=energy[:, None], channels=np.array([-1]))


def blend(grey: Image.Image, entries: Pixels, cmap: str) -> Pixels:
    """Each cell's centre lies over the centre of the part of the image that it covers."""
    marked = entries >= colours.LEVELS
    levels = Image.fromarray(np.where(marked, 0, entries).astype(np.uint8)).resize(grey.size, Image.Resampling.BILINEAR)
    heat = Image.fromarray(colours.true_colours(np.asarray(levels), cmap))
    pixels = np.array(Image.blend(grey, heat, _OPACITY))
    if marked.any():
        marks = stretch(entries, grey.height, grey.width)
        pixels[marks >= colours.LEVELS] = colours.true_colours(marks[marks >= colours.LEVELS])
    return pixels
