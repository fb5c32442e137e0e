"""The top samples of some channels, as strips of pictures."""

import io
import operator
from collections.abc import Mapping

import numpy as np
from PIL import Image

from layerscope.errors import InvalidInput
from layerscope.options import GridOptions
from layerscope.views import styles
from layerscope.views.dataset.top import THUMBNAIL, Hit, Top
from layerscope.views.figure.page import Figure, Heading, Note, body_width, publish
from layerscope.views.grid import Grid
from layerscope.views.raster import colours, lettering
from layerscope.views.raster.canvas import Canvas, in_rows
from layerscope.views.text import count_text, number_text, printable

_MOST_CHANNELS, _MOST_SAMPLES = 32, 16
_GAP, _CAPTION = 22, 17


def draw_top(top: Top, pictures: Mapping[int, bytes], options: GridOptions) -> Grid:
    styles.check(options)
    notes: list[Note] = ["Under each sample is the channel's greatest value in it."]
    picked = options.get("channels")
    if picked is None:
        strongest = np.argsort(-np.nan_to_num(top.scores[:, 0], nan=-np.inf), kind="stable")[:_MOST_CHANNELS]
        channels = top.channels[np.sort(strongest)].tolist()
        if len(channels) < len(top.channels):
            notes.append(f"The {len(channels)} channels of {len(top.channels):,} with the highest scores.")
    else:
        try:
            channels = top.channels[picked].tolist() if isinstance(picked, slice) else list(map(operator.index, picked))
        except (TypeError, ValueError):
            raise InvalidInput(f"channels={picked!r:.60} is not valid; give whole numbers or a slice") from None
    if dead := int((top.rows[:, 0] < 0).sum()):
        notes.append(f"{dead:,} of {count_text(len(top.rows), 'channel')} dead (the same for every sample).")
    room, count = body_width(options), min(top.rows.shape[1], _MOST_SAMPLES)
    if count < top.rows.shape[1]:
        notes.append(f"The first {count} of {top.rows.shape[1]:,} samples.")
    columns = max(1, room // max(52 * count, 160) if pictures else room // 320)
    width = (room + _GAP) // columns - _GAP
    side = max(8, min(THUMBNAIL, width // max(count, 1) - 2))
    strips = []
    for channel in channels:
        strip, hits = Canvas(), top[channel][:count]
        strip.write(0, 0, f"channel {channel}" + ("" if hits else " · dead"), muted=not hits)
        for place, hit in enumerate(hits):
            if pictures:
                strip.nest(place * (side + 2), _CAPTION, _cell(hit, pictures.get(hit.row), side))
            else:
                y = _CAPTION + 14 * place
                strip.write(0, y, number_text(hit.score), lettering.TINY, muted=True)
                strip.put(48, y, lettering.line(printable(str(hit.id)[:300]), lettering.TINY, room=width - 48, start=1))
        strips.append(strip)
    heading = Heading(top.name, "top samples", top.untrained)
    return publish(heading, Figure(in_rows(strips, columns, width + _GAP, 8), notes), options, "top")


def _cell(hit: Hit, file: bytes | None, side: int) -> Canvas:
    cell = Canvas()
    cell.fill(0, 0, side, side, colours.FAINT)
    if file:
        with Image.open(io.BytesIO(file), formats=("PNG", "JPEG")) as image:
            width, height = (max(1, length * side // max(image.size)) for length in image.size)
            how = Image.Resampling.NEAREST if width > image.width else Image.Resampling.LANCZOS
            pixels = np.asarray(image.convert("RGB").resize((width, height), how))
        cell.put((side - width) // 2, (side - height) // 2, pixels)
    cell.write(side // 2, side + 1, number_text(hit.score), lettering.TINY, align=0.5, muted=True, room=side)
    return cell
