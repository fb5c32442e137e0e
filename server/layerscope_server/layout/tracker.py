"""Follows the axes of every tensor through one pass.

A standard module's type gives its channel axis. Any other tensor takes it from the tensors around it: the same
memory, then the same shape, then the same channel count. The other axes follow from where the channels are.
"""

from collections.abc import Mapping
from itertools import islice
from typing import Literal, NamedTuple
from weakref import ref

import torch
from torch import Size

from layerscope.views.subject import Patches
from layerscope_server.capture.attention import ATTENTION
from layerscope_server.capture.hooks import Call
from layerscope_server.layout.traits import Traits
from layerscope_server.layout.types import Anchor, anchor, normalises_last_axis
from layerscope_server.naming.names import Keys, tensor_name

_SPACE = {1: "L", 2: "HW", 3: "DHW"}
_MOVES_AXES = ("permute", "transpose", "rearrange", "reshape", "view", "einsum", "matmul", "bmm", "flatten", "shuffle")
_SCORES = "CTX"  # Attention has heads for its channels and queries for its tokens.
_RECENT_SHAPES = 12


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


class _Seen(NamedTuple):
    tensor: torch.Tensor
    layout: Layout


def _splits_into_heads(tokens: Size, shape: Size) -> bool:
    """Whether `shape` is batch × tokens × features with the features split in two."""
    if (len(tokens), len(shape)) != (3, 4):
        return False
    return shape[1:].numel() == tokens[1:].numel() and tokens[1] in shape[1:3] and tokens[2] not in shape[1:]


def _mixes_tokens(before: _Seen, tensor: torch.Tensor, is_input: bool) -> bool:
    """Whether a linear layer works along the token axis, as in MLP-Mixer, and so leaves the channels where they are."""
    if not is_input:
        return before.layout.axes == "NCT"
    if before.layout.axes not in ("NTC", "NCT") or before.tensor.data_ptr() != tensor.data_ptr():
        return False
    at = before.layout.axes.index("T")
    return tensor.shape[2] > 1 and (before.tensor.shape[at], before.tensor.stride(at)) == (
        tensor.shape[2],
        tensor.stride(2),
    )


def _keeps_axes(call: Call) -> bool:
    """Whether an output of the same shape as its input has the same axes. A model's own module may do anything."""
    known = call.site.op or (call.leaf and type(call.site.module).__module__.startswith("torch.nn."))
    return bool(known) and not any(word in call.site.type.lower() for word in _MOVES_AXES)


def _gives_scores(call: Call, is_input: bool, tensor: torch.Tensor, near: list[_Seen]) -> bool:
    """Whether it is a product that sums over the channels, or has come from one by steps that keep the axes."""
    if not is_input and call.site.op == "matmul" and len(near) == 2:
        return near[0].layout.axes[-1:] == "C" == near[1].layout.axes[-2:-1]
    keeps = not is_input and _keeps_axes(call)
    return any(each.layout.axes[1:] == _SCORES and (keeps or each.tensor is tensor) for each in near)


