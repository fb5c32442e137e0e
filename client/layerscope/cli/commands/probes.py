"""`activations`, `grids` and `stats`: one probe over one forward pass."""

from dataclasses import dataclass
from typing import Any

import layerscope as ls
from layerscope.cli.flags import Layers, ModelName, Show
from layerscope.cli.flags.inputs import Inputs
from layerscope.cli.flags.steering import Steering
from layerscope.cli.flags.target import Target
from layerscope.cli.outputs import ARRAYS, PICTURES, STATISTICS, check_output
from layerscope.cli.results import ARRAY, GRID, STATS, Delivery, show_histograms
from layerscope.cli.results import show as show_pictures
from layerscope.cli.terminal import note
from layerscope.options import GridOptions, Indices, Reduction, StatsOptions

_WHOLE_BATCH_STYLES = ("histogram", "histograms", "profile")


@dataclass(frozen=True)
class Pass:
    model: ModelName
    inputs: Inputs
    steering: Steering
    layers: Layers = None

    def run(self, target: Target, probe: ls.Probe, kept: Indices | None) -> tuple[ls.Results[Any], dict[int, str]]:
        """The results, and the name of each sample that is in them."""
        samples, steering = self.inputs.read(), self.steering.keywords()
        with target.model(self.model) as net:
            results = net.inspect(samples.value, probe, timeout=target.timeout, **steering).collect()
        named = list(enumerate(samples.names))
        if kept is not None:
            named = (
                named[kept] if isinstance(kept, slice) else [named[i] for i in kept if -len(named) <= i < len(named)]
            )
        if len(named) < len(samples.names):
            note(f"This covers {len(named)} of the {len(samples.names)} samples; choose others with --samples")
        return results, dict(named)


def activations(*, forward: Pass, delivery: Delivery, options: Reduction, target: Target) -> None:
    """-o takes .npz, .safetensors, .npy for one array, or a folder of .npy files."""
    check_output(delivery.out, ARRAYS, folder=True)
    results, samples = forward.run(target, ls.tensors(forward.layers or None, **options), options.get("samples"))
    delivery.deliver(results, ARRAY, samples)
    if delivery.out is None and not delivery.as_json:
        note("Save the values with -o FILE.npz")


def grids(*, forward: Pass, delivery: Delivery, show: Show = False, options: GridOptions, target: Target) -> None:
    """-o takes a folder, or .png, .jpg or .webp for one picture."""
    check_pictures_wanted(delivery, show)
    kept = options.get("samples", None if options.get("style") in _WHOLE_BATCH_STYLES else [0])
    results, samples = forward.run(target, ls.grids(forward.layers or None, **options), kept)
    delivery.deliver(results, GRID, samples)
    if show:
        show_pictures(results.values())


def check_pictures_wanted(delivery: Delivery, show: bool) -> None:
    if delivery.out is None and not show and not delivery.as_json:
        raise ls.InvalidInput("the pictures have nowhere to go; add -o pictures/ or --show")
    check_output(delivery.out, PICTURES, folder=True)


def stats(*, forward: Pass, delivery: Delivery, show: Show = False, options: StatsOptions, target: Target) -> None:
    """-o takes .json, .csv, a picture of all histograms, or a folder for one each."""
    check_output(delivery.out, STATISTICS, folder=True)
    results, samples = forward.run(target, ls.stats(forward.layers or None, **options), options.get("samples"))
    delivery.deliver(results, STATS, samples)
    if show:
        show_histograms(results)
