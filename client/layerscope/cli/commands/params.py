"""`layerscope params`."""

import os
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import layerscope as ls
from layerscope.cli.flags import Layers, Show, flag_name
from layerscope.cli.flags.target import Target
from layerscope.cli.outputs import check_output
from layerscope.cli.results import ARRAY, GRID, STATS, Delivery, Kind, origin_text
from layerscope.cli.showing import show_histograms, show_pictures
from layerscope.cli.terminal import note_written, print_json, print_table, say
from layerscope.options import GridOptions, Reduction, StatsOptions
from layerscope.views.files import expanded
from layerscope.views.saving import ARRAYS, STATISTICS
from layerscope.views.text import number_text, shape_text


class AnyOptions(StatsOptions, GridOptions):
    """Which of them apply depends on the other flags."""


def params(
    *,
    first: Annotated[str, Argument(metavar="A", help="A checkpoint or a model.")],
    second: Annotated[str | None, Argument(metavar="B", help="Another, to compare A with.")] = None,
    layers: Layers = None,
    delivery: Delivery,
    show: Show = False,
    raw: Annotated[bool, Option("--raw", help="Fetch the tensors, as -o FILE.npz also does.")] = False,
    options: AnyOptions,
    target: Target,
) -> None:
    """-l selects among the keys of the state dict.

    -o takes .json, .csv, a picture of all histograms or a folder for one each. With --style it takes pictures of the
    weights themselves, and with .npz, .safetensors or .npy the tensors. A comparison is saved as .json.
    """
    if second is not None:
        _refuse([*options, *["raw"] * raw, *["show"] * show], (), "a comparison")
        _compare(first, second, layers, delivery, target)
        return
    kind, probe = _probe(layers or None, options, delivery, raw=raw, show=show)
    with _weights(target, first) as (weights,):
        results = weights.parameters(probe, timeout=target.timeout)
    delivery.deliver(results, kind)
    if show and kind is GRID:
        show_pictures(results.values())
    elif show:
        show_histograms(results)


def _probe(layers: Layers, options: Any, delivery: Delivery, *, raw: bool, show: bool) -> tuple[Kind, ls.Probe]:
    if raw or Path(delivery.out or "").suffix.lower() in ARRAYS:
        _refuse([*options, *["show"] * show], Reduction.__annotations__, "raw tensors")
        check_output(delivery.out, ARRAYS, folder=True)
        return ARRAY, ls.tensors(layers, **options)
    if "style" in options:
        _refuse(options, GridOptions.__annotations__, "pictures")
        delivery.check_pictures(shown=show)
        return GRID, ls.grids(layers, **options)
    _refuse(options, StatsOptions.__annotations__, "statistics, without a --style")
    check_output(delivery.out, STATISTICS, folder=True)
    return STATS, ls.stats(layers, **options)


def _refuse(given: Iterable[str], known: Container[str], what: str) -> None:
    for name in given:
        if name not in known:
            raise ls.InvalidInput(f"{flag_name(name)} does not apply to {what}; leave it out")


@contextmanager
def _weights(target: Target, *names: str) -> Iterator[list[ls.Weights]]:
    specs = list(dict.fromkeys(name for name in names if not _is_path(name)))
    with target.scope(*specs) as scope:
        if target.takes_specs:
            models = dict(zip(specs, target.resolve(scope), strict=True))
        else:
            served = {info.name for info in scope.models(timeout=target.timeout)}
            models = {name: target.resolve(scope, name)[0] for name in names if name in served or name in specs}
        yield [models.get(name) or scope.checkpoint(name) for name in names]


def _is_path(text: str) -> bool:
    """A spec either has a colon or is a bare word."""
    exists = os.path.exists(expanded(text))  # noqa: PTH110 (pathlib raises on odd names)
    return exists or (":" not in text and any(character in text for character in "./"))


def _compare(first: str, second: str, layers: Layers, delivery: Delivery, target: Target) -> None:
    check_output(delivery.out, (".json",))
    with _weights(target, first, second) as (before, after):
        diff = before.diff(after, layers or None, timeout=target.timeout)
    files = [] if delivery.out is None else [diff.save(delivery.out)]
    if delivery.as_json:
        print_json(diff.to_dict())
    else:
        say(f"From  {origin_text(diff.before)}")
        say(f"To    {origin_text(diff.after)}")
        head = "Name", "Status", "Shape", "Relative change", "Cosine"
        print_table(head, map(_change_row, diff.values()), right=head[3:])
        say(diff.tally())
    note_written(files)


def _change_row(change: ls.Change) -> Sequence[str]:
    shapes = dict.fromkeys(shape_text(shape) for shape in (change.before, change.after) if shape is not None)
    relative = "" if change.relative is None else number_text(change.relative)
    return (
        change.name,
        change.status,
        " → ".join(shapes),
        relative,
        "" if change.cosine is None else f"{change.cosine:.6f}",
    )
