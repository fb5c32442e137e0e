"""A blank input that a model accepts, for a summary that was given none."""

from collections.abc import Callable, Iterator

import torch
from torch import nn
from torch.nn.modules.conv import _ConvNd

from layerscope.errors import InvalidInput, ModelError
from layerscope_models.loaded import Feed
from layerscope_server.capture.passes import Pass
from layerscope_server.capture.resident import Resident
from layerscope_server.inputs.batch import Batch, place
from layerscope_server.layout.survey import traits

_SIDES = {1: (1024, 128, 16_000), 2: (224, 32, 28, 64, 96, 128, 256, 299, 384), 3: (32, 16, 64)}
_TOKENS = 8


def _guesses(layer: nn.Module, sequence_first: bool) -> Iterator[torch.Tensor]:
    """Inputs that suit a model's first layer."""
    sequence = (_TOKENS, 1) if sequence_first else (1, _TOKENS)
    if isinstance(layer, _ConvNd):
        dims = len(layer.kernel_size)
        yield from (torch.zeros(1, layer.in_channels, *[side] * dims) for side in _SIDES[dims])
    elif isinstance(layer, nn.Embedding | nn.EmbeddingBag):
        yield torch.zeros(sequence, dtype=torch.int64)
    elif isinstance(layer, nn.RNNBase):
        yield torch.zeros(*sequence, layer.input_size)
    elif isinstance(layer, nn.Linear):
        yield from (torch.zeros(*lead, layer.in_features) for lead in ((1,), sequence))
    elif isinstance(layer, nn.MultiheadAttention):
        yield torch.zeros(*sequence, layer.embed_dim)


def blank_batch(resident: Resident, check: Callable[[], None]) -> Batch:
    if resident.loaded.example:
        return place(resident, Batch(resident.loaded.example(), size=1))
    known, failure = traits(resident), ""
    # A guess would fix a lazy module's shapes for good.
    for guess in () if resident.lazy else _guesses(known.first_layer, known.sequence_first):
        batch = place(resident, Batch(Feed((guess,))))
        try:
            Pass(resident, check).run(batch.feed)
        except ModelError as error:
            failure = failure or str(error)
        else:
            return batch
    remedy = f"pass an input to summary, or state `input_shape` in the settings of {resident.name}"
    if failure:
        raise ModelError(f"{failure.rpartition('; ')[0]}; that was on a guessed input, so {remedy}")
    raise InvalidInput(f"the input of {resident.name} cannot be guessed; {remedy}")
