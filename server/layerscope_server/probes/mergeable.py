"""What the probes of a stored run share: results that can be joined across batches."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
from safetensors.numpy import save

from layerscope.errors import InvalidInput
from layerscope.v1 import result_pb2
from layerscope.views.dataset.totals import Arrays
from layerscope_server.layout.tracker import Layout
from layerscope_server.named import Named, dense
from layerscope_server.probes.base import BaseProbe, Order
from layerscope_server.probes.reduction import Reduced, reduce
from layerscope_server.probes.tensors import TensorsProbe
from layerscope_server.transfer import to_host


class MergeableProbe(BaseProbe):
    def __init__(self, order: Order, samples: int) -> None:
        super().__init__(order)
        self.samples = samples

    def reduced(self, named: Named) -> Reduced:
        if "layout" not in self.order.options:
            layout = named.settle() if named.settle else named.layout
            named = replace(named, layout=layout, settle=None)
            if layout.shared and "N" not in layout.axes:
                # Each sample gets its copy, or the result would depend on the batch size.
                spare = int(layout.axes[:1] == "X" and len(named.tensor) == 1)
                named.tensor = dense(named.tensor).expand(self.samples, *named.tensor.shape[spare:])
                named.layout = Layout("N" + layout.axes[spare:], layout.patches)
        reduced = reduce(named, self.order.options)
        if self.samples == 1 and reduced.axes in ("", "C", "?", "X"):
            reduced.tensor, reduced.axes = reduced.tensor[None], "N" + reduced.axes  # The model squeezed it away.
        return reduced

    def sample_axis(self, reduced: Reduced, what: str) -> int:
        axis = reduced.axes.find("N")
        if axis < 0 or reduced.tensor.shape[axis] != self.samples:
            raise reduced.refusal(what, f"no axis is known to hold the batch's {self.samples} samples")
        return axis

    def without_padding(self, reduced: Reduced, what: str) -> tuple[torch.Tensor, torch.Tensor | int]:
        """The values as floats that hold them exactly, with NaN for padding, and how many are padding."""
        tensor, mask, axes = reduced.tensor, reduced.mask, reduced.axes
        if tensor.is_complex():
            raise InvalidInput(f"{reduced.name} is complex, and has no order; leave it out with '!{reduced.name}'")
        values = tensor.float() if tensor.itemsize <= 2 or tensor.dtype == torch.float32 else tensor.double()
        if mask is None or not mask.numel():
            return values, 0
        ordered = mask if self.sample_axis(reduced, what) < axes.index("T") else mask.T
        shape = [length if letter in "NT" else 1 for length, letter in zip(tensor.shape, axes, strict=True)]
        padding = ~ordered.to(tensor.device).reshape(shape)
        return values.masked_fill(padding, torch.nan), padding.sum() * (tensor.numel() // mask.numel())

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
        reduced = self.reduced(named)
        self.sample_axis(reduced, "storing by sample")
        verify = reduced.verify
        self.order.outbox.put_later(lambda: _nothing_after(verify), 0)
        if reduced.mask is not None:
            mask = to_host(reduced.mask)
            self.send(reduced, lambda: {"mask": mask().numpy()}, reduced.mask.numel())
        TensorsProbe(replace(self.order, options={})).take(Named(named.name, reduced.tensor, Layout(reduced.axes)))


def _nothing_after(verify: Callable[[], None]) -> tuple[()]:
    verify()
    return ()
