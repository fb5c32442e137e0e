"""Flags that several commands share, and the step that turns a group of them into one parameter."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, get_type_hints, is_typeddict

import typer

from layerscope.cli.probe_flags import probe_flags, probe_options

ModelName = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="A name on the server or in --config. With neither: lenet, torchvision:NAME, timm:NAME, hf:NAME, "
        "file.py:Factory or package.module:Factory.",
    ),
]
Layers = Annotated[
    list[str] | None,
    typer.Option("--layers", "-l", metavar="SELECTOR", help="A name, glob, type=Conv2d, depth=1 or !glob. Repeatable."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON and nothing else on stdout.")]
Show = Annotated[bool, typer.Option("--show", help="Open the result in the system's viewer.")]
Ops = Annotated[bool, typer.Option("--ops", help="Also list functional operations, such as layer1.0:add.")]
StopAfter = Annotated[str | None, typer.Option(metavar="LAYER", help="End the pass once this layer has run.")]


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """`command` as typer needs it, with one parameter a flag.

    A parameter whose type is a dataclass stands for the flags of its fields, and one whose type is a TypedDict of
    `layerscope.options` for a flag for each of its options.
    """

    @functools.wraps(command)
    def flat(**values: Any) -> None:
        _call(command, values)

    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in _flatten(command)]
    flat.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    flat.__annotations__ = {each.name: each.annotation for each in parameters}
    return flat


@functools.cache
def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    hints = get_type_hints(function, include_extras=True)
    return [each.replace(annotation=hints[name]) for name, each in inspect.signature(function).parameters.items()]


def _flatten(function: Callable[..., Any]) -> Iterator[inspect.Parameter]:
    for each in _parameters(function):
        kind: Any = each.annotation
        if is_typeddict(kind):
            yield from probe_flags(kind)
        elif isinstance(kind, type) and dataclasses.is_dataclass(kind):
            yield from _flatten(kind)
        else:
            yield each


def _call(function: Callable[..., Any], values: Mapping[str, Any]) -> Any:
    def value(name: str, kind: Any) -> Any:
        if is_typeddict(kind):
            return probe_options(kind, values)
        return _call(kind, values) if isinstance(kind, type) and dataclasses.is_dataclass(kind) else values[name]

    return function(**{each.name: value(each.name, each.annotation) for each in _parameters(function)})
