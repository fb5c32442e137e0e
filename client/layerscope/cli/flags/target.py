"""Which server a command talks to: the one that was named, or one of its own."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from typer import Option

import layerscope as ls
from layerscope.cli.flags.settings import Settings

_SERVER = "HOST:PORT, unix:PATH or a connection string. Default: LAYERSCOPE_SERVER, which --server '' sets aside."


@dataclass(frozen=True, repr=False)
class Remote:
    server: Annotated[str | None, Option(metavar="ADDRESS", help=_SERVER)] = None
    timeout: Annotated[float | None, Option(metavar="SECONDS", help="Give up on a call after this long.")] = None

    def __post_init__(self) -> None:
        if self.timeout is not None and not 0 < self.timeout < 1e8:
            raise ls.InvalidInput(f"--timeout {self.timeout:g} is out of range; give seconds, above 0 and below 1e8")

    @property
    def address(self) -> str:
        """Empty if no server was named. It may hold a token, so it is `Scope.address` that gets printed."""
        return (os.environ.get("LAYERSCOPE_SERVER", "") if self.server is None else self.server).strip()


@dataclass(frozen=True)
class Target:
    remote: Remote
    settings: Settings = field(default_factory=Settings)

    @property
    def timeout(self) -> float | None:
        return self.remote.timeout

    @property
    def takes_specs(self) -> bool:
        """Whether MODEL is a spec to load, and not the name of a model."""
        return not self.remote.address and self.settings.config is None

    @contextmanager
    def scope(self, *models: str, checkpoints: Sequence[Path] = ()) -> Iterator[ls.Scope]:
        """Inside the block stdout is stderr, so that a model's own prints stay out of the result."""
        with redirect_stdout(sys.stderr):
            scope = self._connect(checkpoints) if self.remote.address else self._embed(models, checkpoints)
            with scope:
                yield scope

    def _connect(self, checkpoints: Sequence[Path]) -> ls.Scope:
        if given := self.settings.given():
            raise ls.InvalidInput(
                f"{given[0]} is for loading a model, and the named server has loaded its own; "
                "give the flag to `layerscope serve`, or add --server '' to load the model here"
            )
        if checkpoints:
            raise ls.InvalidInput(
                "the named server has its own checkpoints; "
                "give the folder to `layerscope serve --checkpoints`, or add --server '' to read it here"
            )
        return ls.connect(self.remote.address)

    def _embed(self, models: Sequence[str], checkpoints: Sequence[Path]) -> ls.Scope:
        if not self.takes_specs:
            # Of a config file's models, only those that the command goes on to use are loaded.
            return ls.embedded(checkpoints=checkpoints, lazy=bool(models), **self.settings.keywords())
        if not models and (given := self.settings.given()):
            raise ls.InvalidInput(f"{given[0]} is for loading a model, and none is named; name one, or leave it out")
        return ls.embedded(list(models), checkpoints=checkpoints, **self.settings.keywords())

    def resolve(self, scope: ls.Scope, *models: str) -> list[ls.Model]:
        """The models that `scope` was opened with, loaded: until then their `info` does not say what is untrained."""
        names = [info.name for info in scope.models(timeout=self.timeout)] if self.takes_specs else models
        nets = [scope.model(name, timeout=self.timeout) for name in names]
        for net in nets:
            if net.info.state not in ("ready", "attached"):
                net.load(timeout=self.timeout)
        return nets

    @contextmanager
    def model(self, name: str) -> Iterator[ls.Model]:
        with self.scope(name) as scope:
            yield self.resolve(scope, name)[0]
