"""Pictures as data URLs that together fit a budget."""

import io
from base64 import b64encode
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from PIL import Image

from layerscope import Grid

_File = tuple[str, bytes]
"""A format and its bytes."""


def data_urls(grids: Sequence[Grid], budget: int) -> list[str]:
    """URLs of about `budget` characters in all. Pictures lose detail only if nothing else makes them fit."""
    room = budget * 3 // 4
    files = [(grid.format, grid.data) for grid in grids]
    with ThreadPoolExecutor(4) as pool:
        if sum(len(data) for _, data in files) > room:
            files = list(pool.map(_repacked, files))
        share = _fair_share([len(data) for _, data in files], room)
        files = list(pool.map(lambda file: file if len(file[1]) <= share else _squeezed(file[1], share), files))
    return [f"data:image/{format};base64,{b64encode(data).decode()}" for format, data in files]


def _fair_share(sizes: Sequence[int], room: int) -> int:
    """The greatest size to cut the large ones down to, so that all fit."""
    for done, size in enumerate(sorted(sizes)):
        if size > (share := room // (len(sizes) - done)):
            return share
        room -= size
    return max(sizes, default=0)


def _repacked(file: _File) -> _File:
    """The server deflates for speed, and zlib's default effort saves another tenth to a third."""
    packed = io.BytesIO()
    Image.open(io.BytesIO(file[1])).save(packed, "png")
    return ("png", packed.getvalue()) if packed.tell() < len(file[1]) else file


def _squeezed(data: bytes, most: int) -> _File:
    image = Image.open(io.BytesIO(data)).convert("RGB")
    image.thumbnail((16_000, 16_000))  # WebP's limit.
    quality = 70
    while True:
        file = io.BytesIO()
        image.save(file, "webp", quality=quality, method=1)
        if file.tell() <= most or max(image.size) < 64:
            return "webp", file.getvalue()
        if quality > 35:
            quality = 35
        else:
            scale = 0.95 * (most / file.tell()) ** 0.5
            image = image.resize((max(1, int(image.width * scale)), max(1, int(image.height * scale))))
