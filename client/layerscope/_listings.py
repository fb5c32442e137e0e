"""What a server says about itself, its models and its checkpoints. Each field is as in the contract."""

import dataclasses
from dataclasses import dataclass
from typing import Any, TypeVar

from google.protobuf.message import Message

T = TypeVar("T")


@dataclass(frozen=True)
class ServerInfo:
    """The server's versions, and the names of its GPUs."""

    version: str
    torch_version: str
    cuda_available: bool
    cuda_version: str
    cudnn_available: bool
    cudnn_version: str
    gpus: tuple[str, ...]


@dataclass(frozen=True)
class ModelInfo:
    """A model's source and state. Most fields are empty until it has been loaded."""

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
    buffers: tuple[str, ...] = ()


@dataclass(frozen=True)
class Layer:
    """One module, or one of its operations. `params` includes its children's."""

    name: str
    type: str
    depth: int
    params: int


@dataclass(frozen=True)
class CheckpointInfo:
    """A file that `Scope.checkpoint` takes, and its size in bytes."""

    path: str
    size: int


def decode_listing(kind: type[T], message: Message) -> T:
    values: dict[str, Any] = {}
    for field in dataclasses.fields(kind):  # type: ignore[arg-type]
        value = getattr(message, field.name)
        values[field.name] = value if isinstance(value, str | int) else tuple(value)
    return kind(**values)
