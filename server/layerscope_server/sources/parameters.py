"""The entries of a state dict, from a resident model or from a checkpoint."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from layerscope.errors import InvalidInput
from layerscope.v1 import result_pb2, service_pb2
from layerscope_server.capture.tree import Site
from layerscope_server.hosting.catalogue import Catalogue, describe
from layerscope_server.layout.axes import Layout
from layerscope_server.layout.types import weight_axes
from layerscope_server.named import Named, Probe
from layerscope_server.naming.selectors import select_keys


@dataclass(frozen=True)
class StateDict:
    start: result_pb2.Start
    owners: Mapping[str, Site | None]
    read: Callable[[str], torch.Tensor]


@contextmanager
def open_state(catalogue: Catalogue, weights: service_pb2.Weights, check: Callable[[], None]) -> Iterator[StateDict]:
    if weights.HasField("checkpoint"):
        with catalogue.checkpoints.open(weights.checkpoint) as (source, checkpoint):
            start = result_pb2.Start(source=source, weights=checkpoint.description)
            yield StateDict(start, dict.fromkeys(checkpoint.keys()), checkpoint.tensor)
        return
    with catalogue.residency.use(weights.model, check) as resident:
        state = resident.attachment.state(check) if resident.attachment else resident.tree.state()
        entries = {key: (site, tensor) for key, site, tensor in state}

        def read(key: str) -> torch.Tensor:
            if entries[key][1].is_meta:
                raise InvalidInput(f"{key} is offloaded from memory; read it from the model's checkpoint")
            return entries[key][1]

        yield StateDict(describe(resident), {key: site for key, (site, _) in entries.items()}, read)


def named_parameter(key: str, site: Site | None, tensor: torch.Tensor) -> Named:
    layout = Layout(weight_axes(site.module if site else None, key, tensor.dim()), shared=True)
    return Named(key, tensor, layout, site.type if site else "", is_parameter=True)


def run_parameters(state: StateDict, probes: Sequence[Probe], check: Callable[[], None]) -> None:
    selections = [set(select_keys(state.owners, probe.layers)) for probe in probes]
    for key, site in state.owners.items():
        takers = [probe for probe, keys in zip(probes, selections, strict=True) if key in keys]
        if takers:
            check()
            named = named_parameter(key, site, state.read(key))
            for probe in takers:
                probe.take(named)
    for probe in probes:
        probe.finish()
