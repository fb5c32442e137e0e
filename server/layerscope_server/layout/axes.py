"""Gives each axis of a tensor its letter, once the channel axis is known."""

from functools import lru_cache
from typing import Literal, NamedTuple

from torch import Size

from layerscope.views.subject import Patches
from layerscope_server.layout.types import Anchor

_SPACE = {1: "L", 2: "HW", 3: "DHW"}


class Layout(NamedTuple):
    axes: str
    """A letter for each axis, as `Result.layout` in the contract."""
    patches: Patches | None = None
    shared: bool = False
    """Known not to depend on the batch, as a table of positions does not."""


class Growth(NamedTuple):
    """How a tensor changed when the batch grew."""

    kind: Literal["samples", "multiple", "none"]
    axis: int | None = None


class Sizes(NamedTuple):
    """The lengths that axes are known by, at one point of a pass."""

    batch: int | None
    sequence_first: bool
    text: int | None
    """The tokens of the input."""
    tokens: int | None
    """The latest token axis."""
    space: tuple[int, ...] = ()
    """The latest feature map."""


def _batch_axis(
    shape: Size, found: Anchor | None, channel: int | None, growth: Growth | None, sizes: Sizes
) -> int | None:
    if growth:
        return growth.axis
    if found and (found.batch is not None or found.unbatched):
        return found.batch
    leading = range(min(len(shape), 2 if sizes.sequence_first else 1))
    fitting = [axis for axis in leading if axis != channel and shape[axis] == sizes.batch]
    return fitting[0] if len(fitting) == 1 else None


def _others(lengths: tuple[int, ...], after_channels: bool, sizes: Sizes) -> str:
    """Letters for the axes that are neither batch nor channel."""
    if len(lengths) == 1:
        return "L" if after_channels and lengths[0] not in (sizes.text, sizes.tokens) else "T"
    if after_channels:
        return _SPACE.get(len(lengths), "?" * len(lengths))
    if len(lengths) == len(sizes.space) > 1:
        (h, w), (rows, columns) = lengths[-2:], sizes.space[-2:]
        heads = sizes.tokens in lengths and h != w and lengths != sizes.space
        if abs(h * columns - w * rows) <= max(h, w, rows, columns) and not heads:
            return _SPACE[len(lengths)]
    if len(lengths) == 2 and lengths.count(sizes.tokens or -1) == 1:
        return "TX" if lengths[0] == sizes.tokens else "XT"
    return "?" * len(lengths)


@lru_cache(maxsize=4096)
def letters(
    shape: Size, floats: bool, found: Anchor | None, channel: int | None, growth: Growth | None, sizes: Sizes
) -> str:
    if found and found.axes:
        return found.axes
    axes = ["?"] * len(shape)
    if (batch := _batch_axis(shape, found, channel, growth, sizes)) is not None:
        axes[batch] = "N" if (growth.kind == "samples" if growth else shape[batch] == sizes.batch) else "B"
    elif growth and len(shape) > 1 and shape[0] == 1:
        axes[0] = "X"  # It is broadcast over the batch.
    elif not (growth or (found and found.unbatched) or (channel == 0 and len(shape) == 1)):
        # One of the axes left may be the batch, so none of them can be named.
        return "".join("C" if axis == channel else "?" for axis in range(len(shape)))
    rest = [axis for axis, letter in enumerate(axes) if letter == "?" and axis != channel]
    if channel is not None and axes[channel] == "?":
        axes[channel] = "C"
        others = _others(tuple(shape[axis] for axis in rest), all(axis > channel for axis in rest), sizes)
    elif len(rest) == 1 and axes != ["?"]:
        others = "T" if shape[rest[0]] == sizes.text or not floats else "C"
    else:
        others = "?" * len(rest)
    for axis, letter in zip(rest, others, strict=True):
        axes[axis] = letter
    return "".join(axes)
