"""Pixels as the bytes of a picture file."""

import io
import struct

import numpy as np
from isal import isal_zlib
from PIL import Image
from simplejpeg import encode_jpeg

from layerscope.errors import LimitExceeded
from layerscope.views.raster.colours import Pixels

MAX_PIXELS = 64_000_000
"""Pillow warns when it opens a picture that is much larger."""
MAX_SIDE = {"png": 1_000_000, "jpeg": 65_500, "webp": 16_383}


def fits(width: int, height: int, format: str) -> bool:
    return width * height <= MAX_PIXELS and max(width, height) <= MAX_SIDE[format]


def require_fit(width: int, height: int, format: str) -> None:
    if not fits(width, height, format):
        raise LimitExceeded(
            f"a picture of {width:,}×{height:,} pixels is past the limit for {format} ({MAX_PIXELS:,} pixels, "
            f"{MAX_SIDE[format]:,} a side); draw fewer samples, channels or columns"
        )


def encode(pixels: Pixels, format: str, palette: Pixels | None = None) -> bytes:
    """Encodes true colours, entries of `palette`, or without one, grey levels."""
    require_fit(pixels.shape[1], pixels.shape[0], format)
    if format == "png":
        return _png(pixels, palette)
    if pixels.ndim == 2 and palette is not None:
        pixels = palette.take(pixels, axis=0)
    if format == "jpeg":
        return _jpeg(np.ascontiguousarray(pixels))
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, format, lossless=True, method=0, quality=25)
    return file.getvalue()


def _jpeg(pixels: Pixels) -> bytes:
    """Pillow holds the GIL while it writes a JPEG to memory, which would stall the pass."""
    if pixels.ndim == 2:
        return bytes(encode_jpeg(pixels[..., None], 75, "GRAY"))
    return bytes(encode_jpeg(pixels, 90, "RGB", "444"))  # Small text and one-pixel marks need all the chroma.


def _png(pixels: Pixels, palette: Pixels | None) -> bytes:
    """Deflate is nearly all the cost of a PNG, and ISA-L's is over ten times as fast as Pillow's."""
    height, width = pixels.shape[:2]
    flat = pixels.reshape(height, -1)
    rows = np.empty((height, 1 + flat.shape[1]), np.uint8)
    if pixels.ndim == 3:
        rows[:, 0], rows[0, 1:] = 2, flat[0]  # The Up filter, which pays on photos but not on activations.
        np.subtract(flat[1:], flat[:-1], out=rows[1:, 1:])
    else:
        rows[:, 0], rows[:, 1:] = 0, flat
    table = _chunk(b"PLTE", palette.tobytes()) if pixels.ndim == 2 and palette is not None else []
    colour_type = 2 if pixels.ndim == 3 else 3 if table else 0
    header = _chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, colour_type, 0, 0, 0))
    body = _chunk(b"IDAT", isal_zlib.compress(rows.data, 1))
    return b"".join([b"\x89PNG\r\n\x1a\n", *header, *table, *body, *_chunk(b"IEND", b"")])


def _chunk(kind: bytes, data: bytes) -> list[bytes]:
    return [struct.pack(">I", len(data)), kind, data, struct.pack(">I", isal_zlib.crc32(data, isal_zlib.crc32(kind)))]
