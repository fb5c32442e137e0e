"""The command-line reference, from the typer app.

typer's own `utils docs` repeats the flags that commands share under each of them, which makes it three times as long.
"""

import inspect
from collections import defaultdict
from typing import Any

import typer

from layerscope.cli import build_app
from scripts.reference.markdown import document, link, prose, table

_INTRODUCTION = "Every command and flag. The [guide](../command-line.md) explains servers, inputs and output."


_GROUPS = {
    "server": "--server",
    "model settings": "--config",
    "inputs": "--text",
    "reductions": "--layout",
    "pictures": "--style",
    "edits": "--zero",
}
"""Flags that are described once. A group is all those that the same commands take, and is known by its first."""

Row = tuple[str, str]


def _row(parameter: Any, context: typer.Context) -> Row:
    spelling, text = parameter.get_help_record(context)
    if parameter.param_type_name == "argument":
        spelling, text = parameter.metavar or parameter.name.upper(), parameter.help or ""
    return f"`{spelling}`", prose(text)


def _groups(rows: dict[str, list[Row]]) -> dict[str, list[Row]]:
    together = defaultdict(list)
    for row in dict.fromkeys(row for own in rows.values() for row in own if row[0].startswith("`-")):
        together[tuple(name for name, own in rows.items() if row in own)].append(row)
    shared = {group[0][0].strip("`").split()[0]: group for names, group in together.items() if len(names) > 2}
    return {title: shared[flag] for title, flag in _GROUPS.items()}


def page() -> str:
    root: Any = typer.main.get_command(build_app())
    top = typer.Context(root, info_name="layerscope")
    contexts = {name: typer.Context(command, top, name) for name, command in root.commands.items()}
    rows = {name: [_row(each, context) for each in context.command.params] for name, context in contexts.items()}
    about = {name: prose(inspect.cleandoc(command.help)) for name, command in root.commands.items()}
    groups = _groups(rows)
    shared = [row for group in groups.values() for row in group]

    index = [(link(f"`{name}`", name), text.partition("\n\n")[0]) for name, text in about.items()]
    blocks = [_INTRODUCTION, table(["Command", "Does"], index)]
    blocks += [table(["Flag of `layerscope` itself", "Meaning"], [_row(each, top) for each in root.params])]
    for name, context in contexts.items():
        usage = " ".join(context.command.collect_usage_pieces(context)).replace("{", "").replace("}", "")
        blocks += [f"## {name}", f"```text\nlayerscope {name} {usage}\n```", about[name]]
        blocks += [table(["Argument or flag", "Meaning"], [row for row in rows[name] if row not in shared])]
        taken = ", ".join(link(title, title) for title, group in groups.items() if group[0] in rows[name])
        blocks += [taken and f"Shared flags: {taken}."]
    blocks += ["## Shared flags"]
    for title, group in groups.items():
        blocks += [f"### {title.capitalize()}", table(["Flag", "Meaning"], group)]
    return document("Command-line reference", "the commands in client/layerscope/cli", blocks)
