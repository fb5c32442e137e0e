"""The first three principal components of a layer's channels as red, green and blue."""

import numpy as np

from layerscope.options import GridOptions
from layerscope.views.figure.form import Form
from layerscope.views.figure.page import Figure, Note, non_finite
from layerscope.views.figure.panels import Panels
from layerscope.views.figure.ranges import measure_form, tame
from layerscope.views.figure.scale import quantise
from layerscope.views.layer.overlay import beside_photo
from layerscope.views.layer.tiles import tile_sheet
from layerscope.views.raster import colours
from layerscope.views.raster.canvas import Tiles
from layerscope.views.raster.colours import Pixels
from layerscope.views.raster.resample import Floats, stretch, within
from layerscope.views.text import count_text

_FIT = 4096
"""The most positions that the components are fitted on."""


def draw_pca(form: Form, photos: Pixels | None, options: GridOptions) -> Figure:
    """All samples share their components, so one colour means one thing."""
    ranges = measure_form(form)
    samples, channels, _, height, width = form.values.shape
    points = np.moveaxis(tame(form.values, ranges)[0], 1, -1).reshape(-1, channels)
    finite = np.isfinite(form.values).all(axis=1).reshape(-1)
    fitted, outliers = _typical(points[finite] if finite.any() else points)
    centre = fitted.mean(axis=0)
    axes, shares = _components(fitted - centre)
    low, high = np.percentile((fitted - centre) @ axes.T, [1, 99], axis=0)
    scores = axes.astype(points.dtype) @ (points - centre.astype(points.dtype)).T
    pixels = quantise(scores, low, high, 256).T.copy()
    pixels[~finite] = colours.palette()[colours.INF]
    pixels[np.isnan(form.values).any(axis=1).reshape(-1)] = colours.palette()[colours.NAN]

    panels = Panels.plan(form.samples, options, narrowest=230)
    size = within((height, width), panels.height, panels.width - 4 if photos is None else panels.width // 2 - 6)
    bodies = []
    for sample, picture in enumerate(pixels.reshape(samples, height, width, 3)):
        span = np.fmin.reduce(ranges.low[sample]), np.fmax.reduce(ranges.high[sample])
        sheet = tile_sheet(stretch(picture, *size)[None], 1, Tiles(0, 0, form.samples[sample], np.array([-1]), *span))
        bodies.append(sheet if photos is None else beside_photo(stretch(photos[sample], *size), sheet))
    red, green, blue = (f"{share:.0%}" for share in shares)
    notes: list[Note] = [
        f"Principal components of {channels:,} channels: red holds {red} of the variance, green {green}, blue {blue}.",
        "Each is clipped at its 1st and 99th percentile.",
        *[f"{count_text(outliers, 'outlying position')} took no part in the fit."] * (outliers > 0),
    ]
    return Figure(panels.join(bodies), [*notes, *non_finite(ranges.nan, ranges.inf)])


def _typical(points: Floats) -> tuple[Floats, int]:
    """A sample of the points without its outliers, and how many those were.

    A few tokens of huge norm would take all three components for themselves.
    """
    sample = points[np.random.default_rng(0).permutation(len(points))[:_FIT]].astype(np.float64)
    distances = np.linalg.norm(sample - np.median(sample[:256], axis=0), axis=1)
    inliers = distances <= (3 * np.percentile(distances, 90) or np.inf)
    return sample[inliers], int((~inliers).sum())


def _components(centred: Floats) -> tuple[Floats, Floats]:
    """The three leading directions, and each one's share of the variance. One that the points lack is zero."""
    # Subspace iteration takes a small part of the time of a full SVD.
    basis = np.random.default_rng(0).standard_normal((centred.shape[1], min(12, *centred.shape)))
    for _ in range(8):
        basis = np.linalg.qr(centred.T @ (centred @ basis))[0]
    _, singular, turn = np.linalg.svd(centred @ basis, full_matrices=False)
    rank = min(3, int((singular > 1e-5 * singular[0]).sum()))
    axes, shares = np.zeros((3, centred.shape[1])), np.zeros(3)
    axes[:rank] = (turn @ basis.T)[:rank]
    axes *= np.sign(axes[range(3), np.abs(axes).argmax(axis=1)])[:, None]  # The sign of a component is arbitrary.
    shares[:rank] = singular[:rank] ** 2 / np.square(centred).sum()
    return axes, shares
