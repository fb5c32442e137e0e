"""What a server says about itself, its models and its checkpoints. Each field is as in the contract."""

import dataclasses
from dataclasses import dataclass
from typing import Any, TypeVar

from google.protobuf.message import Message

T = TypeVar("T")


@dataclass(frozen=True)
class ServerInfo:
    version: str
    torch_version: str
    cuda_available: bool
    cuda_version: str
    cudnn_available: bool
    cudnn_version: str
    gpus: tuple[str, ...]


@dataclass(frozen=True)
class ModelInfo:
    name: str
    spec: str
    weights: str
    untrained: bool
    device: str
    dtype: str
    params: int
    recipe: str
    classes: int
    state: str
    bytes: int
    error: str
    takes: tuple[str, ...]


@dataclass(frozen=True)
class Layer:
    name: str
    type: str
    depth: int
    params: int


@dataclass(frozen=True)
class CheckpointInfo:
    path: str
    size: int


def decode_listing(kind: type[T], message: Message) -> T:
    values: dict[str, Any] = {}
    for field in dataclasses.fields(kind):  # type: ignore[arg-type]
        value = getattr(message, field.name)
        values[field.name] = value if isinstance(value, str | int) else tuple(value)
    return kind(**values)
