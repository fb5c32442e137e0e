"""For each channel, the samples of a data set that excite it most."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import NamedTuple, Unpack

import numpy as np
from numpy.typing import NDArray

from layerscope.errors import InvalidInput
from layerscope.options import GridOptions
from layerscope.views.dataset.totals import Arrays, is_flat, require_same_channels
from layerscope.views.files import StrPath
from layerscope.views.grid import Grid
from layerscope.views.text import count_text, printable

THUMBNAIL = 96
"""The longest side of a stored picture."""


class Hit(NamedTuple):
    id: str | int
    score: float
    row: int
    """The sample's position in `Run.ids`."""


def merge_top(name: str, a: Arrays, b: Arrays) -> Arrays:
    """`b` follows `a`. Of equal scores the earlier sample wins, whatever the batch size."""
    require_same_channels(name, len(a["low"]), len(b["low"]))
    scores, rows = (np.concatenate((a[key], b[key]), 1) for key in ("scores", "rows"))
    order = np.argsort(-scores, 1, kind="stable")[:, : int(a["k"])]
    return a | {
        "samples": np.asarray(a["samples"] + b["samples"]),
        "scores": np.take_along_axis(scores, order, 1),
        "rows": np.take_along_axis(rows, order, 1),
        "low": np.minimum(a["low"], b["low"]),
    }


@np.errstate(invalid="ignore", over="ignore")
def ranked_rows(top: Arrays) -> NDArray[np.int64]:
    """Channels × k, with -1 where a sample is there only by a tie for last place, or its channel is dead."""
    scores, low, samples = top["scores"], top["low"], int(top["samples"])
    last = scores == low[:, None]
    tied = (last.sum(1) > 1) | (samples > scores.shape[1])
    dead = is_flat(scores[:, 0] - low) if samples > 1 else scores[:, 0] == 0
    return np.where((last & tied[:, None]) | dead[:, None] | (scores == -np.inf), -1, top["rows"])


@dataclass(frozen=True, eq=False)
class Top:
    """`top[channel]` lists that channel's samples, the strongest first. A dead channel has none."""

    name: str
    channels: NDArray[np.int64]
    rows: NDArray[np.int64]
    """Channels × k positions in `Run.ids`; -1 where there is no sample."""
    scores: NDArray[np.float64]
    """Channels × k: the channel's greatest value in that sample; NaN where there is no sample."""
    _ids: Sequence[str | int]
    _pictures: Callable[[], Mapping[int, bytes]]
    untrained: bool = False

    def __getitem__(self, channel: int) -> list[Hit]:
        if not len(places := np.flatnonzero(self.channels == channel)):
            raise InvalidInput(f"{printable(self.name)} has no channel {channel}; pick from `.channels`")
        pairs = zip(self.rows[places[0]].tolist(), self.scores[places[0]].tolist(), strict=True)
        return [Hit(self._ids[row], score, row) for row, score in pairs if row >= 0]

    def sheet(self, **options: Unpack[GridOptions]) -> Grid:
        """A strip of samples for each of `channels=`, or of the 32 with the highest scores. Also takes `width=`."""
        from layerscope.views.dataset.top_sheet import draw_top

        if unknown := set(options) - {"channels", "width", "format"}:
            raise InvalidInput(f"a sheet of top samples takes no {min(unknown)}=; use channels=, width= or format=")
        if isinstance(picked := options.get("channels"), Integral):
            raise InvalidInput(f"channels= takes a list or a slice; write channels=[{picked}]")
        return draw_top(self, self._pictures(), options)

    def save(self, path: StrPath) -> Path:
        return self.sheet().save(path)

    def __repr__(self) -> str:
        return f"<Top {self.rows.shape[1]} samples of {printable(self.name)}: {count_text(len(self.rows), 'channel')}>"

    def _repr_png_(self) -> bytes:
        return self.sheet()._repr_png_()
