"""The flags that steer a pass: `Edits`, `Aim` (which is `--target`), and `Steering`, which has those and more."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import layerscope as ls
from layerscope.cli.flags import StopAfter
from layerscope.cli.flags.inputs import Inputs
from layerscope.cli.flags.probe_options import probe_options
from layerscope.options import Region
from layerscope.why import steering

_PLACE = re.compile(r"(?P<layers>(?:type=|depth=)?[^=\[\]]+)(?:\[(?P<part>[^\]]+)\])?(?:=(?P<value>.*))?", re.S)
_CHANNEL = re.compile(r"(?P<layer>[^\[\]]+)\[(?P<index>-?[0-9]+)(?:;tokens?=(?P<token>-?[0-9]+))?\]")


def _region(text: str, part: str | None) -> Any:
    given: dict[str, str | None] = dict.fromkeys(Region.__optional_keys__)
    for each in part.split(";") if part else ():
        option, _, value = each.rpartition("=")
        if given.get(option := option.strip() or "channels", "") is not None:
            raise ls.InvalidInput(f"{text!r} is not valid; give channels, tokens, samples and layout at most once each")
        given[option] = value
    try:
        return probe_options(Region, given)
    except ls.InvalidInput as error:
        raise ls.InvalidInput(f"in {text!r}, {str(error).removeprefix('--')}") from None


def _places(flag: str, texts: list[str] | None, example: str = "") -> list[tuple[str, str, Any]]:
    """The layers, value and region of each. A flag with no `example` of a value takes none."""
    places = []
    for text in texts or ():
        found = _PLACE.fullmatch(text)
        if not found or (not found["value"] if example else found["value"] is not None):
            raise ls.InvalidInput(f"{flag} {text!r} is not valid; write 'layer3{example}' or 'layer3[5,6]{example}'")
        places.append((found["layers"], found["value"], _region(text, found["part"])))
    return places


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ls.InvalidInput(f"{text!r} is no number; write one such as 0.5, or for --add, a .npy file") from None


def _file(text: str) -> Any:
    return Inputs([Path(text)]).read().value


def _values(text: str) -> Any:
    return _file(text) if text.lower().endswith(".npy") else _number(text)


def _flag(value: str, about: str) -> Any:
    return Option(metavar=f"PLACE{value}", help=f"{about} Repeatable.")


@dataclass(frozen=True)
class Edits:
    zero: Annotated[
        list[str] | None, _flag("", "Switch off a place: layer3, its channels 'layer3[5,6]', or 'h.2[tokens=-1]'.")
    ] = None
    scale_by: Annotated[list[str] | None, _flag("=NUMBER", "Multiply a place.")] = None
    add: Annotated[list[str] | None, _flag("=VALUES", "Add a number or a .npy.")] = None
    patch: Annotated[list[str] | None, _flag("=VALUES", "Put in a number or a .npy.")] = None
    patch_from: Annotated[list[str] | None, _flag("=FILE", "Put in what another input gives there.")] = None
    patch_text: Annotated[list[str] | None, _flag("=PROMPT", "Put in what another prompt gives there.")] = None

    def read(self) -> list[steering.Edit]:
        """Patches come first, since they would undo any other edit of the same place."""
        files = _places("--patch-from", self.patch_from, "=dog.jpg")
        prompts = _places("--patch-text", self.patch_text, "=A prompt")
        return [
            *(ls.patch(at, _values(text), **part) for at, text, part in _places("--patch", self.patch, "=values.npy")),
            *(ls.patch(at, input=_file(text), **part) for at, text, part in files),
            *(ls.patch(at, input=Inputs(text=[text]).read().value, **part) for at, text, part in prompts),
            *(ls.zero(at, **part) for at, _, part in _places("--zero", self.zero)),
            *(ls.scale(at, _number(text), **part) for at, text, part in _places("--scale-by", self.scale_by, "=0.5")),
            *(ls.add(at, _values(text), **part) for at, text, part in _places("--add", self.add, "=values.npy")),
        ]


@dataclass(frozen=True)
class Aim:
    targets: Annotated[
        list[str] | None,
        Option(
            "--target",
            metavar="CLASS|LAYER[CHANNEL]",
            help="What to differentiate: an index, a label or token (label=7 for one like a number), or a channel. "
            "Default: the top class. Repeat it for a class each sample.",
        ),
    ] = None

    def read(self) -> steering.Target | None:
        texts = self.targets or []
        if found := next(filter(None, (_CHANNEL.fullmatch(t) for t in texts if not t.startswith("label="))), None):
            if len(texts) > 1:
                raise ls.InvalidInput("a channel is the target of all samples; give --target once")
            token = int(found["token"]) if found["token"] else None
            return ls.channel(found["layer"], int(found["index"]), token=token)
        classes = [int(text) if re.fullmatch(r"-?[0-9]+", text) else text.removeprefix("label=") for text in texts]
        return classes[0] if len(classes) == 1 else classes or None


@dataclass(frozen=True)
class Steering:
    aim: Aim
    edits: Edits
    stop_after: StopAfter = None

    def keywords(self) -> steering.Steering:
        return {"stop_after": self.stop_after, "target": self.aim.read(), "edits": self.edits.read()}
