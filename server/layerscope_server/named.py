"""What a source hands to a probe."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from layerscope_server.layout.axes import Layout


@dataclass(slots=True)
class Named:
    """A tensor that is good only until the probe returns: the source may change it in place after that."""

    name: str
    tensor: torch.Tensor
    layout: Layout
    type: str = ""
    settle: Callable[[], Layout] | None = None
    """Where `layout` is incomplete or in doubt: finds a better one, which may take a probing pass."""
    mask: torch.Tensor | None = None
    """Samples × tokens, False at padding, for a token axis of that length."""
    key_mask: torch.Tensor | None = None
    """The same for the tokens that are attended to, should it be an attention map."""
    tokens: Sequence[Sequence[str | None]] | None = None
    labels: Sequence[str] | None = None
    """The model's class labels, for a tensor that may hold its scores."""
    pixels: Callable[[], NDArray[np.uint8] | None] | None = None
    """The images that the model saw, N × H × W × 3."""
    is_input: bool = False
    is_parameter: bool = False


class Probe(Protocol):
    layers: Sequence[str]
    default_layers: Sequence[str]
    draws: bool
    """It has a use for `Named.pixels` and `Named.labels`."""

    def take(self, named: Named) -> None:
        """Reduces the tensor on its device, and queues the result."""

    def finish(self) -> None:
        """The source has given its last tensor."""


def dense(tensor: torch.Tensor) -> torch.Tensor:
    """An ordinary strided tensor of the same values."""
    if tensor.requires_grad:
        tensor = tensor.detach()
    if tensor.is_nested:
        return tensor.to_padded_tensor(0.0)
    if tensor.is_quantized:
        return tensor.dequantize()
    if tensor.layout != torch.strided:
        return tensor.to_dense()
    return tensor.resolve_conj().resolve_neg() if tensor.is_conj() or tensor.is_neg() else tensor


def dtype_text(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def version(tensor: torch.Tensor) -> int:
    """How often it has been changed in place. Inference tensors keep no count."""
    return 0 if tensor.is_inference() else tensor._version
