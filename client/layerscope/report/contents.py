"""What a report holds, whatever its source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import layerscope as ls
from layerscope.report.findings import Finding, find
from layerscope.views.files import StrPath, write_atomic
from layerscope.views.text import count_text, printable

SHEET_WIDTH = 1280
"""Of a picture that spans the page."""


@dataclass(frozen=True, eq=False)
class Scores:
    """How a classifier did on a labelled data set."""

    matrix: ls.Grid | None
    classes: Sequence[tuple[str, int, float, str]]
    """The worst first: each one's label, samples, share that is right, and most common mistake."""


@dataclass(frozen=True, eq=False)
class Report:
    """The page leaves out each section that has nothing to show."""

    origin: ls.Origin
    facts: Mapping[str, str] = field(default_factory=dict)
    """Lines for the head of the page."""
    names: Sequence[str] = ()
    """Of each sample."""
    inputs: Mapping[str, ls.Grid] = field(default_factory=dict)
    tokens: Sequence[Sequence[str]] = ()
    prediction: ls.Prediction | None = None
    summary: ls.Summary | None = None
    overview: ls.Grid | None = None
    stats: Mapping[str, ls.Stats] = field(default_factory=dict)
    """By tensor name, in execution order."""
    types: Mapping[str, str] = field(default_factory=dict)
    """The type of the module that gave each of `stats`."""
    pictures: Mapping[str, ls.Grid] = field(default_factory=dict)
    """Of some of `stats`."""
    parameters: Mapping[str, ls.Stats] = field(default_factory=dict)
    kernels: ls.Grid | None = None
    of_run: bool = False
    """`stats` cover a whole data set."""
    scores: Scores | None = None
    tops: Sequence[ls.Grid] = ()
    unreadable: Sequence[tuple[str | int, str]] = ()

    @cached_property
    def findings(self) -> list[Finding]:
        """The gravest first."""
        return find(self.stats, self.types, self.parameters, untrained=self.origin.untrained, of_run=self.of_run)

    def html(self) -> str:
        from layerscope.report.page import render

        return render(self)

    def save(self, path: StrPath) -> Path:
        return write_atomic(path, self.html().encode())

    def __repr__(self) -> str:
        source = printable(self.origin.source) + " (untrained)" * self.origin.untrained
        return f"<Report of {source}: {count_text(len(self.findings), 'finding')}>"
