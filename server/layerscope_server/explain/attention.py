"""Each layer's attention weights, their pictures and their rollout."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch

from layerscope.errors import InvalidInput, NotFound
from layerscope.options import GridOptions
from layerscope.v1 import explain_pb2, service_pb2
from layerscope.views.why.heads import Heads, draw_heads
from layerscope_server.capture.attention import ATTENTION
from layerscope_server.capture.tree import Tree
from layerscope_server.delivery.outbox import Outbox
from layerscope_server.delivery.transfer import to_host
from layerscope_server.explain.answers import Answer, picture_options
from layerscope_server.hosting.catalogue import Catalogue
from layerscope_server.inputs.batch import Batch
from layerscope_server.inputs.blobs import Blobs
from layerscope_server.inputs.reading import read_batch
from layerscope_server.named import Named
from layerscope_server.naming.selectors import check_selectors, find_sites
from layerscope_server.sources.forward import ForwardSource
from layerscope_server.steering.plan import read_plan

_LAYERS, _ROLLOUT, _FACTS = 0, 2, 4  # An array's probe. Its picture's is the next.


def run_attention(catalogue: Catalogue, request: service_pb2.InspectRequest, blobs: Blobs, outbox: Outbox) -> None:
    asked = request.attention
    options = picture_options(request, asked.picture, catalogue.limits)
    check_selectors(asked.layers, catalogue.limits)
    with catalogue.residency.use(asked.forward.model, outbox.check) as resident:
        resident.require_passes()
        batch = read_batch(resident, asked.forward.input, blobs)
        plan = read_plan(resident, asked.forward.steering, blobs)
        probe = _Layers(asked, resident.tree, batch, Answer(resident, batch, outbox, catalogue.limits), options)
        ForwardSource(resident, [probe], outbox, plan).run(batch)


def _covers(tree: Tree, item: str) -> Callable[[str], bool]:
    """Whether a result's name is `item`, or lies at or below one of its modules."""
    module, _, operation = item.partition(":")
    if operation not in ("", ATTENTION) or (operation and not module):
        return lambda name: item in (name, f"{name}#0")
    below = tuple(site.name + mark for site in find_sites(tree, module, item) for mark in ".:")
    return lambda name: name.startswith(below)


class _Layers:
    """A probe. It takes every layer, selected or not, because the rollout runs through them all."""

    layers: Sequence[str] = (f"*:{ATTENTION}",)
    default_layers: Sequence[str] = ()

    def __init__(
        self, asked: explain_pb2.Attention, tree: Tree, batch: Batch, answer: Answer, options: GridOptions
    ) -> None:
        self.draws = not asked.skip_pictures
        self._asked, self._batch, self._answer, self._options = asked, batch, answer, options
        self._wanted = {item: _covers(tree, item) for item in asked.layers if not item.startswith("!")}
        self._unwanted = [_covers(tree, item[1:]) for item in asked.layers if item.startswith("!")]
        self._facts = explain_pb2.AttentionFacts()
        self._seen: list[str] = []
        self._rollout: Named | None = None
        # An encoder's and a decoder's tokens are different ones, even where there are as many.
        self._chained = "decoder_input_ids" not in batch.feed.kwargs

    def take(self, named: Named) -> None:
        self._seen.append(name := named.name)
        if not named.tensor.numel():
            raise InvalidInput(f"{name} is empty; send at least one sample, of at least one token")
        self._roll(named)
        wanted = not self._wanted or any(covers(name) for covers in self._wanted.values())
        if wanted and not any(covers(name) for covers in self._unwanted):
            self._facts.names.append(name)
            if patches := named.layout.patches:
                self._facts.patches.CopyFrom(explain_pb2.AttentionFacts.Patches(**patches._asdict()))
            self._send(_LAYERS, named)

    def finish(self) -> None:
        for item, covers in self._wanted.items():
            if not any(map(covers, self._seen)):
                raise NotFound.among("attention layer", item, self._seen)
        if not self._facts.names:
            raise NotFound("the exclusions leave no attention layer; exclude less")
        if self._rollout:
            self._send(_ROLLOUT, self._rollout)
        self._answer.facts(_FACTS, self._facts)

    def _roll(self, named: Named) -> None:
        """Abnar and Zuidema's rollout: the mean of the heads, half and half with the residual path, layer on layer."""
        count, _, queries, keys = named.tensor.shape
        before = self._rollout
        self._chained &= named.layout.axes[0] == "N" and queries == keys
        self._chained &= before is None or before.tensor.shape == (count, keys, keys)
        self._rollout = None
        if self._chained:
            step = named.tensor.mean(1, dtype=torch.float32) + torch.eye(keys, device=named.tensor.device)
            step /= step.sum(-1, keepdim=True)
            layout = named.layout._replace(axes="NTX")
            self._rollout = replace(
                named, name="rollout", tensor=step @ before.tensor if before else step, layout=layout
            )

    def _send(self, probe: int, named: Named) -> None:
        if not self._asked.skip_arrays:
            self._answer.array(probe, named)
        if self.draws:
            self._draw(probe + 1, named)

    def _draw(self, probe: int, named: Named) -> None:
        tensor, sample = named.tensor, self._asked.sample
        count = (self._batch.size or len(tensor)) if named.layout.axes[0] == "B" else len(tensor)
        if sample >= count:
            raise InvalidInput(f"sample={sample} is out of range; the batch has samples 0 to {count - 1}")
        queries, keys = tensor.shape[-2:]
        is_text = named.tokens and named.mask is self._batch.feed.mask and len(named.tokens[0]) == queries == keys
        tokens = named.tokens[sample] if named.tokens and is_text else None
        query = self._query(named, tokens)
        weights = tensor[sample * len(tensor) // count].reshape(-1, queries, keys)
        patches = named.layout.patches if queries == keys and named.pixels else None
        if patches and query is None and patches.prefix:
            query = 0
        if patches or (tokens and query is not None):
            weights = weights.mean(1, keepdim=True) if query is None else weights[:, query, None]
        fetch, pixels, options = to_host(weights.float().contiguous()), named.pixels, self._options
        name, shape, untrained = named.name, tuple(tensor.shape), self._answer.untrained
        windows = named.layout.axes[0] == "B"

        def heads() -> Heads:
            photos = pixels() if pixels and patches else None
            photo = None if photos is None else photos[sample]
            return Heads(name, shape, fetch().numpy(), sample, query, tokens, patches, photo, windows, untrained)

        self._answer.picture(probe, name, lambda: draw_heads(heads(), options), 4 * weights.numel())

    def _query(self, named: Named, tokens: Sequence[str | None] | None) -> int | None:
        if not self._asked.HasField("query"):
            return None
        query, queries = self._asked.query, named.tensor.shape[-2]
        real = [at for at in range(queries) if tokens is None or tokens[at] is not None]
        if query not in real and not -len(real) <= query < 0:
            raise InvalidInput(f"query={query} is no token of {named.name}; give {real[0]} to {real[-1]}")
        return real[query] if query < 0 else query
