"""Lets a command take a group of flags as one parameter."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, get_type_hints, is_typeddict

from layerscope.cli.flags.probe_options import probe_flags, probe_options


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