class Tracker:
    """`batch` and `tokens` are the sizes of those axes, if known. `growth`, from a survey, settles the batch."""

    def __init__(
        self,
        traits: Traits,
        batch: int | None,
        tokens: int | None = None,
        input_axes: Mapping[int, str] | None = None,
        growth: Mapping[str, Growth] | None = None,
    ) -> None:
        self.contradicted = False
        """A module's own batch axis is not the one that grew."""
        self.batch = batch
        self._traits = traits
        self._text = self._tokens = tokens
        self._input_axes = input_axes or {}
        self._growth = growth
        self._latest: list[_Seen] = []
        self._inputs: dict[Call, list[_Seen]] = {}
        self._shapes: dict[Size, dict[int, tuple[int, ...]]] = {}  # The channel axes of each shape, with their strides.
        self._earlier: dict[int, tuple[ref[torch.Tensor], Layout]] = {}  # The tensors that their shape does not tell.
        self._lengths = {tokens} if tokens else set()
        self._widths: set[int] = set()
        """The lengths of the token axes so far, and of the channel axes beside them."""
        self._maps: set[Size] = set()  # The sides of the feature maps that a module's type vouches for.
        self._space: tuple[int, ...] = ()
        self._grids: dict[int, tuple[int, int]] = {}

    def enter(self, call: Call) -> list[Layout]:
        seen = self._inputs[call] = [self._see(call, True, *each, self._latest) for each in call.inputs]
        self._latest = seen or self._latest
        return [each.layout for each in seen]

    def leave(self, call: Call) -> list[Layout]:
        inputs = self._inputs.pop(call)
        if call.site.op == ATTENTION:  # No later tensor follows from it.
            shape = call.outputs[0][1].shape
            axes = ("N" if shape[0] == self.batch else "B") + _SCORES
            return [Layout(axes, self._patches(shape, axes))]
        near = inputs if call.leaf else self._latest + inputs
        seen = [self._see(call, False, *each, near) for each in call.outputs]
        self._latest = seen or self._latest
        return [each.layout for each in seen]

    def _see(self, call: Call, is_input: bool, keys: Keys, tensor: torch.Tensor, near: list[_Seen]) -> _Seen:
        for each in near:
            if each.tensor is tensor and "?" not in each.layout.axes and len(each.layout.axes) == tensor.dim():
                if not self._growth and self.batch is not None:
                    return each
                near = [each]
                break
        if tensor.is_nested or tensor.layout != torch.strided:
            return _Seen(tensor, Layout("?" * tensor.dim()))
        shape, module = tensor.shape, call.site.module
        if (earlier := self._earlier.get(id(tensor))) and earlier[0]() is tensor:
            near = [_Seen(tensor, earlier[1]), *near]
        if is_input and not call.site.path:
            if id(tensor) in self._input_axes:
                return _Seen(tensor, Layout(self._input_axes[id(tensor)]))
            found = anchor(self._traits.first_layer, shape, (), True) if tensor is call.inputs[0][1] else None
            # The first layer's own idea of the batch is no evidence: the model may reshape its input first.
            found = Anchor(found.channel) if found and not found.unbatched else None
        else:
            found = anchor(module, shape, keys, is_input)
            if found == Anchor(2) and near and _mixes_tokens(near[0], tensor, is_input):
                found = Anchor(1, axes="NCT")
        if found and found.batch is not None and self.batch is None:
            self.batch = shape[found.batch]
        growth = self._growth and self._growth.get(tensor_name(call.site.name, call.number, is_input, keys))
        if not found and (scores := self._scores(call, is_input, tensor, near, growth or None)):
            return _Seen(tensor, scores)
        channel = found.channel if found else self._channel(call, is_input, tensor, near)
        axes = self._label(tensor, found, channel, growth or None)
        if found and axes[2:] == "HW":
            self._maps.add(shape[2:])
        self._remember(tensor, axes)
        layout = Layout(axes, self._patches(shape, axes), bool(growth and growth.kind == "none"))
        if "C" in axes and shape.count(shape[axes.index("C")]) > 1:
            self._earlier[id(tensor)] = ref(tensor), layout
        return _Seen(tensor, layout)

    def _scores(
        self, call: Call, is_input: bool, tensor: torch.Tensor, near: list[_Seen], growth: Growth | None
    ) -> Layout | None:
        """The layout, if it is batch × heads × queries × keys. It says nothing of other tensors of that shape."""
        shape, sides = tensor.shape, tensor.shape[2:]
        if len(sides) != 2 or not self._lengths.issuperset(sides) or sides in self._maps:
            return None
        if sides[1] == 1 or not tensor.is_floating_point():
            return None
        if not self._widths.isdisjoint((shape[1] * shape[3], shape[2] * shape[3])):  # It may be features in heads.
            if self._growth is None:
                return Layout(self._label(tensor, None, None, growth))
            if not _gives_scores(call, is_input, tensor, near):
                return None
        axes = self._label(tensor, None, 1, growth)[0] + _SCORES
        layout = Layout(axes, self._patches(shape, axes), bool(growth and growth.kind == "none"))
        self._earlier[id(tensor)] = ref(tensor), layout
        return layout

    def _channel(self, call: Call, is_input: bool, tensor: torch.Tensor, near: list[_Seen]) -> int | None:
        shape, strides = tensor.shape, tensor.stride()
        if not tensor.is_floating_point():
            return None
        for other, layout in near:
            if 0 <= (at := layout.axes.find("C")) < other.dim() and other.data_ptr() == tensor.data_ptr():
                if other.shape == shape and other.stride() == strides:
                    return at
                step = other.shape[at], other.stride(at)
                if len(axes := [i for i, each in enumerate(zip(shape, strides, strict=True)) if each == step]) == 1:
                    return axes[0]
        known = self._shapes.get(shape, {})
        ambiguous = any(shape[1:].count(shape[at]) > 1 for at in known)
        if (ambiguous or not known) and normalises_last_axis(call.site.module, shape):
            return len(shape) - 1
        if len(known) == 1 and not ambiguous:
            return next(iter(known))
        if known:
            # The shape cannot tell. A copy of a transposed tensor looks just like the tensor itself.
            if not is_input and _keeps_axes(call):
                given = (each.layout.axes for each in near if each.tensor.shape == shape)
                if axes_in := next((each for each in given if "C" in each), None):
                    return axes_in.index("C")
            alike = [at for at, other in known.items() if other == strides]
            return alike[0] if len(alike) == 1 and not (ambiguous and tensor.is_contiguous()) else None
        return self._channel_by_size(shape)

    def _channel_by_size(self, shape: Size) -> int | None:
        """For a new shape: one made by joining, splitting, resizing or reordering a recent tensor."""
        for other in islice(reversed(self._shapes), _RECENT_SHAPES):
            for at in self._shapes[other]:
                rest = other[:at] + other[at + 1 :]
                if len(other) == len(shape) > 2 and shape[:at] + shape[at + 1 :] == rest:
                    return at
                if at == 2 and _splits_into_heads(other, shape):
                    return 3
                if len(shape) > 2 and shape[1:].count(other[at]) == 1 and shape[2:].count(self._tokens or -1) < 2:
                    axis = shape.index(other[at], 1)
                    return axis if axis in (1, len(shape) - 1) else None
                if len(other) == len(shape) > 3 and shape[at] == other[at] and at == 1:
                    return at
        return None

    def _batch_axis(self, shape: Size, found: Anchor | None, channel: int | None, growth: Growth | None) -> int | None:
        if growth:
            if found and growth.kind == "samples" and (found.unbatched or found.batch not in (None, growth.axis)):
                self.contradicted = self.contradicted or found.axes != "BC"
            return growth.axis
        if found and (found.batch is not None or found.unbatched):
            return found.batch
        leading = range(min(len(shape), 2 if self._traits.sequence_first else 1))
        fitting = [axis for axis in leading if axis != channel and shape[axis] == self.batch]
        return fitting[0] if len(fitting) == 1 else None

    def _label(self, tensor: torch.Tensor, found: Anchor | None, channel: int | None, growth: Growth | None) -> str:
        shape = tensor.shape
        batch = self._batch_axis(shape, found, channel, growth)
        if found and found.axes:
            return found.axes
        axes = ["?"] * len(shape)
        if batch is not None:
            axes[batch] = "N" if (growth.kind == "samples" if growth else shape[batch] == self.batch) else "B"
        elif growth and len(shape) > 1 and shape[0] == 1:
            axes[0] = "X"  # It is broadcast over the batch.
        elif not (growth or (found and found.unbatched) or (channel == 0 and len(shape) == 1)):
            # One of the axes left may be the batch, so none of them can be named.
            return "".join("C" if axis == channel else "?" for axis in range(len(shape)))
        rest = [axis for axis, letter in enumerate(axes) if letter == "?" and axis != channel]
        if channel is not None and axes[channel] == "?":
            axes[channel] = "C"
            letters = self._others(tuple(shape[axis] for axis in rest), all(axis > channel for axis in rest))
        elif len(rest) == 1 and axes != ["?"]:
            letters = "T" if shape[rest[0]] == self._text or not tensor.is_floating_point() else "C"
        else:
            letters = "?" * len(rest)
        for axis, letter in zip(rest, letters, strict=True):
            axes[axis] = letter
        return "".join(axes)

    def _others(self, sizes: tuple[int, ...], after_channels: bool) -> str:
        """Letters for the axes that are neither batch nor channel."""
        if len(sizes) == 1:
            return "L" if after_channels and sizes[0] not in (self._text, self._tokens) else "T"
        if after_channels:
            return _SPACE.get(len(sizes), "?" * len(sizes))
        if len(sizes) == len(self._space) > 1:
            (h, w), (rows, columns) = sizes[-2:], self._space[-2:]
            heads = self._tokens in sizes and h != w and sizes != self._space
            if abs(h * columns - w * rows) <= max(h, w, rows, columns) and not heads:
                return _SPACE[len(sizes)]
        if len(sizes) == 2 and sizes.count(self._tokens or -1) == 1:
            return "TX" if sizes[0] == self._tokens else "XT"
        return "?" * len(sizes)

    def _remember(self, tensor: torch.Tensor, axes: str) -> None:
        shape = tensor.shape
        if "C" in axes:
            known = self._shapes[shape] = self._shapes.pop(shape, {})
            known[axes.index("C")] = tensor.stride()
        if "T" in axes:
            self._tokens = shape[axes.index("T")]
            if len(axes) == 3 and "C" in axes:
                self._lengths.add(self._tokens)
                self._widths.add(shape[axes.index("C")])
        elif "H" in axes and (space := tuple(n for n, a in zip(shape, axes, strict=True) if a in "DHW"))[-2:] != (1, 1):
            self._space = space
            if len(space) == 2:
                self._grids[space[0] * space[1]] = (space[0], space[1])

    def _patches(self, shape: Size, axes: str) -> Patches | None:
        if "T" not in axes or "B" in axes or not self._grids or not self._traits.ordered_patches:
            return None
        count = shape[axes.index("T")]
        if count == self._text:
            return None
        for prefix in (self._traits.prefix_tokens, 0):
            if grid := self._grids.get(count - prefix):
                return Patches(prefix, *grid)
        rows, columns = self._space[-2:]
        while self._traits.merges_patches and rows * columns > max(count, 1):
            rows, columns = (rows + 1) // 2, (columns + 1) // 2
            if rows * columns == count:
                return Patches(0, rows, columns)
        return None
