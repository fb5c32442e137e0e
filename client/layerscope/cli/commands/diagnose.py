"""`find-nan` and `compare`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

import layerscope as ls
from layerscope.cli.flags import Json, Layers, ModelName, Show
from layerscope.cli.flags.inputs import Inputs
from layerscope.cli.flags.steering import Edits
from layerscope.cli.flags.target import Target
from layerscope.cli.outputs import PICTURES, check_output
from layerscope.cli.results import show as show_pictures
from layerscope.cli.terminal import note, note_written, print_json
from layerscope.options import Reduction
from layerscope.why.findings import Finding

_FOUND = 3


@dataclass(frozen=True)
class Answering:
    out: Annotated[str | None, Option("--out", "-o", metavar="FILE", help="A .json, .txt or picture to save.")] = None
    show: Show = False
    as_json: Json = False
    check: Annotated[bool, Option("--check", help=f"Exit with {_FOUND} if there is a fault or a difference.")] = False

    def __post_init__(self) -> None:
        check_output(self.out, (".json", ".txt", *PICTURES))

    def deliver(self, finding: Finding, *, found: bool) -> None:
        files = [] if self.out is None else [finding.save(self.out)]
        if self.as_json:
            print_json(finding.to_dict())
        else:
            print(finding, flush=True)
        note_written(files)
        if self.show:
            show_pictures([finding.picture()])
        if self.check and found:
            raise Exit(_FOUND)


def find_nan(
    *,
    model: ModelName,
    inputs: Inputs,
    steps: Annotated[
        int | None, Option(min=1, metavar="INTEGER", help="For an attached model: give up after this many steps.")
    ] = None,
    answering: Answering,
    target: Target,
) -> None:
    """With no input, follow an attached model until its training breaks."""
    x = inputs.read().value if inputs.given else None
    with target.model(model) as net:
        if x is None and net.info.state == "attached":
            note(f"Following {net.name} until a step breaks")
        report = net.find_nan(x, steps=steps, timeout=target.timeout)
    answering.deliver(report, found=bool(report))


def compare(
    *,
    model: ModelName,
    inputs: Inputs,
    other: Annotated[list[Path] | None, Option(metavar="INPUT", help="The second side's input. Repeatable.")] = None,
    other_text: Annotated[list[str] | None, Option(metavar="PROMPT", help="The second side's prompt.")] = None,
    other_model: Annotated[str | None, Option(metavar="MODEL", help="The second side's model.")] = None,
    other_weights: Annotated[str | None, Option(metavar="FILE", help="Load the second side with these.")] = None,
    other_dtype: Annotated[str | None, Option(metavar="DTYPE", help="Load the second side in this dtype.")] = None,
    layers: Layers = None,
    tolerance: Annotated[
        float | None, Option(metavar="NUMBER", help="The relative error that diverges. Default: by the dtypes.")
    ] = None,
    edits: Edits,
    options: Reduction,
    answering: Answering,
    target: Target,
) -> None:
    """The second side is the first, but for the --other flags and the edits."""
    x, changes = inputs.read().value, edits.read()
    second = replace(inputs, files=other, text=other_text).read().value if other or other_text else None
    settings = {key: value for key, value in (("weights", other_weights), ("dtype", other_dtype)) if value}
    if settings and not target.takes_specs:
        raise ls.InvalidInput("--other-weights and --other-dtype load a spec; name a served model with --other-model")
    two = target.takes_specs and (other_model or settings)
    with _both(target, model, other_model, settings) if two else _one(target, model, other_model) as (net, name):
        comparison = net.compare(
            x,
            second,
            other_model=name,
            layers=layers or None,
            edits=changes,
            tolerance=tolerance,
            timeout=target.timeout,
            **options,
        )
    answering.deliver(comparison, found=any(row.status not in ("equal", "close") for row in comparison.values()))


@contextmanager
def _one(target: Target, model: str, other: str | None) -> Iterator[tuple[ls.Model, str | None]]:
    with target.model(model) as net:
        yield net, other


@contextmanager
def _both(target: Target, model: str, other: str | None, own: dict[str, str]) -> Iterator[tuple[ls.Model, str]]:
    """A server of the command's own, whose two models may have one spec and different settings."""
    shared = {key: value for key, value in target.settings.keywords().items() if value is not None}
    second = shared | {"spec": other or model} | own
    if other and "weights" not in own:
        second.pop("weights", None)
    name = (other or model) + "".join(f", {value}" for value in own.values())
    name += ", second" * (name == model)
    with redirect_stdout(sys.stderr), ls.embedded({model: shared | {"spec": model}, name: second}) as scope:
        yield scope.model(model, timeout=target.timeout), name
