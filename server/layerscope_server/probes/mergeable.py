"""What the probes of a stored run share: results that can be joined across batches."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from safetensors.numpy import save

from layerscope.errors import InvalidInput
from layerscope.v1 import result_pb2
from layerscope.views.dataset.totals import Arrays
from layerscope_server.delivery.transfer import to_host
from layerscope_server.layout.axes import Layout
from layerscope_server.named import Named, dense
from layerscope_server.probes.base import BaseProbe, Order
from layerscope_server.probes.reduction import Reduced, reduce
from layerscope_server.probes.tensors import TensorsProbe


@dataclass(frozen=True)
class Padded:
    reduced: Reduced
    masks: dict[int, torch.Tensor]
    """For each axis of tokens: samples × tokens, False at padding."""


class MergeableProbe(BaseProbe):
    def __init__(self, order: Order, samples: int) -> None:
        super().__init__(order)
        self.samples = samples

    def reduce(self, named: Named) -> Padded:
        if stated := self.order.options.get("layout"):
            is_map = stated in ("NTX", "NCTX")
        else:
            layout = named.settle() if named.settle else named.layout
            named = replace(named, layout=layout, settle=None)
            if layout.shared and "N" not in layout.axes:
                # Each sample gets its copy, or the result would depend on the batch size.
                spare = int(layout.axes[:1] == "X" and len(named.tensor) == 1)
                named.tensor = dense(named.tensor).expand(self.samples, *named.tensor.shape[spare:])
                named.layout = Layout("N" + layout.axes[spare:], layout.patches, shared=True)
            if axes := _attention_axes(named):
                named.layout = named.layout._replace(axes=axes)
            is_map = bool(axes)
        reduced = reduce(named, self.order.options)
        if self.samples == 1 and reduced.axes in ("", "C", "?", "X"):
            reduced.tensor, reduced.axes = reduced.tensor[None], "N" + reduced.axes  # The model squeezed it away.
        masks = {} if reduced.mask is None else {reduced.axes.index("T"): reduced.mask}
        if is_map and named.key_mask is not None:
            keys = reduced.axes.index("X")
            if reduced.tensor.shape[keys] == named.key_mask.shape[1]:
                masks[keys] = named.key_mask
        return Padded(reduced, masks)

    def sample_axis(self, reduced: Reduced, what: str) -> int:
        axis = reduced.axes.find("N")
        if axis < 0 or reduced.tensor.shape[axis] != self.samples:
            raise reduced.refusal(what, f"no axis is known to hold the batch's {self.samples} samples")
        return axis

    def without_padding(self, padded: Padded, what: str) -> tuple[torch.Tensor, torch.Tensor | int]:
        """The values as floats that hold them exactly, with NaN for padding, and how many are padding."""
        reduced, tensor = padded.reduced, padded.reduced.tensor
        if tensor.is_complex():
            raise InvalidInput(f"{reduced.name} is complex, and has no order; leave it out with '!{reduced.name}'")
        values = tensor.float() if tensor.itemsize <= 2 or tensor.dtype == torch.float32 else tensor.double()
        if not padded.masks or not tensor.numel():
            return values, 0
        samples, padding = self.sample_axis(reduced, what), tensor.new_zeros((), dtype=torch.bool)
        for axis, mask in padded.masks.items():
            shape = [length if at in (samples, axis) else 1 for at, length in enumerate(tensor.shape)]
            padding = padding | ~(mask if samples < axis else mask.T).to(tensor.device).reshape(shape)
        return values.masked_fill(padding, torch.nan), padding.sum() * (tensor.numel() // padding.numel())

    def send(self, reduced: Reduced, arrays: Callable[[], Arrays], size: int) -> None:
        """`arrays` runs off the pass's thread, and may wait for the device."""
        name, axes, verify = reduced.name, reduced.axes, reduced.verify

        def frames() -> Iterator[bytes]:
            verify()
            payload = save({key: np.asarray(value, order="C") for key, value in arrays().items()})
            return self.order.frames(name, axes, memoryview(payload), aggregate=result_pb2.Serialized())

        self.order.outbox.put_later(frames, size)


class JoinedTensorsProbe(MergeableProbe):
    def take(self, named: Named) -> None:
        padded = self.reduce(named)
        reduced = padded.reduced
        self.sample_axis(reduced, "storing by sample")
        self.order.outbox.put_wait(reduced.verify)
        if padded.masks:
            keys = {"T": "mask", "X": "key_mask"}
            masks = {keys[reduced.axes[axis]]: to_host(mask) for axis, mask in padded.masks.items()}
            size = sum(mask.numel() for mask in padded.masks.values())
            self.send(reduced, lambda: {key: fetch().numpy() for key, fetch in masks.items()}, size)
        TensorsProbe(replace(self.order, options={})).take(Named(named.name, reduced.tensor, Layout(reduced.axes)))


def _attention_axes(named: Named) -> str | None:
    """The layout of a tensor with two axes as long as the queries and the keys, unless they are known to be others."""
    axes, shape = named.layout.axes, named.tensor.shape
    if axes == "NCTX":
        return axes
    if named.mask is None or named.key_mask is None:
        return None
    lengths = named.mask.shape[1], named.key_mask.shape[1]
    if named.layout.shared and len(axes) == 4:  # A bias for each pair of positions, with its heads last or first.
        return "NTXC" if axes[3] == "C" and shape[1:3] == lengths else "NCTX" if shape[2:] == lengths else None
    if shape[-2:] == lengths and re.fullmatch(r"N[T?][X?]|N[CX?][CT?][TX?]", axes):
        return "NCTX" if len(axes) == 4 else "NTX"
    return None
