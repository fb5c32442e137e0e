"""The contents of a report, from a stored run."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

import layerscope as ls
from layerscope.report.contents import SHEET_WIDTH, Report, Scores
from layerscope.views.raster.resample import evenly
from layerscope.views.text import count_text

if TYPE_CHECKING:
    from layerscope.views.dataset.confusion import Confusion

_MOST_SHEETS = 24


def build_run_report(run: ls.Run) -> Report:
    """Needs no server. Where two probes measured one layer, the first is shown."""
    stats: dict[str, ls.Stats] = {}
    for probe in sorted({probe for probe, _ in run.names("stats")}):
        stats |= {name: each for name, each in run.statistics(probe=probe).items() if name not in stats}
    ranked = run.names("top")
    drawn = [ranked[at] for at in evenly(len(ranked), _MOST_SHEETS)]
    facts = {
        "Run": run.path.name + " (unfinished)" * (not run.complete),
        "Weights": run.origin.weights,
        "Samples": f"{len(run):,}" + f", and {len(run.unreadable):,} unreadable" * bool(run.unreadable),
        "Accuracy": accuracy_text(run),
        "Stored": ", ".join(name for _, name in run.names()),
        "Top samples": f"{len(drawn)} of {count_text(len(ranked), 'layer')} are drawn" * (len(drawn) < len(ranked)),
    }
    return Report(
        origin=run.origin,
        facts={key: value for key, value in facts.items() if value},
        stats=stats,
        types=run.types,
        of_run=True,
        scores=_scores(run.confusion) if run.confusion and run.confusion.counts.size else None,
        tops=[run.top(name, probe=probe).sheet(width=SHEET_WIDTH) for probe, name in drawn],
        unreadable=run.unreadable,
    )


def accuracy_text(run: ls.Run) -> str:
    """With how the labels were matched to classes. Empty for data without labels."""
    if run.accuracy is None:
        return "" if run.labels is None else f"not known: {run.class_mapping}"
    right, scored = run.score
    return f"{run.accuracy:.2%} ({right:,} of {scored:,}), with {run.class_mapping}"


def _scores(confusion: "Confusion") -> Scores:
    return Scores(confusion.picture(width=SHEET_WIDTH // 2), sorted(_classes(confusion), key=lambda row: row[2]))


def _classes(confusion: "Confusion") -> Iterator[tuple[str, int, float, str]]:
    for at in np.flatnonzero(confusion.counts.sum(1)).tolist():
        wrong = confusion.counts[at].copy()
        count, right, wrong[at] = int(wrong.sum()), int(wrong[at]), 0
        mistake = f"{confusion.labels[wrong.argmax()]} ({wrong.max():,}×)" if wrong.any() else ""
        yield confusion.labels[at], count, right / count, mistake
