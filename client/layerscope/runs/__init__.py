"""The run store. docs/run-format.md describes its files."""

from layerscope.runs.run import Run, Unreadable, open_run

__all__ = ["Run", "Unreadable", "open_run"]
