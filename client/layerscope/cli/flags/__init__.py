"""The flags that commands share. Single ones are here, and each module beside this has a group of them."""

from typing import Annotated

from typer import Argument, Option

ModelName = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="A name on the server or in --config. With neither: lenet, torchvision:NAME, timm:NAME, hf:NAME, "
        "file.py:Factory or package.module:Factory.",
    ),
]
Layers = Annotated[
    list[str] | None,
    Option(
        "--layers",
        "-l",
        metavar="SELECTOR",
        help="A layer's name, a glob, type=Conv2d, depth=1 or !glob to exclude. Repeatable.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print JSON and nothing else on stdout.")]
Show = Annotated[bool, Option("--show", help="Open the result in the system's viewer.")]
Ops = Annotated[bool, Option("--ops", help="Also list functional operations, such as layer1.0:add.")]
StopAfter = Annotated[str | None, Option(metavar="LAYER", help="End the pass once this layer has run.")]


def flag_name(option: str) -> str:
    return "--" + option.replace("_", "-")
