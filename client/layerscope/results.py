"""What an inspection returns."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

V = TypeVar("V", covariant=True)


@dataclass(frozen=True)
class Origin:
    """Whose values these are."""

    source: str = ""
    """The model's name, or which checkpoint and whose."""
    weights: str = ""
    untrained: bool = False


@dataclass(frozen=True, eq=False)
class Result:
    """One probe's answer for one tensor."""

    name: str
    probe: int
    """The position of the probe in the call."""
    value: Any
    layout: str


@dataclass(frozen=True, eq=False)
class Results(Mapping[str, V], Generic[V]):
    """Values by name, in execution order."""

    _values: dict[str, V]
    layouts: dict[str, str]
    origin: Origin = field(default_factory=Origin)
    tokens: list[list[str]] | None = None
    """For text, the tokens that were fed for each prompt, padding included."""
    mask: NDArray[np.bool_] | None = None
    """For text, prompts × tokens, False at padding."""

    def __getitem__(self, name: str) -> V:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)
