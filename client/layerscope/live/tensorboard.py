"""Watched steps as TensorBoard events."""

import io
import time
from pathlib import Path
from typing import Any

import numpy as np

from layerscope.errors import Unavailable
from layerscope.live.watch import Step
from layerscope.views.grid import Grid
from layerscope.views.stats import Stats


class EventLog:
    """Training and evaluating steps go to the runs `train` and `eval` under `folder`."""

    def __init__(self, folder: Path) -> None:
        try:
            from tensorboard.compat.proto.event_pb2 import Event
            from tensorboard.summary.writer.event_file_writer import EventFileWriter
        except ModuleNotFoundError:
            raise Unavailable(
                'writing events needs the tensorboard extra; install it with `pip install ".[tensorboard]"` '
                "in a clone of layerscope"
            ) from None
        self._event, self._open = Event, EventFileWriter
        self._folder = folder
        self._writers: dict[str, Any] = {}

    def write(self, step: Step) -> None:
        event = self._event(step=step.index, wall_time=time.time())
        for results in step.by_probe:
            for name, value in results.items():
                # Gradients that may carry a loss scale stay off the curves of those that do not.
                tag = f"{name} (scaled)" if step.scaled and name.endswith("@grad") else name
                if isinstance(value, Stats):
                    _add_stats(event.summary.value, tag, value)
                elif isinstance(value, Grid):
                    _add_picture(event.summary.value, tag, value)
        run = "train" if step.training else "eval"
        if run not in self._writers:
            self._writers[run] = self._open(str(self._folder.absolute() / run))
        self._writers[run].add_event(event)
        self._writers[run].flush()

    def close(self) -> None:
        for writer in self._writers.values():
            writer.close()


def _add_stats(values: Any, tag: str, stats: Stats) -> None:
    scalars = {"mean": stats.mean, "std": stats.std, "min": stats.min, "max": stats.max}
    scalars |= {"zeros": stats.zeros / max(stats.count, 1), "non-finite": stats.nan + stats.inf}
    for key, number in scalars.items():
        values.add(tag=f"{tag}/{key}", simple_value=number)
    if finite := int(stats.counts.sum()):
        histogram = values.add(tag=f"{tag}/histogram").histo
        histogram.min, histogram.max, histogram.num = stats.min, stats.max, finite
        histogram.sum = stats.mean * finite
        histogram.sum_squares = (stats.std * stats.std + stats.mean * stats.mean) * finite
        # TensorBoard takes each bucket's upper edge, and expects those of its ends to lie within min and max.
        histogram.bucket_limit.extend(np.clip(stats.edges[1:], stats.min, stats.max).tolist())
        histogram.bucket.extend(stats.counts.tolist())


def _add_picture(values: Any, tag: str, grid: Grid) -> None:
    image = values.add(tag=f"{tag}/picture").image
    image.width, image.height, image.colorspace = grid.width, grid.height, len(grid.image.getbands())
    if grid.format == "webp":  # TensorBoard serves PNG, JPEG and GIF.
        grid.image.save(png := io.BytesIO(), "png")
    image.encoded_image_string = png.getvalue() if grid.format == "webp" else grid.data
