"""Names the tensors of one call of a model, and offers them to the probes that select them."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from layerscope_server.capture.attention import ATTENTION
from layerscope_server.capture.hooks import Call
from layerscope_server.capture.resident import Resident
from layerscope_server.capture.tree import Site, Tree
from layerscope_server.delivery.transfer import to_host
from layerscope_server.inputs.batch import Batch
from layerscope_server.layout.axes import Layout
from layerscope_server.layout.survey import Settler, make_tracker
from layerscope_server.named import Named, Probe
from layerscope_server.naming.names import tensor_name
from layerscope_server.naming.nested import Found
from layerscope_server.naming.selectors import LayerSelector
from layerscope_server.sources.padding import follow_padding

Changer = Callable[[Named, Call], torch.Tensor]
"""Sees a tensor before the probes do, and gives the one that they, and the pass, go on with."""


def _head(tree: Tree) -> set[Site]:
    """The modules that may give class scores: the last one with weights, those around it, and those after it."""
    last = max((i for i, site in enumerate(tree.sites) if site.module._parameters), default=0)
    path = tree.sites[last].path
    return {site for i, site in enumerate(tree.sites) if i >= last or not i or path.startswith(site.path + ".")}


class Activations:
    """An observer of one call. `pictured` is how many of the input's images to keep for pictures; by default, all."""

    def __init__(
        self,
        resident: Resident,
        tree: Tree,
        probes: Sequence[tuple[Probe, LayerSelector]],
        batch: Batch,
        *,
        settler: Settler | None = None,
        changers: Sequence[tuple[Changer, LayerSelector]] = (),
        draws: bool = False,
        pictured: int | None = None,
    ) -> None:
        self.tracker = make_tracker(resident, batch)
        self._tree = tree
        self._probes = probes
        self._padding = follow_padding(tree.root, batch)
        self._settler = settler
        self._labels = resident.loaded.labels
        self._tokens = _unpadded_tokens(batch)
        self._changers = changers
        self._wants_inputs = any(selector.wants_inputs for _, selector in (*probes, *changers))
        self._draws = draws or any(probe.draws for probe, _ in probes)
        self._pixels = _pixels(resident, batch, pictured) if self._draws else None

    def enter(self, call: Call) -> None:
        self._padding.enter(call)
        layouts = self.tracker.enter(call)
        if self._wants_inputs:
            self._offer(call, True, call.inputs, layouts)

    def leave(self, call: Call) -> None:
        self._padding.leave(call)
        self._offer(call, False, call.outputs, self.tracker.leave(call))

    def _offer(self, call: Call, is_input: bool, found: Found, layouts: list[Layout]) -> None:
        site = call.site
        for index, ((keys, tensor), layout) in enumerate(zip(found, layouts, strict=True)):
            name = tensor_name(site.name, call.number, is_input, keys)
            for change, selector in self._changers:
                applies = tensor.is_floating_point() or not selector.floats_only
                if applies and selector.selects(call, is_input, keys, name):
                    changed = change(self._named(site, is_input, name, tensor, layout), call)
                    if changed is not tensor:
                        self._padding.replace(tensor, changed)
                        found[index], tensor, call.replaced = (keys, changed), changed, True
            for probe, selector in self._probes:
                if selector.selects(call, is_input, keys, name):
                    probe.take(self._named(site, is_input, name, tensor, layout))

    def _named(self, site: Site, is_input: bool, name: str, tensor: torch.Tensor, layout: Layout) -> Named:
        named = Named(name, tensor, layout, site.type, tokens=self._tokens, pixels=self._pixels)
        named.is_input = is_input and not site.path
        named.mask, named.key_mask = self._padding.masks(tensor)
        if self._draws and not is_input and site in self._head:
            named.labels = self._labels
        if self._settler and site.op != ATTENTION:
            named.settle = self._settler.for_tensor(name, layout, self.tracker.batch)
        return named

    @cached_property
    def _head(self) -> set[Site]:
        return _head(self._tree)


def _unpadded_tokens(batch: Batch) -> list[list[str | None]] | None:
    tokens, mask = batch.feed.tokens, batch.feed.mask
    if tokens is None or mask is None:
        return None
    rows = zip(tokens, mask.tolist(), strict=True)
    return [[token if real else None for token, real in zip(*row, strict=True)] for row in rows]


def _pixels(resident: Resident, batch: Batch, count: int | None) -> Callable[[], NDArray[np.uint8] | None] | None:
    """The input as pictures. It is copied now, because the model may change it in place."""
    images = [tensor for _, tensor in batch.tensors() if tensor.is_floating_point()]
    if images and "images" in batch.kinds and all(each.dim() == 3 and each.shape == images[0].shape for each in images):
        images = [torch.stack(images)]
    if not images or images[0].dim() != 4 or images[0].shape[1] not in (1, 3) or not images[0].numel():
        return None
    # `pixels` outlives the call, so it must not refer to the batch, whose tensors may hold a graph.
    fetch, recipe = to_host(images[0].detach()[:count]), resident.loaded.image if "images" in batch.kinds else None

    @cache
    def pixels() -> NDArray[np.uint8] | None:
        values = fetch().float()
        if recipe:
            return recipe.pixels(values)
        # A caller's own array has no known normalisation, so its range is stretched.
        values = values.nan_to_num(0, 0, 0)
        scaled = (values - values.min()) / (values.max() - values.min()).clamp(min=1e-30)
        return (scaled * 255).round().byte().expand(-1, 3, -1, -1).permute(0, 2, 3, 1).numpy()

    return pixels
