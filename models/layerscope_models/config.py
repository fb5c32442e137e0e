"""What an operator can say about a model, in models.toml or as keywords."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt, ValidationError, model_validator

from layerscope_models.errors import BadInput, nearest
from layerscope_models.image_recipe import Interpolation, Steps
from layerscope_models.loaded import Activation
from layerscope_models.paths import expanded
from layerscope_models.specs import hub_name_under, spec_under
from layerscope_models.text_file import read_text

_NUMBER = int | float
_Side = Annotated[int, Field(gt=0, le=16384)]
_Square = BeforeValidator(lambda value: (value, value) if isinstance(value, _NUMBER) else value)
_Listed = BeforeValidator(lambda value: (value,) if isinstance(value, _NUMBER) else value)
_Named = BeforeValidator(lambda value: str(value).removeprefix("torch.") if isinstance(value, torch.dtype) else value)
_Text = BeforeValidator(lambda value: str(value) if isinstance(value, Path | torch.device) else value)


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                hint = nearest(str(key).lower(), cls.model_fields)
                if not hint and key in ImageConfig.model_fields:
                    hint = f" (did you mean 'image.{key}'?)"
                raise ValueError(f"unknown key {key!r}{hint or '; the keys are ' + ', '.join(cls.model_fields)}")
        return data


class ImageConfig(_Table):
    """The fields of `Steps`."""

    size: _Side | tuple[_Side, _Side] | None = None
    crop: Annotated[tuple[_Side, _Side] | None, _Square] = None
    mean: Annotated[tuple[float, ...], _Listed] = (0.0,)
    std: Annotated[tuple[Annotated[float, Field(gt=0)], ...], _Listed] = (1.0,)
    grey: bool = False
    interpolation: Interpolation = "bilinear"

    @model_validator(mode="after")
    def _one_value_a_channel(self) -> Self:
        if not {len(self.mean), len(self.std)} <= {1, 1 if self.grey else 3}:
            raise ValueError("mean and std each take one number, or three for a colour image")
        return self

    def recipe(self) -> Steps:
        return Steps(**dict(self))


class ModelConfig(_Table):
    """docs/models.md describes each field."""

    spec: str = ""
    weights: Annotated[str | None, _Text] = None
    device: Annotated[str | None, _Text] = None
    dtype: Annotated[Literal["float32", "float64", "float16", "bfloat16"] | None, _Named] = None
    device_map: str | dict[str, int | str] | None = None
    args: dict[str, Any] = {}
    image: ImageConfig | None = None
    tokenizer: Annotated[str | None, _Text] = None
    max_tokens: PositiveInt | None = None
    labels: tuple[str, ...] | Path | None = None
    predicts: Literal["classes", "next_token", "nothing"] | None = None
    activation: Activation | None = None
    input_shape: tuple[PositiveInt, ...] | None = None
    input_dtype: Annotated[Literal["float32", "int64", "int32", "uint8", "bool"], _Named] = "float32"

    @property
    def weights_file(self) -> Path | None:
        return None if self.weights is None or self.weights == "none" else expanded(self.weights)

    def under(self, folder: Path) -> Self:
        """The same, with every relative path starting at the folder."""
        paths: dict[str, Any] = {"spec": spec_under(folder, self.spec)}
        if self.weights_file:
            paths["weights"] = str(folder / self.weights_file)
        if isinstance(self.labels, Path):
            paths["labels"] = folder / expanded(self.labels)
        if self.tokenizer:
            paths["tokenizer"] = hub_name_under(folder, self.tokenizer)
        return self.model_copy(update=paths)


class _File(_Table):
    models: dict[str, Any] = {}


def model_config(**fields: Any) -> ModelConfig:
    try:
        return ModelConfig(**fields)
    except ValidationError as error:
        raise BadInput(_complaint(error)) from error


def read_config(path: Path | str) -> dict[str, ModelConfig]:
    """Reads the `[models.NAME]` tables of a TOML file."""
    path = expanded(path)
    try:
        tables = _File(**tomllib.loads(read_text(path, "config file"))).models
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{path} is not valid TOML: {error}") from error
    except ValidationError as error:
        raise BadInput(f"{path}: {_complaint(error)}; each model is a [models.NAME] table") from error
    if not tables:
        raise BadInput(f'{path} lists no models: add a [models.NAME] table with a line like spec = "lenet"')
    configs = {}
    for name, table in tables.items():
        try:
            config = ModelConfig.model_validate(table)
        except ValidationError as error:
            raise BadInput(f"{path}, model {name!r}: {_complaint(error)}") from error
        if not config.spec:
            raise BadInput(f'{path}, model {name!r} has no spec: add a line like spec = "torchvision:resnet50"')
        configs[name] = config.under(path.absolute().parent)
    return configs


def _complaint(error: ValidationError) -> str:
    first = error.errors()[0]
    # A location also names list positions and the arms of unions, which mean nothing to the reader.
    known = {*ModelConfig.model_fields, *ImageConfig.model_fields, *_File.model_fields}
    key = ".".join(str(part) for part in first["loc"] if part in known)
    if first["type"] == "value_error":
        message = first["msg"].removeprefix("Value error, ")
    elif first["type"] == "model_type":
        message = f"should be a table of keys, not {first['input']!r:.60}"
    elif first["type"] == "tuple_type":
        message = f"should be a list in square brackets, not {first['input']!r:.60}"
    else:
        message = f"{first['msg'].removeprefix('Input ')}, not {first['input']!r:.60}"
    return f"{key}: {message}" if key else message
