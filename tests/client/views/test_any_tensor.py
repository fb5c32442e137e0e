"""Whatever a model gives, every style makes a picture of it."""

import math

import numpy as np
import pytest

from layerscope.views import styles
from layerscope.views.stats import Stats
from layerscope.views.subject import Subject

LAYOUTS = ["", "N", "NC", "NT", "NTC", "TNC", "NCL", "NCHW", "NHWC", "NHW", "NCDHW", "XNC", "N??", "N???", "NC??"]
LAYOUTS += ["?", "??", "???", "????", "??????", "NXTT", "CIHW", "CIL", "CIDHW", "ICHW", "CI", "C"]
FILLS = [
    lambda v: v,
    lambda v: np.where(v > 1, np.nan, np.where(v < -1, np.inf, v)),
    lambda v: v * np.nan,
    lambda v: v * 0 + 3,
    lambda v: v.clip(-1, 1) * np.finfo(v.dtype).max,
    lambda v: v * np.finfo(v.dtype).smallest_normal / 8,
]


@pytest.mark.parametrize("style", ["default", "make_grid", "square", "standardized", "overlay", "pca", "overview"])
def test_any_tensor_in_any_style(style):
    random = np.random.default_rng(len(style))
    for layout in LAYOUTS:
        for fill in FILLS:
            shape = (10**6,)
            while math.prod(shape) > 50_000:
                shape = tuple(int(random.choice([0, 1, 1, 1, 2, 2, 3, 3, 7, 7, 33, 33, 1100])) for _ in layout)
            values = np.asarray(fill(random.standard_normal(shape, random.choice(["f4", "f8"]))))
            values.flags.writeable = False
            pixels = np.zeros((shape[layout.index("N")] if "N" in layout else 1, 8, 12, 3), np.uint8)
            subject = Subject("x", values, layout, shape, pixels=pixels, is_parameter=layout[:1] in ("C", "I"))
            options = {"style": style, "width": 400}
            if style == "overview":
                grid = styles.draw_overview([styles.overview_panel(subject, options)], options)
            else:
                grid = styles.draw(subject, options)
            assert grid.image.size == (grid.width, grid.height), (layout, shape)
            assert (grid.x + grid.tile_width <= grid.width).all(), (layout, shape)
            assert (grid.y + grid.tile_height <= grid.height).all(), (layout, shape)


@pytest.mark.parametrize(
    ("low", "high", "bins"),
    [(0, 0, 50), (np.nan, np.nan, 0), (-1.7e308, 1.7e308, 50), (1e4, 1e4 + 1e-9, 1), (0, 5e-324, 50), (-1, 1, 9000)],
)
@pytest.mark.parametrize("width", [200, 1000])
def test_any_statistics(low, high, bins, width):
    edges = np.linspace(low / 2, high / 2, bins + 1) * 2
    stats = Stats("x", "float64", (bins,), bins, 0, 0, 0, low, high, low, abs(high), np.ones(bins, np.int64), edges)
    options = {"width": width}
    sheets = [draw(some, options) for draw in (styles.draw_histograms, styles.draw_profile) for some in ([], [stats])]
    assert [grid.image.width for grid in (styles.draw_histogram(stats, options), *sheets)] == [width] * 5
