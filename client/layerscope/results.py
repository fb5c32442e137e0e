"""What an inspection returns."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from layerscope.errors import NotFound
from layerscope.views.files import StrPath, expanded
from layerscope.views.grid import Grid
from layerscope.views.stats import Stats
from layerscope.views.text import count_text, printable, shape_text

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

    def __repr__(self) -> str:
        value = self.value
        what = (
            f"{shape_text(value.shape)} {value.dtype} {self.layout}" if isinstance(value, np.ndarray) else repr(value)
        )
        return f"<Result {printable(self.name)} of probe {self.probe}: {what.rstrip()}>"

    def save(self, path: StrPath) -> Path:
        """Writes the value to a file, whose suffix decides the form."""
        if isinstance(self.value, np.ndarray):
            return Results({self.name: self.value}, {self.name: self.layout}).save(path)[0]
        self.value.save(path)
        return expanded(path)

    def _repr_png_(self) -> bytes | None:
        return _png(self.value)

    def _repr_html_(self) -> str | None:
        if hasattr(self.value, "_repr_html_"):
            own: str | None = self.value._repr_html_()
            return own
        from layerscope.views import notebook

        return notebook.html({self.name: self.value}, {self.name: self.layout})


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
        if name not in self._values:
            raise KeyError(printable(str(NotFound.among("result", str(name), self._values))))
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def save(self, path: StrPath) -> list[Path]:
        """Writes the values, and returns the files. A path with no suffix, or that ends in `/`, is a folder.

        Arrays go to `.npz`, `.safetensors` or a folder of `.npy`. Grids go to a folder, or if there is just one, to a
        picture file. Statistics go to `.json`, `.csv`, a picture of all histograms, or a folder of one each.
        """
        from layerscope.views.saving import save_all

        facts = asdict(self.origin) | {"layouts": self.layouts}
        if self.tokens is not None and self.mask is not None:
            facts |= {"tokens": self.tokens, "mask": self.mask.tolist()}
        metadata = {key: value if isinstance(value, str) else json.dumps(value) for key, value in facts.items()}
        return save_all(self._values, path, metadata, self.origin.untrained)

    def __repr__(self) -> str:
        names = [printable(name) for name in self]
        listed = ", ".join(names if len(names) <= 5 else [*names[:3], "…", names[-1]])
        return f"<Results: {self._caption()}{f': {listed}' if names else ''}>"

    def _repr_png_(self) -> bytes | None:
        return _png(*self.values()) if len(self) == 1 else None

    def _repr_html_(self) -> str:
        from layerscope.views import notebook

        return notebook.html(self._values, self.layouts, self._caption())

    def _caption(self) -> str:
        nouns = {_NOUNS.get(type(value), "result") for value in self.values()}
        source = f" of {printable(self.origin.source)}" if self.origin.source else ""
        count = count_text(len(self), nouns.pop() if len(nouns) == 1 else "result")
        return f"{count}{source}{' (untrained)' * self.origin.untrained}"


_NOUNS: dict[type, str] = {np.ndarray: "array", Grid: "picture", Stats: "statistic"}


def _png(value: object) -> bytes | None:
    return value._repr_png_() if isinstance(value, Grid | Stats) else None
