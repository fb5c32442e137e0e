"""The command line. A new command is one function, listed in `COMMANDS`.

`--help` imports every command's module, so those import torch, Pillow, jinja2 and rich only where they use them.
"""

import io
import os
import sys
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from layerscope.cli import (
    demo,
    diagnose,
    evaluate,
    explain,
    listings,
    params,
    predict,
    probes,
    report,
    serve,
    summary,
    train,
    ui,
    watch,
)
from layerscope.cli.failures import plain_failures
from layerscope.cli.flags import with_flags
from layerscope.cli.tuning import keep_freed_memory, tune_process
from layerscope.version import VERSION

COMMANDS: tuple[Callable[..., None], ...] = (
    demo.demo,
    serve.serve,
    listings.info,
    listings.health,
    listings.models,
    listings.layers,
    listings.checkpoints,
    summary.summary,
    predict.predict,
    probes.activations,
    probes.grids,
    probes.stats,
    params.params,
    report.report,
    evaluate.evaluate,
    watch.watch,
    explain.explain,
    explain.attention,
    diagnose.compare,
    diagnose.find_nan,
    train.train,
    ui.ui,
)

app = typer.Typer(rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]})
for _command in COMMANDS:
    # typer would take Ctrl-C and a closed pipe for itself, and say nothing.
    app.command()(plain_failures()(with_flags(_command)))


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False
) -> None:
    """Look inside a PyTorch model. Start with `layerscope demo`.

    A command talks to --server or LAYERSCOPE_SERVER. With neither, it loads MODEL itself.
    """
    if version:
        print("layerscope", VERSION)
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


def run(args: Sequence[str]) -> int:
    """Runs one command line in this process, and returns its exit status."""
    try:
        with plain_failures():
            status = typer.main.get_command(app).main(list(args), "layerscope", standalone_mode=False)
    except SystemExit as stop:
        status = stop.code
    return int(status or 0)


def main() -> None:
    if sys.argv[1:2] != ["train"]:
        tune_process()
    if sys.argv[1:2] in (["serve"], ["evaluate"]):
        keep_freed_memory()
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(run(sys.argv[1:]))
