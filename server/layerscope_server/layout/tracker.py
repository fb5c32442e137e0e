"""Follows the axes of every tensor through one pass.

A standard module's type gives its channel axis. Any other tensor takes it from the tensors around it: the same
memory, then the same shape, then the same channel count. The other axes follow from where the channels are.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from weakref import ref

import torch
from torch import Size

from layerscope_server.capture.attention import ATTENTION
from layerscope_server.capture.hooks import Call
from layerscope_server.layout.axes import Growth, Layout, letters
from layerscope_server.layout.history import History
from layerscope_server.layout.traits import Traits
from layerscope_server.layout.types import Anchor, anchor, normalises_last_axis
from layerscope_server.naming.names import Keys, tensor_name
from layerscope_server.naming.nested import Found

_MOVES_AXES = ("permute", "transpose", "rearrange", "reshape", "view", "einsum", "matmul", "bmm", "flatten", "shuffle")
_SCORES = "CTX"  # Attention has heads for its channels and queries for its tokens.
_LAST_OF_THREE = Anchor(2)


@dataclass(slots=True)
class _Seen:
    tensor: torch.Tensor
    layout: Layout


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
        self._traits = traits
        self._history = History(traits, batch, tokens)
        self._input_axes = input_axes or {}
        self._growth = growth
        self._latest: list[_Seen] = []
        self._inputs: dict[Call, list[_Seen]] = {}
        self._earlier: dict[int, tuple[ref[torch.Tensor], Layout]] = {}  # The tensors that their shape does not tell.

    @property
    def batch(self) -> int | None:
        return self._history.sizes.batch

    def enter(self, call: Call) -> list[Layout]:
        layouts = self._follow(call, True, call.inputs, self._latest)
        self._inputs[call] = self._latest if layouts else []
        return layouts

    def leave(self, call: Call) -> list[Layout]:
        inputs = self._inputs.pop(call)
        if call.site.op == ATTENTION:  # No later tensor follows from it.
            shape = call.outputs[0][1].shape
            axes = ("N" if shape[0] == self.batch else "B") + _SCORES
            return [Layout(axes, self._history.patches(shape, axes))]
        return self._follow(call, False, call.outputs, inputs if call.leaf else self._latest + inputs)

    def _follow(self, call: Call, is_input: bool, found: Found, near: list[_Seen]) -> list[Layout]:
        seen, layouts = [], []
        for keys, tensor in found:
            seen.append(each := self._see(call, is_input, keys, tensor, near))
            layouts.append(each.layout)
        self._latest = seen or self._latest
        return layouts

    def _see(self, call: Call, is_input: bool, keys: Keys, tensor: torch.Tensor, near: list[_Seen]) -> _Seen:
        history = self._history
        for each in near:
            if each.tensor is tensor and "?" not in each.layout.axes and len(each.layout.axes) == tensor.dim():
                if not self._growth and history.sizes.batch is not None:
                    return each
                near = [each]
                break
        if tensor.is_nested or tensor.layout != torch.strided:
            return _Seen(tensor, Layout("?" * tensor.dim()))
        if is_input and not call.site.path and id(tensor) in self._input_axes:
            return _Seen(tensor, Layout(self._input_axes[id(tensor)]))
        if (earlier := self._earlier.get(id(tensor))) and earlier[0]() is tensor:
            near = [_Seen(tensor, earlier[1]), *near]
        shape, floats = tensor.shape, tensor.is_floating_point()
        growth = self._growth.get(tensor_name(call.site.name, call.number, is_input, keys)) if self._growth else None
        if found := self._anchor(call, is_input, keys, tensor, near):
            self._check_batch(found, shape, growth)
        elif floats and history.fits_scores(shape) and (scores := self._scores(call, is_input, tensor, near, growth)):
            return _Seen(tensor, scores)
        channel = found.channel if found else self._channel(call, is_input, tensor, near) if floats else None
        axes = letters(shape, floats, found, channel, growth, history.sizes)
        history.add(tensor, shape, axes, anchored=bool(found))
        layout = Layout(axes, history.patches(shape, axes), bool(growth and growth.kind == "none"))
        if "C" in axes and shape.count(shape[axes.index("C")]) > 1:
            self._earlier[id(tensor)] = ref(tensor), layout
        return _Seen(tensor, layout)

    def _anchor(self, call: Call, is_input: bool, keys: Keys, tensor: torch.Tensor, near: list[_Seen]) -> Anchor | None:
        if is_input and not call.site.path:
            found = anchor(self._traits.first_layer, tensor.shape, (), True) if tensor is call.inputs[0][1] else None
            # The first layer's own idea of the batch is no evidence: the model may reshape its input first.
            return Anchor(found.channel) if found and not found.unbatched else None
        found = anchor(call.site.module, tensor.shape, keys, is_input)
        if found == _LAST_OF_THREE and near and _mixes_tokens(near[0], tensor, is_input):
            return Anchor(1, axes="NCT")
        return found

    def _check_batch(self, found: Anchor, shape: Size, growth: Growth | None) -> None:
        if found.batch is not None and self._history.sizes.batch is None:
            self._history.sizes = self._history.sizes._replace(batch=shape[found.batch])
        if growth and growth.kind == "samples" and (found.unbatched or found.batch not in (None, growth.axis)):
            self.contradicted = self.contradicted or found.axes != "BC"

    def _scores(
        self, call: Call, is_input: bool, tensor: torch.Tensor, near: list[_Seen], growth: Growth | None
    ) -> Layout | None:
        """None if it holds features after all. Scores stay out of the history, where they would pass for a map."""
        shape, history = tensor.shape, self._history
        if history.fits_heads(shape):
            if self._growth is None:
                return Layout(letters(shape, True, None, None, growth, history.sizes))  # A survey can tell.
            if not _gives_scores(call, is_input, tensor, near):
                return None
        axes = letters(shape, True, None, 1, growth, history.sizes)[0] + _SCORES
        layout = Layout(axes, history.patches(shape, axes), bool(growth and growth.kind == "none"))
        self._earlier[id(tensor)] = ref(tensor), layout
        return layout

    def _channel(self, call: Call, is_input: bool, tensor: torch.Tensor, near: list[_Seen]) -> int | None:
        shape, strides = tensor.shape, tensor.stride()
        for seen in near:
            other, layout = seen.tensor, seen.layout
            if 0 <= (at := layout.axes.find("C")) < other.dim() and other.data_ptr() == tensor.data_ptr():
                if other.shape == shape and other.stride() == strides:
                    return at
                step = other.shape[at], other.stride(at)
                if len(axes := [i for i, each in enumerate(zip(shape, strides, strict=True)) if each == step]) == 1:
                    return axes[0]
        known = self._history.channels.get(shape, {})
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
        return self._history.channel_by_size(shape)
