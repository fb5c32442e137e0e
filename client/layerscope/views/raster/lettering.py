"""Text as pixels. Each glyph is rasterised once, and a line is its glyphs side by side."""

import unicodedata
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from layerscope.views.raster.colours import PAPER, SHADES, Pixels
from layerscope.views.text import escape

TINY, SMALL, BODY, TITLE = 9, 11, 12, 17
"""Font sizes, in pixels."""

_FONTS = ("DejaVuSans.ttf", "DroidSansFallback.ttf")
_NO_GLYPH = "\U0010ffff"
_LONGEST = 2000  # No picture has room for more characters in a line.


def line_height(size: int) -> int:
    return size + size // 4 + 1


def line(text: str, size: int = BODY, *, muted: bool = False, room: int | None = None, start: float = 0.25) -> Pixels:
    """One line of text. If it is wider than `room`, it is cut by an ellipsis, `start` of the way along.

    Layer names differ at their ends, so by default the end gets most of the room.
    """
    if len(text) > _LONGEST:
        text = f"{text[: _LONGEST // 2]}…{text[-_LONGEST // 2 :]}"
    glyphs = [_glyph(character, size, muted) for character in text]
    if room is not None and sum(glyph.shape[1] for glyph in glyphs) > room:
        dots = _glyph("…", size, muted)
        widths = np.array([glyph.shape[1] for glyph in glyphs])
        head = int((widths.cumsum() <= (room - dots.shape[1]) * start).sum())
        tail = int((widths[::-1].cumsum() <= room - dots.shape[1] - widths[:head].sum()).sum())
        glyphs = [*glyphs[:head], dots, *glyphs[len(glyphs) - tail :]]
    return np.concatenate(glyphs, axis=1)[:, :room] if glyphs else np.empty((line_height(size), 0), np.uint8)


def paragraph(text: str, size: int, room: int) -> list[Pixels]:
    """Muted text, broken at spaces into lines that fit."""
    whole = line(text, size, muted=True)
    if whole.shape[1] <= room or " " not in text:
        return [whole[:, :room]]
    words = text.split(" ")
    ends = np.cumsum([line(f"{word} ", size).shape[1] for word in words])
    count = min(max(1, int((ends <= room).sum())), len(words) - 1)
    return [line(" ".join(words[:count]), size, muted=True, room=room), *paragraph(" ".join(words[count:]), size, room)]


def numerals(numbers: NDArray[np.int64], size: int) -> Pixels:
    """Each number as a label, all of one size and flush left. A negative number is left blank."""
    digits = len(str(max(int(numbers.max()), 0)))
    lengths = 1 + (numbers[:, None] >= 10 ** np.arange(1, digits)).sum(axis=1)
    powers = lengths[:, None] - 1 - np.arange(digits)
    codes = np.where((powers >= 0) & (numbers[:, None] >= 0), numbers[:, None] // 10 ** powers.clip(0) % 10, 10)
    return _digits(size).take(codes, axis=0).transpose(0, 2, 1, 3).reshape(len(numbers), line_height(size), -1)


@cache
def _digits(size: int) -> Pixels:
    """The ten digits and a blank."""
    glyphs = [_glyph(digit, size, True) for digit in "0123456789"]
    atlas = np.full((11, line_height(size), max(glyph.shape[1] for glyph in glyphs)), PAPER, np.uint8)
    for cell, glyph in zip(atlas, glyphs, strict=False):
        cell[:, : glyph.shape[1]] = glyph
    return atlas


@lru_cache(maxsize=16384)
def _glyph(character: str, size: int, muted: bool) -> Pixels:
    # Right-to-left letters need shaping. Set one by one they would spell something else.
    if character.isprintable() and unicodedata.bidirectional(character) not in ("R", "AL"):
        for name in _FONTS:
            ink = _rasterise(character, name, size)
            if character == " " or (ink.any() and not np.array_equal(ink, _rasterise(_NO_GLYPH, name, size))):
                return (PAPER + ink / 255 * (SHADES - 1) * (0.8 if muted else 1)).round().astype(np.uint8)
    return line(escape(character), size, muted=muted)


def _rasterise(character: str, name: str, size: int) -> Pixels:
    font = _font(name, size)
    left, _, right, _ = font.getbbox(character, anchor="ls")
    start = max(0, -int(left) - 1)
    image = Image.new("L", (max(1, start + max(round(font.getlength(character)), int(right) - 1)), line_height(size)))
    ImageDraw.Draw(image).text((start, size), character, fill=255, font=font, anchor="ls")
    return np.asarray(image)


@cache
def _font(name: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(__file__).with_name("fonts") / name, size, layout_engine=ImageFont.Layout.BASIC)
