"""Decodes and preprocesses the images of a batch, side by side."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from layerscope.errors import LimitExceeded
from layerscope.limits import Limits, flag
from layerscope_models.errors import TooLarge
from layerscope_models.images import decode_image, image_from_pixels
from layerscope_models.loaded import Feed, ImageRecipe
from layerscope_server.hosting.machine import CPUS

Photo = tuple[str, Callable[[], NDArray[Any] | bytes | memoryview]]
"""What errors call it, and what gives its pixels or the contents of its file."""
Attempt = Callable[[int, Callable[[], Feed]], Feed | None]

_THREADS = min(CPUS, 8)
_decoders = ThreadPoolExecutor(_THREADS, "layerscope-decode")


def read_image(photo: Photo, limits: Limits) -> Image.Image:
    name, source = photo[0][-100:], photo[1]()
    try:
        if isinstance(source, np.ndarray):
            return image_from_pixels(source, name, max_pixels=limits.pixels)
        return decode_image(source, name, max_pixels=limits.pixels)
    except TooLarge as error:
        raise LimitExceeded(f"{error}, or raise the server's {flag('pixels')}") from None


def preprocess(
    recipe: ImageRecipe, photos: Sequence[Photo], limits: Limits, attempt: Attempt = lambda _, work: work()
) -> tuple[Feed | None, int]:
    """The batch, and how many photos are in it. `attempt` may give None for a position, to leave that one out."""
    limits.check("batch", len(photos))

    def alone(position: int) -> Feed | None:
        return attempt(position, lambda: recipe([read_image(photos[position], limits)]))

    # Each photo is cut down to the model's size at once, so that few are ever held whole. A few at a time, so that
    # other calls get their turn.
    feeds: dict[int, Feed] = {}
    for start in range(0, len(photos), 8 * _THREADS):
        positions = range(start, min(start + 8 * _THREADS, len(photos)))
        made = (_decoders.map if len(photos) > 1 else map)(alone, positions)
        feeds |= {position: feed for position, feed in zip(positions, made, strict=True) if feed}
    if len(feeds) < 2:
        return next(iter(feeds.values()), None), len(feeds)
    if (feed := _joined(list(feeds.values()))) is None:
        images, pixels = [], 0
        for position in feeds:
            images.append(image := read_image(photos[position], limits))
            limits.check("batch_pixels", pixels := pixels + image.width * image.height)
        feed = recipe(images)
    return feed, len(feeds)


def _joined(feeds: list[Feed]) -> Feed | None:
    """None where the recipe has to see the images together, as one that pads them to a common size does."""
    if any(feed.samples for feed in feeds):
        return None
    values: list[Any] = []
    for column in zip(*((*feed.args, *feed.kwargs.values()) for feed in feeds), strict=True):
        if all(isinstance(each, list) and len(each) == 1 for each in column):
            values.append([each[0] for each in column])
        elif all(torch.is_tensor(each) and each.shape == (1, *column[0].shape[1:]) for each in column):
            values.append(torch.cat(column))
        else:
            return None
    count = len(feeds[0].args)
    return Feed(tuple(values[:count]), dict(zip(feeds[0].kwargs, values[count:], strict=True)))
