"""Colour maps, and the palette of 256 entries that a picture is drawn in."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
"""Palette entries, rows × columns, or true colours, rows × columns × 3."""

LEVELS = 225
"""The colour map takes the first entries. Their number is odd so that zero has a colour of its own."""
SHADES = 16
PAPER = LEVELS
"""The first of the `SHADES` from paper to ink."""
NAN, INF, DEAD, RULE, FAINT, COOL, WARM = range(PAPER + SHADES, PAPER + SHADES + 7)
MUTED = PAPER + 9

_PAPER_TO_INK = "ffffff 14181f"
_MARKS = "00ff00 00ffff d5d8dc b4b9c0 f1f2f4 3b7bb8 d1452f"

# Evenly spaced stops. The first five are by van der Walt, Smith, Firing and Nuñez et al., the next three are
# Cynthia Brewer's ColorBrewer schemes, and coolwarm is Kenneth Moreland's.
_STOPS = {
    "magma": "000004 0c0926 221150 400f74 5f187f 7b2382 982d80 b73779 d3436e eb5760 f8765c fd9a6a febb81 fddc9e fcfdbf",
    "inferno": "000004 0d0829 280b53 470b6a 65156e 82206c 9f2a63 bc3754 d44842 e8602d f57d15 fc9f07 fac228 f3e55d fcffa4",
    "plasma": "0d0887 350498 5302a3 6f00a8 8b0aa5 a31e9a b83289 cc4778 db5c68 e97158 f48849 fba238 febd2a fada24 f0f921",
    "viridis": "440154 481b6d 46327e 3f4788 365c8d 2e6e8e 277f8e 21918c 1fa187 2db27d 4ac16d 73d056 a0da39 d0e11c fde725",
    "cividis": "00224e 002f6d 213b6e 39486c 4c556c 5d616e 6c6e72 7d7c78 8e8978 9f9775 b1a570 c5b568 d9c55c edd54a fee838",
    "RdBu": "67001f b2182b d6604d f4a582 fddbc7 f7f7f7 d1e5f0 92c5de 4393c3 2166ac 053061",
    "PuOr": "7f3b08 b35806 e08214 fdb863 fee0b6 f7f7f7 d8daeb b2abd2 8073ac 542788 2d004b",
    "BrBG": "543005 8c510a bf812d dfc27d f6e8c3 f5f5f5 c7eae5 80cdc1 35978f 01665e 003c30",
    "coolwarm": "3b4cc0 506bda 6788ee 80a3fa 9abbff b2ccfb c9d7f0 dddcdc edd1c2 f6bfa6 f7a889 f08a6c e26952 cd423b b40426",
    "gray": "000000 ffffff",
}
CMAPS = (*_STOPS, *(f"{name}_r" for name in _STOPS))
SEQUENTIAL, DIVERGING = "magma", "RdBu_r"


@cache
def palette(cmap: str = SEQUENTIAL) -> Pixels:
    """The colour of each palette entry."""
    ramp = _ramp(_STOPS[cmap.removesuffix("_r")], LEVELS)
    return np.vstack([ramp[::-1] if cmap.endswith("_r") else ramp, _ramp(_PAPER_TO_INK, SHADES), _parse(_MARKS)])


def true_colours(pixels: Pixels, cmap: str = SEQUENTIAL) -> Pixels:
    """Palette entries, of any shape, as red, green and blue along a new last axis."""
    return palette(cmap).take(pixels, axis=0)


def _parse(stops: str) -> Pixels:
    return np.frombuffer(bytes.fromhex(stops), np.uint8).reshape(-1, 3)


def _ramp(stops: str, length: int) -> Pixels:
    colours = _parse(stops)
    at = np.linspace(0, len(colours) - 1, length)
    return np.column_stack([np.interp(at, range(len(colours)), part) for part in colours.T]).round().astype(np.uint8)
