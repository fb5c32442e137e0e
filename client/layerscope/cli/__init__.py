"""The command line: `commands` do the work, `flags` read what they share, and the modules here print and save."""

import importlib
import inspect
import io
import os
import sys
from collections.abc import Callable, Container, Sequence
from typing import Annotated

import typer

from layerscope.cli.commands import COMMANDS
from layerscope.cli.failures import plain_failures
from layerscope.cli.tuning import keep_freed_memory, tune_process
from layerscope.version import VERSION


def build_app(wanted: Container[str] = COMMANDS) -> typer.Typer:
    """Only the `wanted` commands are imported. The others are there for their line in the help."""
    app = typer.Typer(rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]})
    app.callback(invoke_without_command=True)(_root)
    for name, command in COMMANDS.items():
        function = _load(name) if name in wanted else lambda: None
        app.command(name, help=f"{command.summary}\n\n{inspect.getdoc(function) or ''}".strip())(function)
    return app


def _load(name: str) -> Callable[..., None]:
    from layerscope.cli.flags.groups import with_flags

    module = importlib.import_module(f"layerscope.cli.commands.{COMMANDS[name].module}")
    # typer would take Ctrl-C and a closed pipe for itself, and say nothing.
    return plain_failures()(with_flags(getattr(module, name.replace("-", "_"))))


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
            # A shell that asks for completions gives its words in the environment.
            app = build_app(COMMANDS if "_LAYERSCOPE_COMPLETE" in os.environ else args)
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
