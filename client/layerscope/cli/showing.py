"""What `--show` opens in the system's viewer or browser."""

import webbrowser
from collections.abc import Iterable
from pathlib import Path

import layerscope as ls
from layerscope.cli.terminal import note

_MOST_SHOWN = 8


def show_pictures(pictures: Iterable[ls.Grid]) -> None:
    grids = list(pictures)
    for grid in grids[:_MOST_SHOWN]:
        grid.show()
    if len(grids) > _MOST_SHOWN:
        note(f"Opened the first {_MOST_SHOWN} of {len(grids)} pictures; choose with -l, or try --style overview")


def show_histograms(results: ls.Results[ls.Stats]) -> None:
    from layerscope.views.styles import draw_histogram, draw_histograms

    stats = list(results.values())
    show_pictures([draw_histogram(stats[0], {}) if len(stats) == 1 else draw_histograms(stats, {})])


def show_page(file: Path) -> None:
    if not webbrowser.open(file.resolve().as_uri()):
        raise ls.InvalidInput(f"there is no browser to open; copy {file} to a machine that has one")
