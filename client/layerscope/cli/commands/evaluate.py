"""`layerscope evaluate`."""

import json
from dataclasses import asdict, dataclass
from typing import Annotated, Any

from typer import Argument, Option

import layerscope as ls
from layerscope.cli.flags import Json, ModelName
from layerscope.cli.flags.steering import Steering
from layerscope.cli.flags.target import Target
from layerscope.cli.results import ARRAY, STATS, origin_text, print_results
from layerscope.cli.terminal import note, print_json, print_table, say
from layerscope.options import Reduction
from layerscope.report.stored import accuracy_text
from layerscope.views.files import expanded
from layerscope.views.text import count_text


def _selector(about: str, *flags: str) -> Any:
    return Option(*flags, metavar="SELECTOR", help=f"{about} Repeatable.")


@dataclass(frozen=True)
class Kept:
    reduction: Reduction
    layers: Annotated[list[str] | None, _selector("Store these layers' outputs.", "--layers", "-l")] = None
    stats: Annotated[list[str] | None, _selector("Measure these layers. Default, with no -l or --top: all.")] = None
    top: Annotated[list[str] | None, _selector("Find the samples that excite each channel of these layers.")] = None
    k: Annotated[int, Option("-k", min=1, metavar="INTEGER", help="Samples for each channel of --top.")] = 9

    def probes(self) -> list[ls.Probe]:
        if self.reduction and not self.layers:
            raise ls.InvalidInput(f"--{next(iter(self.reduction))} is for stored outputs; name their layers with -l")
        probes = [ls.tensors(self.layers, **self.reduction)] if self.layers else []
        probes += [ls.stats(self.stats or None)] if self.stats or not (self.layers or self.top) else []
        return probes + ([ls.top(self.top, k=self.k)] if self.top else [])


def evaluate(
    *,
    model: ModelName,
    data: Annotated[
        str,
        Argument(
            metavar="DATA", help="A folder of images, whose sub-folders are classes; a text file of prompts; or a .npy."
        ),
    ],
    out: Annotated[str, Option("--out", "-o", metavar="DIR", help="The run's folder.")],
    remote: Annotated[bool, Option("--remote", help="DATA is a folder under the server's --datasets.")] = False,
    batch_size: Annotated[int, Option(min=1, metavar="INTEGER", help="Samples in each pass.")] = 32,
    classes: Annotated[
        str | None,
        Option(metavar="sorted|FILE", help="Number the class folders in sorted order, or as a JSON object does."),
    ] = None,
    kept: Kept,
    steering: Steering,
    as_json: Json = False,
    target: Target,
) -> None:
    """The same command goes on where an earlier one stopped. --pool and the other reductions apply to -l's layers."""
    probes, mapping, keywords = kept.probes(), _read_classes(classes), steering.keywords()
    with target.model(model) as net:
        run = net.evaluate(
            ls.remote(data) if remote else data,
            *probes,
            out=out,
            batch_size=batch_size,
            classes=mapping,
            timeout=target.timeout,
            **keywords,
        )
    if as_json:
        print_json(_document(run))
    else:
        _print(run)
    note(f"The run is in {out}; see it with `layerscope report {out}`")


def _read_classes(classes: str | None) -> Any:
    if classes is None or classes == "sorted":
        return classes
    remedy = 'write an object of labels and class numbers, such as {"cat": 0, "dog": 1}'
    try:
        mapping = json.loads(expanded(classes).read_bytes())
    except ValueError as error:
        raise ls.InvalidInput(f"{classes!r} is not JSON ({error}); {remedy}") from None
    if not isinstance(mapping, dict):
        raise ls.InvalidInput(f"{classes!r} holds no JSON object; {remedy}")
    for label, number in mapping.items():
        if type(number) is not int:
            raise ls.InvalidInput(f"{classes!r} maps {label!r} to {number!r}, which is no whole number; {remedy}")
    return mapping


def _document(run: ls.Run) -> dict[str, Any]:
    tensors: dict[str, Any] = {name: run.tensor(name) for _, name in run.names()}
    return asdict(run.origin) | {
        "path": str(run.path),
        "samples": len(run),
        "unreadable": [each._asdict() for each in run.unreadable],
        "accuracy": run.accuracy,
        "class_mapping": run.class_mapping,
        "tensors": {name: ARRAY.facts(each) for name, each in tensors.items()},
        "stats": {name: each.to_dict() for name, each in run.stats.items()},
    }


def _print(run: ls.Run) -> None:
    say(origin_text(run.origin))
    say(count_text(len(run), "sample") + f", and {len(run.unreadable):,} unreadable" * bool(run.unreadable))
    if accuracy := accuracy_text(run):
        say(f"Accuracy {accuracy}")
    tensors = [run.tensor(name) for _, name in run.names()]
    rows = [(t.name, "×".join("*" if n is None else str(n) for n in t.shape), t.layout, str(t.dtype)) for t in tensors]
    print_table(("Stored", "Shape", "Layout", "Dtype"), rows)
    print_results(run.stats, STATS)
