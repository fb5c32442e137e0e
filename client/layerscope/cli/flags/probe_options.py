"""A flag for each probe option, made from its type and its description in `layerscope.options`."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import typer

from layerscope.cli.flags import flag_name
from layerscope.errors import InvalidInput
from layerscope.options import Indices


@dataclass(frozen=True)
class _Form:
    """One way to write a value."""

    metavar: str
    read: Callable[[str], Any]


def _slice(text: str) -> slice:
    bounds = [int(each) if each.strip() else None for each in text.split(":")]
    if len(bounds) not in (2, 3):
        raise ValueError
    return slice(*bounds)


def _pair(text: str) -> tuple[float, float]:
    low, high = map(float, text.split(","))
    return low, high


def _forms(kind: Any) -> list[_Form]:
    if kind == Indices:
        return [_Form("I,J,...", lambda text: [int(each) for each in text.split(",")]), _Form("START:STOP", _slice)]
    if get_origin(kind) is Literal:
        words = get_args(kind)
        return [_Form("|".join(words), lambda text: words[words.index(text)])]
    if get_origin(kind) is Union:
        return [form for arm in get_args(kind) for form in _forms(arm)]
    if kind == tuple[float, float]:
        return [_Form("LOW,HIGH", _pair)]
    return [_Form({int: "INTEGER", float: "NUMBER", str: "TEXT"}[kind], kind)]


def _options(group: type) -> Iterator[tuple[str, Any, str]]:
    for name, hint in get_type_hints(group, include_extras=True).items():
        kind, description = get_args(hint)
        yield name, kind, description


def probe_flags(group: type) -> Iterator[inspect.Parameter]:
    for name, kind, description in _options(group):
        annotation: Any
        if kind is bool:
            annotation = Annotated[bool | None, typer.Option(help=description, show_default=False)]
        else:
            metavar = "|".join(form.metavar for form in _forms(kind))
            annotation = Annotated[str | None, typer.Option(flag_name(name), metavar=metavar, help=description)]
        yield inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def probe_options(group: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords for the flags that were given."""
    return {name: _read(name, kind, values[name]) for name, kind, _ in _options(group) if values[name] is not None}


def _read(name: str, kind: Any, text: Any) -> Any:
    if kind is bool:
        return text
    forms = _forms(kind)
    for form in forms:
        try:
            return form.read(text)
        except ValueError:
            continue
    raise InvalidInput(f"{flag_name(name)} {text!r} is not valid; write {' or '.join(form.metavar for form in forms)}")
