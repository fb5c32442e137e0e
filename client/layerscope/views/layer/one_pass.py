"""The min-to-max styles in one compiled loop, for the usual case: finite float32 maps that all fit.

It reads each value from memory once and writes straight into the picture, which is as quick as a copy. So a hook can
call it on a layer's own output. The picture equals that of `classic`. Only the server has numba and imports this.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np

from layerscope.options import GridOptions
from layerscope.views.figure.form import MAX_SAMPLES, numbers
from layerscope.views.figure.page import Heading
from layerscope.views.figure.ranges import dead_channels
from layerscope.views.grid import Grid
from layerscope.views.layer.classic import LEAST_RANGE, fit_sheet
from layerscope.views.raster.canvas import Tiles
from layerscope.views.subject import Subject

_LARGEST = 1e30  # Past this, float32 has no room for the arithmetic.


def start_grid(subject: Subject, options: GridOptions) -> Callable[[], Grid] | None:
    """Draws contiguous float32 NCHW maps. The result encodes the picture, and holds no reference to the values.

    None where the maps need `classic`.
    """
    samples, channels, height, width = subject.values.shape
    if subject.is_parameter or samples > MAX_SAMPLES or height * width == 1 or options.get("sort", "index") != "index":
        return None
    sheet, step = fit_sheet(samples, channels, height, width, options)
    if sheet.count < channels or step > 1:
        return None
    pixels, (x, y), ends = sheet.blank(), sheet.corners(), np.empty((2, samples, channels), np.float32)
    if not _draw(subject.values.reshape(samples, channels, -1), width, x, y, pixels, ends):
        return None
    title, shown = (
        str(Heading.of(subject)),
        (numbers(subject.samples, samples)[:, None], numbers(subject.channels, channels)),
    )

    def finish() -> Grid:
        low, high = ends.astype(np.float64)
        return sheet.publish(pixels, Tiles(x, y, *shown, low, high, dead_channels(low, high)), title, (), options)

    return finish


@numba.njit(nogil=True, error_model="numpy")
def _draw(maps: Any, width: int, x: Any, y: Any, pixels: Any, ends: Any) -> bool:
    """Fills `pixels`, and `ends` with each map's least and greatest value. False at one that is too large, or NaN."""
    bits, end_bits, magnitude = maps.view(np.int32), ends.view(np.int32), np.int32(0x7FFFFFFF)
    area, pitch, flat = maps.shape[2], pixels.shape[1], pixels.reshape(-1)
    levels = np.empty(area, np.uint8)
    for sample in range(maps.shape[0]):
        for channel in range(maps.shape[1]):
            # Floats are compared as integers, which vectorises: with the other bits of a negative one flipped,
            # they sort alike, and a NaN lies beyond the infinities.
            least, greatest = magnitude, np.int32(~magnitude)
            for at in range(area):
                key = np.int32(bits[sample, channel, at] ^ (bits[sample, channel, at] >> 31 & magnitude))
                least, greatest = min(least, key), max(greatest, key)
            end_bits[0, sample, channel] = least ^ (least >> 31 & magnitude)
            end_bits[1, sample, channel] = greatest ^ (greatest >> 31 & magnitude)
            low, high = ends[0, sample, channel], ends[1, sample, channel]
            if not (low > -_LARGEST and high < _LARGEST):
                return False

            span = max(np.float64(high), low + LEAST_RANGE) - low
            factor = np.float32(255.99 / span if span > 0 else 0)
            for at in range(area):
                levels[at] = np.int32((maps[sample, channel, at] - low) * factor)
            corner = y[channel] * pitch + x[sample, channel]
            for row in range(area // width):
                # Unsigned, which spares each index a test for a negative one.
                source, target = np.uint64(row * width), np.uint64(corner + row * pitch)
                for column in range(np.uint64(width)):
                    flat[target + column] = levels[source + column]
    return True


with suppress(RuntimeError):  # There is no folder to keep the compiled code in.
    _draw.enable_caching()
