"""The first three principal components of a layer's channels as red, green and blue."""

import numpy as np
from numpy.typing import NDArray

from layerscope.options import GridOptions
from layerscope.views import colours
from layerscope.views.canvas import Tiles
from layerscope.views.colours import Pixels
from layerscope.views.form import Form
from layerscope.views.overlay import beside_photo
from layerscope.views.page import Figure, Note, non_finite
from layerscope.views.panels import Panels
from layerscope.views.ranges import measure_form, tame
from layerscope.views.resample import Floats, stretch, within
from layerscope.views.scale import quantise
from layerscope.views.text import count_text
from layerscope.views.tiles import tile_sheet

_FIT = 4096
"""The most positions that the components are fitted on."""


def draw_pca(form: Form, photos: Pixels | None, options: GridOptions) -> Figure:
    """All samples share their components, so one colour means one thing."""
    ranges = measure_form(form)
    samples, channels, _, height, width = form.values.shape
    points = np.moveaxis(tame(form.values, ranges)[0], 1, -1).reshape(-1, channels)
    finite = np.isfinite(form.values).all(axis=1).reshape(-1)
    scores, shares, outliers = _components(points, finite)
    low, high = np.percentile(scores[:, finite] if finite.any() else scores, [1, 99], axis=1)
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


def _components(points: Floats, finite: NDArray[np.bool_]) -> tuple[Floats, Floats, int]:
    """Three scores for each point, each component's share of the variance, and how many points were outliers."""
    random = np.random.default_rng(0)
    usable = np.flatnonzero(finite) if finite.any() else np.arange(len(points))
    fitted = points[random.permutation(usable)[:_FIT]].astype(np.float64)
    # A few tokens of huge norm would take all three components for themselves.
    distances = np.linalg.norm(fitted - np.median(fitted[:256], axis=0), axis=1)
    inliers = distances <= (3 * np.percentile(distances, 90) or np.inf)
    centre = fitted[inliers].mean(axis=0)
    fitted = fitted[inliers] - centre
    # Subspace iteration finds the leading directions in a small part of the time that a full SVD takes.
    basis = random.standard_normal((points.shape[1], min(12, *fitted.shape)))
    for _ in range(8):
        basis = np.linalg.qr(fitted.T @ (fitted @ basis))[0]
    _, singular, turn = np.linalg.svd(fitted @ basis, full_matrices=False)
    rank = min(3, int((singular > 1e-5 * singular[0]).sum()))
    axes, shares = np.zeros((3, points.shape[1])), np.zeros(3)
    axes[:rank] = (turn @ basis.T)[:rank]
    axes *= np.sign(axes[range(3), np.abs(axes).argmax(axis=1)])[:, None]  # The sign of a component is arbitrary.
    shares[:rank] = singular[:rank] ** 2 / np.square(fitted).sum()
    scores = axes.astype(points.dtype) @ (points - centre.astype(points.dtype)).T
    return scores, shares, int((~inliers).sum())
