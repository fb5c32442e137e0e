"""The tensors of a forward pass."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from layerscope.errors import InvalidInput, NotFound
from layerscope_server.capture.hooks import Call
from layerscope_server.capture.passes import Pass, Stop
from layerscope_server.capture.resident import Resident
from layerscope_server.capture.tree import Site, Tree
from layerscope_server.delivery import Outbox
from layerscope_server.inputs import Batch
from layerscope_server.layout.survey import make_tracker, survey, traits
from layerscope_server.layout.tracker import Layout
from layerscope_server.named import Named, Probe
from layerscope_server.names import Found, tensor_name
from layerscope_server.selectors import LayerSelector, parse_item
from layerscope_server.transfer import to_host


def _stopping_point(tree: Tree, name: str) -> tuple[Site, int]:
    item = parse_item(tree, name)
    if len(item.sites) > 1 or item.is_input or item.keys or item.leaves_only:
        raise InvalidInput(f"stop_after={name!r} is not one module call; name one, as in 'layer2' or 'layer2.relu#1'")
    return item.sites[0], item.call or 0


def _head(tree: Tree) -> set[Site]:
    """The modules that may give class scores: the last one with weights, those around it, and those after it."""
    last = max((i for i, site in enumerate(tree.sites) if site.module._parameters), default=0)
    path = tree.sites[last].path
    return {site for i, site in enumerate(tree.sites) if i >= last or not i or path.startswith(site.path + ".")}


class ForwardSource:
    def __init__(self, resident: Resident, probes: Sequence[Probe], outbox: Outbox, stop_after: str = "") -> None:
        self._pass = Pass(resident, outbox.check)
        self._resident = resident
        self._outbox = outbox
        tree = self._pass.tree
        self._probes = [(probe, LayerSelector(tree, probe.layers, probe.default_layers)) for probe in probes]
        self._stop_after = stop_after
        self._stop = _stopping_point(tree, stop_after) if stop_after else None
        self._stopped = False

    def run(self, batch: Batch) -> Any:
        """Gives each selected tensor to its probes, and returns the model's output."""
        self._batch, self._mask = batch, batch.mask
        self._tracker = make_tracker(self._resident, batch)
        self._tokens = _unpadded_tokens(batch)
        self._pixels = _pixels(self._resident, batch) if any(probe.draws for probe, _ in self._probes) else None
        self._outbox.while_blocked = self._pass.parked
        output = self._pass.run(batch.feed, self)
        if self._stop and not self._stopped:
            raise NotFound(f"stop_after={self._stop_after!r} did not run in this pass; name a call that does")
        for probe, selector in self._probes:
            selector.check_matched(self._pass.counts, self._stop_after)
            probe.finish()
        return output

    def enter(self, call: Call) -> None:
        self._offer(call, True, call.inputs, self._tracker.enter(call))

    def leave(self, call: Call) -> None:
        self._offer(call, False, call.outputs, self._tracker.leave(call))
        if self._stop == (call.site, call.number):
            self._stopped = True
            raise Stop

    def _offer(self, call: Call, is_input: bool, found: Found, layouts: list[Layout]) -> None:
        site = call.site
        for (keys, tensor), layout in zip(found, layouts, strict=True):
            name = tensor_name(site.name, call.number, is_input, keys)
            for probe, selector in self._probes:
                if selector.selects(call, is_input, keys, name):
                    named = Named(name, tensor, layout, site.type, tokens=self._tokens, pixels=self._pixels)
                    named.is_input = is_input and not site.path
                    named.mask = self._mask_for(name)
                    if probe.draws and not is_input and site in self._head:
                        named.labels = self._resident.loaded.labels
                    if self._in_doubt(layout):
                        named.settle = partial(self._settle, name, layout)
                    probe.take(named)

    @cached_property
    def _head(self) -> set[Site]:
        return _head(self._pass.tree)

    def _mask_for(self, name: str) -> torch.Tensor | None:
        kwargs = self._batch.feed.kwargs
        if "decoder_input_ids" not in kwargs or (name.startswith("@input") and "decoder" not in name):
            return self._mask
        # An encoder-decoder model has two token axes, which may be equally long.
        cross = any(word in name for word in ("EncDecAttention.k", "EncDecAttention.v", "_attn.k_proj", "_attn.v_proj"))
        if ("encoder" in name and "decoder" not in name) or (cross and "self_attn" not in name) or name == "shared":
            return self._mask
        given = kwargs.get("decoder_attention_mask")
        return given != 0 if isinstance(given, torch.Tensor) else None

    def _in_doubt(self, layout: Layout) -> bool:
        if "?" in layout.axes:
            return True
        known = traits(self._resident)
        # With one sample, an axis of one is the batch to all effects. With more, a table may be as long by chance.
        chance = known.sequences and self._tracker.batch != 1 and "H" not in layout.axes
        return chance or (known.sequence_first and self._batch.size is None)

    @cached_property
    def _surveyed(self) -> dict[str, Layout]:
        with self._pass.parked():
            return survey(self._resident, self._batch, self._outbox.check)

    def _settle(self, name: str, tracked: Layout) -> Layout:
        surveyed = self._surveyed.get(name)
        if surveyed is None or len(surveyed.axes) != len(tracked.axes):
            return tracked
        # Which axis is which holds for any input, but the grid of patches is this input's own.
        return surveyed._replace(patches=tracked.patches if surveyed.axes == tracked.axes else None)


def _unpadded_tokens(batch: Batch) -> list[list[str | None]] | None:
    tokens, mask = batch.feed.tokens, batch.feed.mask
    if tokens is None or mask is None:
        return None
    rows = zip(tokens, mask.tolist(), strict=True)
    return [[token if real else None for token, real in zip(*row, strict=True)] for row in rows]


def _pixels(resident: Resident, batch: Batch) -> Callable[[], NDArray[np.uint8] | None] | None:
    """The input as pictures. It is copied now, because the model may change it in place."""
    images = [tensor for _, tensor in batch.tensors() if tensor.is_floating_point()]
    if images and "images" in batch.kinds and all(each.dim() == 3 and each.shape == images[0].shape for each in images):
        images = [torch.stack(images)]
    if not images or images[0].dim() != 4 or images[0].shape[1] not in (1, 3) or not images[0].numel():
        return None
    fetch, recipe = to_host(images[0]), resident.loaded.image

    @cache
    def pixels() -> NDArray[np.uint8] | None:
        values = fetch().float()
        if recipe and "images" in batch.kinds:
            return recipe.pixels(values)
        # A caller's own array has no known normalisation, so its range is stretched.
        values = values.nan_to_num(0, 0, 0)
        scaled = (values - values.min()) / (values.max() - values.min()).clamp(min=1e-30)
        return (scaled * 255).round().byte().expand(-1, 3, -1, -1).permute(0, 2, 3, 1).numpy()

    return pixels
