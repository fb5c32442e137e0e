"""What the shapes of a pass so far say about the next one."""

from itertools import islice

import torch
from torch import Size

from layerscope.views.subject import Patches
from layerscope_server.layout.axes import Sizes
from layerscope_server.layout.traits import Traits

_RECENT_SHAPES = 12


def _splits_into_heads(tokens: Size, shape: Size) -> bool:
    """Whether `shape` is batch × tokens × features with the features split in two."""
    if (len(tokens), len(shape)) != (3, 4):
        return False
    return shape[1:].numel() == tokens[1:].numel() and tokens[1] in shape[1:3] and tokens[2] not in shape[1:]


class History:
    def __init__(self, traits: Traits, batch: int | None, tokens: int | None) -> None:
        self.sizes = Sizes(batch, traits.sequence_first, tokens, tokens)
        self.channels: dict[Size, dict[int, tuple[int, ...]]] = {}
        """The axes that have held the channels of each shape, with the strides that it had then. The latest is last."""
        self._traits = traits
        self._lengths = {tokens} if tokens else set()
        self._widths: set[int] = set()
        """The lengths of the token axes so far, and of the channel axes beside them."""
        self._maps: set[tuple[int, ...]] = set()
        """The sides of the feature maps that a module's type vouches for."""
        self._grids: dict[int, tuple[int, int]] = {}

    def add(self, tensor: torch.Tensor, shape: Size, axes: str, *, anchored: bool) -> None:
        if (channel := axes.find("C")) >= 0:
            known = self.channels[shape] = self.channels.pop(shape, {})
            known[channel] = tensor.stride()
        if (at := axes.find("T")) >= 0:
            if shape[at] != self.sizes.tokens:
                self.sizes = self.sizes._replace(tokens=shape[at])
            if len(axes) == 3 and channel >= 0:
                self._lengths.add(shape[at])
                self._widths.add(shape[channel])
        elif "H" in axes:
            space = tuple([length for length, letter in zip(shape, axes, strict=True) if letter in "DHW"])
            if anchored:
                self._maps.add(space)
            if space != self.sizes.space and space[-2:] != (1, 1):
                self.sizes = self.sizes._replace(space=space)
                if len(space) == 2:
                    self._grids[space[0] * space[1]] = (space[0], space[1])

    def fits_scores(self, shape: Size) -> bool:
        """Whether it could be batch × heads × queries × keys."""
        if len(shape) != 4 or shape[3] == 1 or not self._lengths:
            return False
        return self._lengths.issuperset(shape[2:]) and shape[2:] not in self._maps

    def fits_heads(self, shape: Size) -> bool:
        """Whether its last axis could be the features of one head."""
        return not self._widths.isdisjoint((shape[1] * shape[3], shape[2] * shape[3]))

    def channel_by_size(self, shape: Size) -> int | None:
        """For a new shape: one made by joining, splitting, resizing or reordering a recent tensor."""
        for other in islice(reversed(self.channels), _RECENT_SHAPES):
            for at in self.channels[other]:
                if len(other) == len(shape) > 2 and shape[:at] + shape[at + 1 :] == other[:at] + other[at + 1 :]:
                    return at
                if at == 2 and _splits_into_heads(other, shape):
                    return 3
                if len(shape) > 2 and shape[1:].count(other[at]) == 1 and shape[2:].count(self.sizes.tokens or -1) < 2:
                    axis = shape.index(other[at], 1)
                    return axis if axis in (1, len(shape) - 1) else None
                if len(other) == len(shape) > 3 and shape[at] == other[at] and at == 1:
                    return at
        return None

    def patches(self, shape: Size, axes: str) -> Patches | None:
        """The grid that its tokens fold into, if they are the patches of a feature map."""
        if "T" not in axes or "B" in axes or not self._grids or not self._traits.ordered_patches:
            return None
        count = shape[axes.index("T")]
        if count == self.sizes.text:
            return None
        for prefix in (self._traits.prefix_tokens, 0):
            if grid := self._grids.get(count - prefix):
                return Patches(prefix, *grid)
        rows, columns = self.sizes.space[-2:]
        while self._traits.merges_patches and rows * columns > max(count, 1):
            rows, columns = (rows + 1) // 2, (columns + 1) // 2
            if rows * columns == count:
                return Patches(0, rows, columns)
        return None
