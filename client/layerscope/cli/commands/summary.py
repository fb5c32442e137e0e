"""`layerscope summary`."""

from typing import Annotated

from typer import Option

from layerscope.cli.flags import Json, ModelName, Ops
from layerscope.cli.flags.inputs import Inputs
from layerscope.cli.flags.target import Target
from layerscope.cli.outputs import check_output
from layerscope.cli.terminal import note_written, print_json


def summary(
    *,
    model: ModelName,
    inputs: Inputs,
    depth: Annotated[int | None, Option(min=1, metavar="INTEGER", help="1 shows only the top-level blocks.")] = None,
    timed: Annotated[bool, Option("--timed", help="Also time each module.")] = False,
    ops: Ops = False,
    out: Annotated[str | None, Option("--out", "-o", metavar="FILE", help="A .txt or .json file to save to.")] = None,
    as_json: Json = False,
    target: Target,
) -> None:
    """With no input, the model runs on a blank one."""
    check_output(out, (".txt", ".json"))
    x = inputs.read().value if inputs.given else None
    with target.model(model) as net:
        table = net.summary(x, depth=depth, timed=timed, ops=ops, timeout=target.timeout)
    files = [] if out is None else [table.save(out)]
    if as_json:
        print_json(table.to_dict())
    else:
        print(table, flush=True)
    note_written(files)
