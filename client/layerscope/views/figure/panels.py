"""Several samples on one page."""

from dataclasses import dataclass

from layerscope.options import GridOptions
from layerscope.views.figure.page import body_width, tallest_body
from layerscope.views.raster.canvas import Canvas, in_rows
from layerscope.views.raster.resample import Ints, ceil_div, square_columns

_GAP = 18
_CAPTION = 19


@dataclass(frozen=True)
class Panels:
    """The room that each sample has."""

    samples: Ints
    columns: int
    width: int
    height: int
    """The height that keeps the page near square."""
    tallest: int
    """The height that keeps it within the limits of every format."""

    @classmethod
    def plan(cls, samples: Ints, options: GridOptions, narrowest: int) -> "Panels":
        room, count = body_width(options), len(samples)
        columns = max(1, min(count if count <= 3 else square_columns(count), (room + _GAP) // (narrowest + _GAP)))
        rows = ceil_div(count, columns)
        tallest = tallest_body(options) // rows - _GAP - _CAPTION
        return cls(samples, columns, (room + _GAP) // columns - _GAP, min(max(room // rows, 120), tallest), tallest)

    def join(self, bodies: list[Canvas]) -> Canvas:
        """One body for each sample, under its number unless it is sample 0 alone."""
        if self.samples.tolist() == [0]:
            return bodies[0]
        parts = [Canvas() for _ in bodies]
        for part, body, sample in zip(parts, bodies, self.samples, strict=True):
            part.write(0, 0, f"sample {sample}", 12)
            part.nest(0, _CAPTION, body)
        return in_rows(parts, self.columns, max(self.width, *(part.width for part in parts)) + _GAP, _GAP)
