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
from layerscope.cli.outputs import check_output
from layerscope.cli.showing import show_pictures
from layerscope.cli.terminal import note, note_written, print_json
from layerscope.options import Reduction
from layerscope.views.saving import PICTURES
from layerscope.why.findings import Finding

_FOUND = 3


@dataclass(frozen=True)
class Answering:
    out: Annotated[str | None, Option("--out", "-o", metavar="FILE", help="Save to a .json, .txt or picture.")] = None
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
    other_text: Annotated[
        list[str] | None, Option(metavar="PROMPT", help="The second side's prompt. Repeatable.")
    ] = None,
    other_model: Annotated[str | None, Option(metavar="MODEL", help="The second side's model.")] = None,
    other_weights: Annotated[str | None, Option(metavar="FILE|none", help="The second side's weights.")] = None,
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
    with _sides(target, model, other_model, settings) as (net, name):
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
def _sides(target: Target, model: str, other: str | None, own: dict[str, str]) -> Iterator[tuple[ls.Model, str | None]]:
    """The first model, and the name of the second on the same server. `own` are settings of the second alone."""
    if not target.takes_specs or not (other or own):
        with target.model(model) as net:
            yield net, other
        return
    shared = target.settings.keywords()
    second = shared | {"spec": other or model} | own
    if other and "weights" not in own:
        second.pop("weights", None)
    name = ", ".join([other or model, *own.values()])
    if name == model:
        name += ", second"
    with redirect_stdout(sys.stderr), ls.embedded({model: shared | {"spec": model}, name: second}) as scope:
        yield scope.model(model, timeout=target.timeout), name
