"""An evaluation's progress bar: rate, time left and running accuracy."""

import sys
import time
from typing import Any, Self


class Progress:
    def __init__(self, start: int, *, shown: bool) -> None:
        self.visible = shown and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        self._start, self._began = start, time.monotonic()
        self._right = self._scored = 0
        self._bar: Any = None

    def __enter__(self) -> Self:
        if self.visible:
            from rich import progress
            from rich.console import Console

            facts = progress.TextColumn("{task.description}", markup=False)
            columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn(), facts
            self._bar = progress.Progress(
                *columns, console=Console(stderr=True), transient=True, redirect_stdout=False, refresh_per_second=4
            )
            self._task = self._bar.add_task("", total=None, completed=self._start)
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def score(self, right: int, scored: int) -> None:
        self._right, self._scored = self._right + right, self._scored + scored

    def advance(self, position: int, total: int | None) -> None:
        if self._bar:
            rate = (position - self._start) / max(time.monotonic() - self._began, 1e-9)
            accuracy = f", accuracy {self._right / self._scored:.2%}" if self._scored else ""
            self._bar.update(
                self._task, completed=position, total=total, description=f"left, {rate:,.1f} samples/s{accuracy}"
            )
