"""What a module's type says about the axes of the tensors that it takes and gives."""

from typing import NamedTuple

from torch import Size, nn
from torch.nn.modules.conv import _ConvNd

from layerscope_server.naming.names import Keys


class Anchor(NamedTuple):
    channel: int
    batch: int | None = None
    """Where the module itself expects its batch. Modules that work on the last axis alone do not say."""
    unbatched: bool = False
    axes: str = ""
    """The whole layout, where the type gives it."""


_POOLS = {
    getattr(nn, f"{stem}{dims}d"): dims
    for stem in ("MaxPool", "AvgPool", "AdaptiveAvgPool", "AdaptiveMaxPool", "LPPool")
    for dims in (1, 2, 3)
}
"""How many space axes each has."""
_CHANNELS_FIRST = Anchor(1, 0)
_NORMS = (nn.modules.batchnorm._NormBase, nn.GroupNorm)
_TRANSFORMER_LAYERS = (nn.TransformerEncoderLayer, nn.TransformerDecoderLayer)
_OWN_NORMS = (nn.LayerNorm.forward, nn.RMSNorm.forward)
SEQUENCE_MODULES = (nn.Embedding, nn.RNNBase, nn.MultiheadAttention, nn.LayerNorm, nn.RMSNorm)


def is_sequence_first(module: nn.Module) -> bool:
    return isinstance(module, nn.RNNBase | nn.MultiheadAttention) and not module.batch_first


def _channels_first(rank: int, space: int) -> Anchor | None:
    return _CHANNELS_FIRST if rank == space + 2 else Anchor(0, unbatched=True) if rank == space + 1 else None


def _sequence(rank: int, batch_first: bool) -> Anchor | None:
    return Anchor(2, 0 if batch_first else 1) if rank == 3 else Anchor(1, unbatched=True) if rank == 2 else None


def _recurrent(module: nn.RNNBase, rank: int, keys: Keys) -> Anchor | None:
    if keys in ((), ("0",), ("input",)):
        return _sequence(rank, module.batch_first)
    if keys[0] in ("1", "hx") and rank > 1:
        # Layers × batch × features, whatever batch_first says.
        return Anchor(2, 1, axes="XNC") if rank == 3 else Anchor(1, unbatched=True, axes="XC")
    return Anchor(1, unbatched=True, axes="BC") if rank == 2 else None  # The data of a PackedSequence.


def anchor(module: nn.Module, shape: Size, keys: Keys, is_input: bool) -> Anchor | None:
    """Sizes are checked where they can be, because a subclass may move the axes of its base class."""
    rank = len(shape)
    if not rank:
        return None
    if isinstance(module, nn.RNNBase):
        return _recurrent(module, rank, keys)
    if keys not in ((), ("0",), ("query",), ("src",), ("tgt",)):
        return None
    if isinstance(module, _ConvNd):
        found = _channels_first(rank, len(module.kernel_size))
        expected = module.in_channels if is_input else module.out_channels
        return found if found and expected in (shape[found.channel], 0) else None
    if isinstance(module, nn.Linear):
        return Anchor(rank - 1) if (module.in_features if is_input else module.out_features) in (shape[-1], 0) else None
    if isinstance(module, _NORMS):
        expected = module.num_channels if isinstance(module, nn.GroupNorm) else module.num_features
        return _CHANNELS_FIRST if rank > 1 and shape[1] == expected else None
    if isinstance(module, nn.Embedding):
        return None if is_input or shape[-1] != module.embedding_dim else Anchor(rank - 1)
    if isinstance(module, nn.MultiheadAttention):
        return _sequence(rank, module.batch_first)
    if isinstance(module, _TRANSFORMER_LAYERS):
        return _sequence(rank, module.self_attn.batch_first)
    if type(module).__name__ == "Conv1D" and not is_input and shape[-1] == getattr(module, "nf", None):
        return Anchor(rank - 1)  # GPT-2's name for a linear layer.
    return _channels_first(rank, _POOLS[type(module)]) if type(module) in _POOLS else None


def normalises_last_axis(module: nn.Module, shape: Size) -> bool:
    """Only for torch's own `forward`: the many subclasses such as LayerNorm2d work on the second axis."""
    own = isinstance(module, nn.LayerNorm | nn.RMSNorm) and type(module).forward in _OWN_NORMS
    return own and tuple(module.normalized_shape) == shape[-1:]  # type: ignore[arg-type]


def weight_axes(module: nn.Module | None, key: str, rank: int) -> str:
    """The layout of a state-dict entry. torch keeps filters on the first axis, except in a few types."""
    kernel = {2: "", 3: "L", 4: "HW", 5: "DHW"}
    leaf = key.rpartition(".")[2]
    if rank < 2:
        return "C" * rank
    if rank not in kernel or "weight" not in leaf:
        return "?" * rank
    if module is not None and (getattr(module, "transposed", False) is True or type(module).__name__ == "Conv1D"):
        return "IC" + kernel[rank]
    return "CI" + kernel[rank]
