"""Which classes a classifier takes for which."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from layerscope.views import styles
from layerscope.views.figure.page import WIDTH, Figure, Heading, body_width, publish
from layerscope.views.files import StrPath
from layerscope.views.grid import Grid
from layerscope.views.raster import colours, lettering
from layerscope.views.raster.canvas import Canvas
from layerscope.views.text import count_text

_NAMES, _LARGEST_CELL, _SMALLEST_CELL = 120, 48, 14


@dataclass(frozen=True, eq=False)
class Confusion:
    """`counts[i, j]` samples of class `classes[i]` were taken for `classes[j]`. Only classes that occur are in it."""

    classes: NDArray[np.int64]
    labels: Sequence[str]
    counts: NDArray[np.int64]
    untrained: bool = False

    def picture(self, *, width: int = WIDTH) -> Grid:
        """Of more classes than can be named, those that take part in most mistakes."""
        styles.check({"width": width})
        room = body_width({"width": width}) - _NAMES
        mistakes = self.counts.sum(0) + self.counts.sum(1) - 2 * self.counts.diagonal()
        kept = np.sort(np.argsort(-mistakes, kind="stable")[: max(1, room // _SMALLEST_CELL)])
        counts, totals = self.counts[np.ix_(kept, kept)], self.counts.sum(1)[kept]
        side = max(_SMALLEST_CELL, min(_LARGEST_CELL, room // max(len(kept), 1)))
        labels, middle = [self.labels[at][:200] for at in kept], (side - lettering.line_height(lettering.SMALL)) // 2
        heads = [lettering.line(label, lettering.SMALL, room=_NAMES - 8, start=1) for label in labels]
        upright = all(head.shape[1] <= side for head in heads)
        top = max((head.shape[0 if upright else 1] for head in heads), default=0) + 4
        body = Canvas()
        for place, head in enumerate(heads):
            body.put(_NAMES - 6 - head.shape[1], top + place * side + middle, head)
            turned = head if upright else np.rot90(head)
            body.put(_NAMES + place * side + (side - turned.shape[1]) // 2, top - 4 - len(turned), turned)
        for (row, column), count in np.ndenumerate(counts):
            x, y = _NAMES + column * side, top + row * side
            body.framed(x + 1, y + 1, np.full((side - 1, side - 1), colours.PAPER, np.uint8))
            if count:
                height = int(np.ceil(count / totals[row] * (side - 1)))
                body.fill(x + 1, y + side - height, side - 1, height, colours.COOL if row == column else colours.WARM)
                if (number := lettering.line(str(count), lettering.TINY)).shape[1] < side:
                    body.put(x + 1 + (side - 1 - number.shape[1]) // 2, y + 1 + max(0, middle - 1), number)
        notes = [
            "A row for each true class, and a column for each predicted one. A cell fills by its share of the row."
        ]
        if len(kept) < len(self.classes):
            notes.append(f"The {len(kept)} classes of {len(self.classes):,} that take part in most mistakes.")
        heading = Heading("confusion", count_text(int(self.counts.sum()), "sample"), self.untrained)
        return publish(heading, Figure(body, notes), {"width": width}, "confusion")

    def save(self, path: StrPath) -> Path:
        return self.picture().save(path)

    def _repr_png_(self) -> bytes:
        return self.picture().data
