"""One tensor that the client sent."""

from collections.abc import Sequence

import torch

from layerscope.errors import InvalidInput
from layerscope_server.layout.axes import Layout
from layerscope_server.named import Named, Probe


def run_array(tensor: torch.Tensor, probes: Sequence[Probe]) -> None:
    for probe in probes:
        if probe.layers:
            raise InvalidInput("a single array has no layers to select; leave `layers` out")
        probe.take(Named("array", tensor, Layout("?" * tensor.dim())))
        probe.finish()
