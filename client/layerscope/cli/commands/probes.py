"""`activations`, `grids` and `stats`: one probe over one forward pass."""

from dataclasses import dataclass
from typing import Any

import layerscope as ls
from layerscope.cli.flags import Layers, ModelName, Show
from layerscope.cli.flags.inputs import Inputs
from layerscope.cli.flags.steering import Steering
from layerscope.cli.flags.target import Target
from layerscope.cli.outputs import check_output
from layerscope.cli.results import ARRAY, GRID, STATS, Delivery
from layerscope.cli.showing import show_histograms, show_pictures
from layerscope.cli.terminal import note
from layerscope.options import STATISTICAL_STYLES, GridOptions, Indices, Reduction, StatsOptions
from layerscope.views.saving import ARRAYS, STATISTICS

_Named = list[tuple[int, str]]


@dataclass(frozen=True)
class Pass:
    model: ModelName
    inputs: Inputs
    steering: Steering
    layers: Layers = None

    def run(self, target: Target, probe: ls.Probe, kept: Indices | None) -> tuple[ls.Results[Any], _Named]:
        """The results, and the index and name of each sample that is in them."""
        samples, steering = self.inputs.read(), self.steering.keywords()
        with target.model(self.model) as net:
            results = net.inspect(samples.value, probe, timeout=target.timeout, **steering).collect()
        named = list(enumerate(samples.names))
        if isinstance(kept, slice):
            named = named[kept]
        elif kept is not None:
            named = [named[index] for index in kept if -len(named) <= index < len(named)]
        if (covered := len(set(named))) < len(samples.names):
            note(f"This covers {covered} of the {len(samples.names)} samples; choose others with --samples")
        return results, named


def activations(*, forward: Pass, delivery: Delivery, options: Reduction, target: Target) -> None:
    """-o takes .npz, .safetensors, .npy for one array, or a folder of .npy files."""
    check_output(delivery.out, ARRAYS, folder=True)
    results, samples = forward.run(target, ls.tensors(forward.layers or None, **options), options.get("samples"))
    delivery.deliver(results, ARRAY, samples)
    if delivery.out is None and not delivery.as_json:
        note("Save the values with -o FILE.npz")


def grids(*, forward: Pass, delivery: Delivery, show: Show = False, options: GridOptions, target: Target) -> None:
    """-o takes a folder, or .png, .jpg or .webp for one picture."""
    delivery.check_pictures(shown=show)
    kept = options.get("samples", None if options.get("style") in STATISTICAL_STYLES else [0])
    results, samples = forward.run(target, ls.grids(forward.layers or None, **options), kept)
    delivery.deliver(results, GRID, samples)
    if show:
        show_pictures(results.values())


def stats(*, forward: Pass, delivery: Delivery, show: Show = False, options: StatsOptions, target: Target) -> None:
    """-o takes .json, .csv, a picture of all histograms, or a folder for one each."""
    check_output(delivery.out, STATISTICS, folder=True)
    results, samples = forward.run(target, ls.stats(forward.layers or None, **options), options.get("samples"))
    delivery.deliver(results, STATS, samples)
    if show:
        show_histograms(results)
