"""What a probe takes from a pass: values, gradients at tensors, and gradients of parameters."""

from dataclasses import dataclass
from functools import cache

import torch

from layerscope_server.capture.tree import Site, Tree
from layerscope_server.named import Probe
from layerscope_server.naming.selectors import GRAD, LayerSelector
from layerscope_server.steering.items import Items


@dataclass(frozen=True)
class Selection:
    probe: Probe
    values: LayerSelector | None
    gradients: LayerSelector | None
    parameters: dict[str, tuple[Site, torch.Tensor]]


def split_selection(tree: Tree, probe: Probe) -> Selection:
    """An item before `@grad` means parameters only if it names no layer."""
    if not any(item.endswith(GRAD) for item in probe.layers):
        return Selection(probe, LayerSelector(tree, probe.layers, probe.default_layers), None, {})

    @cache
    def trainable() -> dict[str, tuple[Site, torch.Tensor]]:
        return {
            key: (site, tensor)
            for key, site, tensor in tree.state(keep_vars=True)
            if isinstance(tensor, torch.nn.Parameter) and tensor.is_floating_point()
        }

    items = Items(tree, lambda: {key: site for key, (site, _) in trainable().items()}, probe)
    keys = items.keys(item for item in items.gradients if not item.names_layers)
    parameters = {key: entry for key, entry in trainable().items() if key in keys} if keys else {}
    gradients = items.layers(item for item in items.gradients if item.names_layers)
    return Selection(probe, items.layers(items.values), gradients, parameters)
