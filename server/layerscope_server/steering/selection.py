"""Sorts a probe's selector items into values, gradients at tensors, and gradients of parameters."""

from contextlib import suppress
from dataclasses import dataclass

import torch

from layerscope.errors import NotFound
from layerscope_server.capture.tree import Site, Tree
from layerscope_server.named import Probe
from layerscope_server.selectors import GRAD, LayerSelector, parse_item, select_keys


@dataclass(frozen=True)
class Selection:
    probe: Probe
    values: LayerSelector | None
    gradients: LayerSelector | None
    parameters: dict[str, tuple[Site, torch.Tensor]]


def names_layers(tree: Tree, item: str) -> bool:
    with suppress(NotFound):
        return bool(parse_item(tree, item.removeprefix("!")))
    return False


def split_selection(tree: Tree, probe: Probe) -> Selection:
    """An item before `@grad` means parameters only if it names no layer. An exclusion without `@grad` holds for all."""
    if not any(item.endswith(GRAD) for item in probe.layers):
        return Selection(probe, LayerSelector(tree, probe.layers, probe.default_layers), None, {})
    trainable: dict[str, tuple[Site, torch.Tensor]] = {
        key: (site, tensor)
        for key, site, tensor in tree.state(keep_vars=True)
        if isinstance(tensor, torch.nn.Parameter) and tensor.is_floating_point()
    }
    owners = {key: site for key, (site, _) in trainable.items()}
    values: list[str] = []
    gradients: list[str] = []
    keys: set[str] = set()
    # Exclusions go last.
    for text in sorted(probe.layers, key=lambda item: item.startswith("!")):
        item, excludes = text.removesuffix(GRAD), text.startswith("!")
        is_layer, found = names_layers(tree, item), set[str]()
        if item == text and (is_layer or not excludes):
            values.append(item)
        if is_layer and (excludes or item != text):
            gradients.append(item)
        if excludes or (item != text and not is_layer):
            with suppress(NotFound):
                found = set(select_keys(owners, [item.removeprefix("!")]))
            if not (found or is_layer):
                names = [*(site.name for site in tree.sites[1:]), *owners]
                raise NotFound.among("layer or parameter", text, (name + GRAD for name in names))
            keys = keys - found if excludes else keys | found

    def selector(items: list[str], *, floats_only: bool = False) -> LayerSelector | None:
        selects = any(not item.startswith("!") for item in items)
        return LayerSelector(tree, items, floats_only=floats_only) if selects else None

    if all(item.startswith("!") for item in probe.layers):
        values += probe.default_layers
    parameters = {key: entry for key, entry in trainable.items() if key in keys}
    return Selection(probe, selector(values), selector(gradients, floats_only=True), parameters)
