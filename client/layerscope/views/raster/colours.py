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
_MARKS = "00ff00 ff00ff d5d8dc b4b9c0 f1f2f4 3b7bb8 d1452f"

# Evenly spaced stops. The first five are by van der Walt, Smith, Firing and Nuñez et al., the next three are
# Cynthia Brewer's ColorBrewer schemes, and coolwarm is Kenneth Moreland's.
_STOPS = {
    "magma": "000004 100b2d 2c115f 51127c 721f81 932b80 b73779 d8456c f1605d fc8961 feb078 fed799 fcfdbf",
    "inferno": "000004 110a30 320a5e 57106e 781c6d 9a2865 bc3754 d84c3e ed6925 f98e09 fbb61a f4df53 fcffa4",
    "plasma": "0d0887 3a049a 5c01a6 7e03a8 9c179e b52f8c cc4778 de5f65 ed7953 f89540 fdb42f fbd524 f0f921",
    "viridis": "440154 481f70 443983 3b528b 31688e 287c8e 21918c 20a486 35b779 5ec962 90d743 c8e020 fde725",
    "cividis": "00224e 003170 2a3f6d 434e6c 575d6d 6a6c71 7d7c78 918b78 a59c74 bcae6c d2c060 e9d34e fee838",
    "RdBu": "67001f b2182b d6604d f4a582 fddbc7 f7f7f7 d1e5f0 92c5de 4393c3 2166ac 053061",
    "PuOr": "7f3b08 b35806 e08214 fdb863 fee0b6 f7f7f7 d8daeb b2abd2 8073ac 542788 2d004b",
    "BrBG": "543005 8c510a bf812d dfc27d f6e8c3 f5f5f5 c7eae5 80cdc1 35978f 01665e 003c30",
    "coolwarm": "3b4cc0 5470de 6f92f3 8db0fe aac7fd c5d6f2 dddcdc efcebd f7b89c f4987a e7745b d1493f b40426",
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
