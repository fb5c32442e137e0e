"""The flags of `serve` that stand for the fields of `Listening` and `Limits`."""

import re
from dataclasses import field, fields, make_dataclass
from typing import Annotated, Any

from typer import Option

from layerscope.cli.flags import flag_name
from layerscope.errors import InvalidInput
from layerscope.limits import Limits, flag
from layerscope.listening import Listening

_DEFAULTS = {"listen": "127.0.0.1:50051", "log": "-"}
_UNITS = {"": 1} | {
    letter + binary: (1024 if binary else 1000) ** power
    for power, letter in enumerate("kmgt", 1)
    for binary in ("", "i")
}


def _listening_flag(name: str, default: object, metavar: str | None, help: str) -> tuple[str, Any, Any]:
    option = Option(flag_name(name), metavar=metavar, help=help) if metavar else Option(help=help)
    return name, Annotated[(str if metavar else bool) | None, option], field(default=_DEFAULTS.get(name, default))


def _limit_flag(name: str, default: float | None, what: str) -> tuple[str, Any, Any]:
    help = f"Limit the {what}." + (f" Default {default:,}." if default else "")
    option = Option(flag(name), metavar="SIZE" if name.endswith("bytes") else "NUMBER", help=help)
    return f"limit_{name}", Annotated[str | None, option], field(default=None)


ListeningFlags: Any = make_dataclass(
    "ListeningFlags",
    [_listening_flag(each.name, each.default, **each.metadata) for each in fields(Listening) if each.metadata],
)
LimitFlags: Any = make_dataclass(
    "LimitFlags", [_limit_flag(each.name, getattr(Limits, each.name), each.metadata["what"]) for each in fields(Limits)]
)


def read_amount(name: str, text: str) -> float:
    """A number such as 300, 80M, 1,000 or 8GiB."""
    found = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?([kmgt]i?)?b?", re.sub(r"[,_](?=\d{3})", "", text.strip().lower()))
    if found is None:
        raise InvalidInput(f"{flag(name)} {text!r} is not valid; write a number, such as 300, 80M or 8GiB")
    amount = float(found[1]) * _UNITS[found[2] or ""]
    return amount if name.endswith("seconds") else round(amount)


def read_limits(flags: Any) -> Limits:
    given = {each.name: getattr(flags, f"limit_{each.name}") for each in fields(Limits)}
    amounts: dict[str, Any] = {name: read_amount(name, text) for name, text in given.items() if text is not None}
    return Limits(**amounts)
