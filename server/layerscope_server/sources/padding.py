"""Follows which padding mask goes with each tensor of a pass.

An encoder-decoder model has two sequences, which may be equally long, so a shape cannot tell. A tensor is the
encoder's if the encoder was given it or made it, or if a leaf made it from such a tensor, as cross-attention's keys.
"""

from collections.abc import MutableMapping
from typing import NamedTuple

import torch
from torch.utils.weak import WeakIdKeyDictionary

from layerscope_models.loaders.hf_halves import Halves, find_halves
from layerscope_server.capture.hooks import Call
from layerscope_server.inputs.batch import Batch


class Masks(NamedTuple):
    """Each is samples × tokens, and False at padding."""

    tokens: torch.Tensor | None
    keys: torch.Tensor | None
    """Of the tokens that are attended to, should the tensor be an attention map."""


class OneSequence:
    def __init__(self, masks: Masks) -> None:
        self._masks = masks

    def enter(self, call: Call) -> None:
        pass

    def leave(self, call: Call) -> None:
        pass

    def masks(self, tensor: torch.Tensor) -> Masks:
        return self._masks

    def replace(self, old: torch.Tensor, new: torch.Tensor) -> None:
        pass


class TwoSequences:
    def __init__(self, halves: Halves, batch: Batch) -> None:
        self._encoders, mask = halves.encoders, halves.decoder_mask
        self._encoding, self._decoding = Masks(batch.mask, batch.mask), Masks(mask, mask)
        self._crossing = Masks(mask, batch.mask)
        self._known: MutableMapping[torch.Tensor, Masks] = WeakIdKeyDictionary()
        self._decoder_keywords = halves.decoder_keywords
        self._stack: list[tuple[Call, Masks]] = []
        """Each running call, with the masks of what it makes."""

    def enter(self, call: Call) -> None:
        if not call.site.path:
            for keys, tensor in call.inputs:
                self._note(tensor, self._decoding if self._decoder_keywords.intersection(keys[:1]) else self._encoding)
        around = self._stack[-1][1] if self._stack else self._decoding
        given = [(tensor, self._note(tensor, around)) for _, tensor in call.inputs]
        if around is self._encoding or call.site.module in self._encoders:
            made = self._encoding
        elif any(masks is self._encoding and tensor.is_floating_point() for tensor, masks in given):
            made = self._crossing
        else:
            made = around if call.site.op else self._decoding
        self._stack.append((call, made))

    def leave(self, call: Call) -> None:
        while (top := self._stack.pop())[0] is not call:  # Calls above it raised, and the model caught that.
            pass
        made = top[1]
        source = self.masks(call.inputs[0][1]) if call.leaf and call.inputs else self._decoding
        if made is not self._encoding and source is not self._decoding:
            made = source
        for _, tensor in call.outputs:
            self._note(tensor, made)

    def masks(self, tensor: torch.Tensor) -> Masks:
        return self._note(tensor, self._decoding)

    def replace(self, old: torch.Tensor, new: torch.Tensor) -> None:
        self._note(new, self.masks(old))

    def _note(self, tensor: torch.Tensor, masks: Masks) -> Masks:
        """What was noted of a tensor first stands."""
        return self._known.setdefault(tensor, masks)


def follow_padding(model: torch.nn.Module, batch: Batch) -> OneSequence | TwoSequences:
    if halves := find_halves(model, batch.feed):
        return TwoSequences(halves, batch)
    return OneSequence(Masks(batch.mask, batch.mask))
