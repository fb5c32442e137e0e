"""The two halves of a transformers encoder-decoder model, which may lie inside someone's own module."""

from dataclasses import dataclass

import torch
from torch import nn

from layerscope_models.loaded import Feed

# What the library's `get_encoder` and `get_decoder` look for. Someone's own wrapper has no such methods.
_ENCODERS, _DECODERS = {"encoder", "text_encoder"}, {"decoder", "text_decoder"}


@dataclass(frozen=True)
class Halves:
    encoders: frozenset[nn.Module]
    decoder_keywords: frozenset[str]
    """The arguments of the call that are about the decoder's tokens."""
    decoder_mask: torch.Tensor | None
    """Samples × the decoder's tokens, False at padding."""


def find_halves(model: nn.Module, feed: Feed) -> Halves | None:
    """None unless the call gives a decoder tokens of its own."""
    if not feed.kwargs.keys() & {"decoder_input_ids", "decoder_inputs_embeds"}:
        return None
    encoders = frozenset(each for path, each in model.named_modules() if _is_encoder(path.split(".")))
    keywords = frozenset(key for key in feed.kwargs if key.startswith("decoder_") or key == "labels")
    given = feed.kwargs.get("decoder_attention_mask")
    return Halves(encoders, keywords, given != 0 if isinstance(given, torch.Tensor) and given.dim() == 2 else None)


def _is_encoder(path: list[str]) -> bool:
    """BERT calls its stack of layers "encoder" even where it is the decoder."""
    return path[-1] in _ENCODERS and _DECODERS.isdisjoint(path)
