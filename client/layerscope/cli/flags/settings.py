"""The flags that say how to load a model: what a `[models.NAME]` table of a config file would say."""

import ast
import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from layerscope.cli.flags import flag_name
from layerscope.errors import InvalidInput

_Text = str | None
_AS_GIVEN = (
    "config",
    "weights",
    "device",
    "device_map",
    "labels",
    "predicts",
    "activation",
    "tokenizer",
    "max_tokens",
    "input_dtype",
)


@dataclass(frozen=True)
class Settings:
    config: Annotated[Path | None, Option(metavar="FILE", help="A TOML file of [models.NAME] tables.")] = None
    weights: Annotated[_Text, Option(metavar="FILE|none", help="A checkpoint, or none for random weights.")] = None
    device: Annotated[_Text, Option(metavar="NAME", help="Run on cpu, cuda:1, etc. Default: CUDA if any.")] = None
    device_map: Annotated[_Text, Option(metavar="NAME", help="auto spreads an hf: model over devices.")] = None
    model_dtype: Annotated[_Text, Option(metavar="NAME", help="Run the model in this dtype, such as bfloat16.")] = None
    arg: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="A constructor argument. Repeatable.")] = None
    labels: Annotated[Path | None, Option(metavar="FILE", help="Class labels: one a line, or JSON.")] = None
    predicts: Annotated[_Text, Option(metavar="classes|next_token|nothing", help="What the output is.")] = None
    activation: Annotated[_Text, Option(metavar="softmax|sigmoid|exp|none", help="What gives probabilities.")] = None
    image_size: Annotated[_Text, Option(metavar="SIDE|H,W", help="Resize images' shorter side, or both.")] = None
    image_crop: Annotated[_Text, Option(metavar="SIDE|H,W", help="Crop the centre, after resizing.")] = None
    image_mean: Annotated[_Text, Option(metavar="M|R,G,B", help="Subtract this from pixels of 0 to 1.")] = None
    image_std: Annotated[_Text, Option(metavar="S|R,G,B", help="Divide pixels by this, after the mean.")] = None
    image_grey: Annotated[bool, Option("--image-grey", help="Feed images as one channel.")] = False
    image_interpolation: Annotated[_Text, Option(metavar="NAME", help="How to resize. Default bilinear.")] = None
    tokenizer: Annotated[_Text, Option(metavar="NAME|DIR", help="A transformers tokenizer for --text.")] = None
    max_tokens: Annotated[int | None, Option(metavar="INTEGER", help="The longest prompt to accept.")] = None
    input_shape: Annotated[_Text, Option(metavar="C,H,W", help="One sample's shape, for a blank input.")] = None
    input_dtype: Annotated[_Text, Option(metavar="NAME", help="A blank input's dtype. Default float32.")] = None

    def given(self) -> list[str]:
        """The flags that were used."""
        return [flag_name(each.name) for each in fields(Settings) if getattr(self, each.name) not in (each.default, [])]

    def keywords(self) -> dict[str, Any]:
        """As `ls.embedded` takes them."""
        image = {
            "size": self._numbers("image_size", int),
            "crop": self._numbers("image_crop", int),
            "mean": self._numbers("image_mean", float),
            "std": self._numbers("image_std", float),
            "grey": self.image_grey or None,
            "interpolation": self.image_interpolation,
        }
        shape = self._numbers("input_shape", int)
        keywords = {name: getattr(self, name) for name in _AS_GIVEN} | {
            "dtype": self.model_dtype,
            "args": dict(map(_argument, self.arg or ())) or None,
            "image": {key: value for key, value in image.items() if value is not None} or None,
            "input_shape": (shape,) if isinstance(shape, int) else shape,
        }
        return {key: value for key, value in keywords.items() if value is not None}

    def _numbers(self, name: str, read: Callable[[str], float]) -> float | tuple[float, ...] | None:
        if (text := getattr(self, name)) is None:
            return None
        try:
            numbers = tuple(map(read, re.split("[,x×]", text.strip("()[] "))))
        except ValueError:
            kind = "whole numbers" if read is int else "numbers"
            raise InvalidInput(f"{flag_name(name)} {text!r} is not valid; write {kind} with commas between") from None
        return numbers[0] if len(numbers) == 1 else numbers


def _argument(text: str) -> tuple[str, Any]:
    """The value is read as a JSON or Python literal, and is otherwise a string."""
    key, equals, value = text.partition("=")
    if not equals or not key.strip().isidentifier():
        raise InvalidInput(f"--arg {text!r} is not valid; write KEY=VALUE, as in --arg num_classes=5")
    for read in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError):
            return key.strip(), read(value)
    return key.strip(), value
