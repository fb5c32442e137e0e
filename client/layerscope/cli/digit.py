"""Digits as MNIST has them: light on dark, 20 pixels tall, with the centre of mass in the middle of 28×28."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from layerscope.errors import InvalidInput

Plane = NDArray[Any]

_SIDE, _BOX, _STROKE = 28, 20, 2.4
_ZOOM = 8
_FAINTEST = 0.12


def drawn_digit() -> NDArray[np.uint8]:
    """A 3, of two arcs."""
    image = Image.new("L", (200, 200))
    pen = ImageDraw.Draw(image)
    pen.arc((48, 20, 146, 104), 205, 100, fill=255, width=19)
    pen.arc((40, 86, 156, 184), 258, 155, fill=255, width=19)
    return _centred(_boxed(np.asarray(image) / 255))


def as_mnist(grey: Plane, name: str) -> tuple[NDArray[np.uint8], list[str]]:
    """The digit in a picture of values from 0 to 1, and what was done to it."""
    steps = ["made grey"]
    ground = np.median(np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]]))
    middle = np.median(grey)
    if max(ground, middle) < 0.5 and grey.max() - middle > 1.5 * (middle - grey.min()):
        grey = 1 - grey
    else:
        steps.append("inverted")
    # What runs along the picture's edge is mostly the table, so it has no say in which mark is the digit.
    ink, inner = _ink(grey, "maximum"), _ink(grey, "edge")
    if (peak := inner.max()) < _FAINTEST:
        raise InvalidInput(f"{name!r} shows no digit; use a picture of one dark digit on plain paper")
    ink, inner = (np.clip((each / peak - 0.25) / 0.45, 0, 1) for each in (ink, inner))
    ink = _boxed(ink * _heaviest_mark(ink, inner))
    steps += ["cleared of its background", "cropped to the largest mark"]
    # A stroke's width is twice its area over its outline.
    width = 2 * ink.sum() / np.hypot(*np.gradient(np.pad(ink, 1))).sum()
    if (lack := int((_STROKE * _ZOOM - width) / 2)) > 1:
        ink = _boxed(_spread(np.pad(ink, 2 * lack), lack, np.max))
        steps.append("thickened")
    return _centred(ink), [*steps, f"and centred in {_SIDE}×{_SIDE} pixels"]


def _ink(grey: Plane, beyond: Literal["maximum", "edge"]) -> Plane:
    """How much darker than the paper each pixel is. `beyond` says how the picture goes on past its edge."""
    reach = min(grey.shape) // 6
    padded = np.pad(grey, 2 * reach, beyond)
    # A closing fills in every stroke, and leaves the paper with its shadows.
    paper = _spread(_spread(padded, reach, np.max), reach, np.min)
    ink: Plane = (paper - grey) / np.maximum(paper, paper.max() / 2 + 1e-6)
    return ink


def _spread(plane: Plane, reach: int, pick: Callable[..., Plane]) -> Plane:
    """The greatest or least value within `reach` of each pixel that is at least that far from the edge."""
    for axis in (0, 1):
        plane = pick(sliding_window_view(plane, 2 * reach + 1, axis), axis=-1)
    return plane


def _heaviest_mark(ink: Plane, weights: Plane) -> Plane:
    """A mask that leaves out specks. Strokes that nearly touch count as one mark."""
    step = max(ink.shape) // 96 + 1
    near = _spread(np.pad(ink > 0.3, 3 * step), 3 * step, np.max)[::step, ::step]
    marks = Image.fromarray(-near.astype(np.int32)).copy()
    for label, (y, x) in enumerate(np.argwhere(near).tolist(), 1):
        if marks.getpixel((x, y)) == -1:
            ImageDraw.floodfill(marks, (x, y), label)
    labels = np.asarray(marks).repeat(step, 0).repeat(step, 1)[: ink.shape[0], : ink.shape[1]]
    mask: Plane = labels == np.bincount(labels.ravel(), weights.ravel())[1:].argmax() + 1
    return mask


def _boxed(ink: Plane) -> Plane:
    """Cropped to the ink, with its longer side as long as the zoomed box."""
    image = Image.fromarray((ink * 255).astype(np.uint8))
    image = image.crop(Image.fromarray(ink > 0.3).getbbox())
    width, height = (max(1, round(side * _BOX * _ZOOM / max(image.size))) for side in image.size)
    boxed: Plane = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR)) / 255
    return boxed


def _centred(ink: Plane) -> NDArray[np.uint8]:
    side = _SIDE * _ZOOM
    centre = [np.average(np.arange(ink.shape[axis]), weights=ink.sum(1 - axis)) for axis in (0, 1)]
    top, left = (int(np.clip(side / 2 - at, 0, side - size)) for at, size in zip(centre, ink.shape, strict=True))
    sheet = np.zeros((side, side))
    sheet[top : top + ink.shape[0], left : left + ink.shape[1]] = ink
    small = sheet.reshape(_SIDE, _ZOOM, _SIDE, _ZOOM).mean((1, 3))
    digit: NDArray[np.uint8] = np.round(small * 255 / small.max()).astype(np.uint8)
    return digit
