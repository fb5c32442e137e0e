import io
import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageOps

from layerscope_models import images
from layerscope_models.errors import BadInput, Missing, TooLarge
from layerscope_models.images import decode_image, image_from_pixels
from tests.models.tiny import encoded, photo

DATA = Path(__file__).parents[3] / "shared" / "data"
needs_samples = pytest.mark.skipif(not DATA.is_dir(), reason="the sample images are not beside the checkout")


def distance(image, expected):
    assert image.mode in ("L", "RGB")
    return np.abs(np.asarray(image, float) - np.asarray(expected, float))


def png(samples, depth, colour_type, **chunks):
    """Written by hand from height × width × channels, since Pillow cannot save most depths."""

    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    bits = (samples.reshape(len(samples), -1, 1) >> np.arange(depth)[::-1] & 1).reshape(len(samples), -1)
    rows = b"".join(b"\0" + np.packbits(row).tobytes() for row in bits)
    header = struct.pack(">IIBBBBB", samples.shape[1], samples.shape[0], depth, colour_type, 0, 0, 0)
    parts = {"IHDR": header, **chunks, "IDAT": zlib.compress(rows), "IEND": b""}
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(kind.encode(), body) for kind, body in parts.items())


def over_white(values):
    """From 0..1 with or without alpha, to levels."""
    values = np.atleast_3d(values)
    if values.shape[2] in (2, 4):
        values = values[..., :-1] * values[..., -1:] + 1 - values[..., -1:]
    return np.broadcast_to(values * 255, (*values.shape[:2], 3))


@pytest.mark.parametrize(
    ("colour_type", "channels", "depth"),
    [(0, 1, depth) for depth in (1, 2, 4, 8, 16)] + [(t, c, d) for t, c in ((2, 3), (4, 2), (6, 4)) for d in (8, 16)],
)
def test_every_png_type_and_depth(colour_type, channels, depth):
    samples = np.random.default_rng(0).integers(0, 2**depth, (9, 11, channels))
    values = samples / (2**depth - 1)
    image = decode_image(png(samples, depth, colour_type), "x")
    assert distance(image.convert("RGB"), over_white(values)).max() < 2
    if channels in (1, 3):
        keyed = decode_image(png(samples, depth, colour_type, tRNS=samples[0, 1].astype(">u2").tobytes()), "x")
        alpha = (samples != samples[0, 1]).any(2)
        assert distance(keyed.convert("RGB"), over_white(np.dstack([values, alpha]))).max() < 1


@pytest.mark.parametrize("depth", [1, 2, 4, 8])
def test_palettes_with_alpha(depth):
    random = np.random.default_rng(0)
    palette, samples = random.integers(0, 256, (2**depth, 4), np.uint8), random.integers(0, 2**depth, (9, 11))
    data = png(samples, depth, 3, PLTE=palette[:, :3].tobytes(), tRNS=palette[:, 3].tobytes())
    assert distance(decode_image(memoryview(data), "x"), over_white(palette[samples] / 255)).max() < 1


@needs_samples
def test_pngsuite_agrees_with_libpng():
    files = sorted((DATA / "pngsuite").glob("*.png"))
    assert files
    for file in files:
        values = imagecodecs.png_decode(file.read_bytes())
        expected = over_white(values / np.iinfo(values.dtype).max)
        assert distance(decode_image(file.read_bytes(), file.name).convert("RGB"), expected).max() < 2, file.name


@needs_samples
def test_one_photo_in_all_orientations():
    first, *others = (decode_image(file.read_bytes(), "x") for file in sorted((DATA / "exif").glob("*.jpg")))
    assert len(others) == 7
    assert max(distance(other, first).mean() for other in others) < 3  # Each shows its own number.


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation(kind, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(encoded(photo(), exif=exif))))
    image = decode_image(encoded(photo(), kind, exif=exif), "x")
    assert distance(image, upright).mean() < 6
    assert not image.getexif()


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        ("JPEG", "RGB", {"progressive": True}),
        ("JPEG", "CMYK", {}),
        ("JPEG", "RGB", {"exif": b"Exif\0\0damaged", "icc_profile": b"damaged"}),
        ("MPO", "RGB", {"save_all": True, "append_images": [photo(seed=1)]}),
        ("WEBP", "RGBA", {"lossless": True}),
        ("TIFF", "RGB", {"compression": "tiff_lzw"}),
        ("TIFF", "CMYK", {}),
        ("TIFF", "LAB", {}),
        ("BMP", "RGB", {}),
        ("PPM", "RGB", {}),
        ("GIF", "RGB", {"save_all": True, "append_images": [photo(seed=1)]}),
    ],
)
def test_formats(kind, mode, options):
    assert distance(decode_image(encoded(photo().convert(mode), kind, **options), "x"), photo()).mean() < 6


@pytest.mark.parametrize(("dtype", "white"), [("<u2", 65535), (">u2", 65535), ("<f4", 1)])
def test_deep_tiffs_are_scaled(dtype, white):
    values = np.linspace(0, 1, 20).reshape(4, 5)
    data = encoded(Image.fromarray((values * white).astype(dtype)), "TIFF")
    assert distance(decode_image(data, "x"), values * 255).max() < 0.51


def test_a_colour_profile_is_applied():
    colour = Image.new("RGB", (4, 4), (60, 180, 90))
    wide = decode_image(encoded(colour, icc_profile=imagecodecs.cms_profile("adobergb")), "x")
    linear = (
        np.array([[1.39835, -0.39835, 0], [0, 1, 0], [0, -0.04293, 1.04293]]) @ (np.array([60, 180, 90]) / 255) ** 2.2
    )
    expected = np.where(linear > 0.0031, 1.055 * linear.clip(0) ** (1 / 2.4) - 0.055, 12.92 * linear.clip(0)) * 255
    assert distance(wide, expected).max() < 2
    assert (
        distance(decode_image(encoded(photo(), icc_profile=imagecodecs.cms_profile("srgb")), "x"), photo()).max() == 0
    )


def test_heic(monkeypatch):
    heif = pytest.importorskip("pillow_heif")
    sideways, file = photo().transpose(Image.Transpose.ROTATE_90), io.BytesIO()
    exif = Image.Exif()
    exif[274] = 6
    heif.from_pillow(sideways).save(file, quality=90, exif=exif.tobytes())
    assert distance(decode_image(file.getvalue(), "x"), photo()).mean() < 6
    with pytest.raises(BadInput, match="damaged or cut short"):
        decode_image(file.getvalue()[:-100], "x")
    monkeypatch.setattr(images, "find_spec", lambda _: None)
    with pytest.raises(Missing, match=r"IMG_1.HEIC.*layerscope\[heic\]"):
        decode_image(file.getvalue(), "IMG_1.HEIC")


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF"])
def test_a_truncated_file(kind):
    data = encoded(photo(), kind)
    with pytest.raises(BadInput, match=r"'cat photo'.*damaged"):
        decode_image(data[: len(data) * 2 // 3], "cat photo")


@pytest.mark.parametrize("data", [b"", b"<html>", b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n"])
def test_other_files(data):
    with pytest.raises(BadInput, match=r"'x\.jpg' is (empty|no image)"):
        decode_image(data, "x.jpg")


@pytest.mark.parametrize("side", [9_000, 10_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    data = png(np.zeros((1, 1), int), 8, 0, IHDR=struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0))
    with pytest.raises(TooLarge, match="scale it down"):
        decode_image(data, "x")


def test_the_limit_can_be_set():
    with pytest.raises(TooLarge, match="5,400 pixels and the limit is 5,399"):
        decode_image(encoded(photo()), "x", max_pixels=5399)


@pytest.mark.parametrize("channels", [(), (1,), (2,), (3,), (4,)])
@pytest.mark.parametrize(
    ("dtype", "white"), [("uint8", 255), ("uint16", 65535), ("float16", 1), ("float64", 1), ("bool", 1)]
)
def test_pixel_arrays(channels, dtype, white):
    array = (np.random.default_rng(0).random((7, 6, *channels)) * white).astype(dtype)[::-1]
    assert distance(image_from_pixels(array, "x").convert("RGB"), over_white(array.astype(float) / white)).max() < 1.5


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((3, 8, 8), np.uint8), "channels first"),
        (np.zeros((2, 8, 8, 3), np.uint8), "a list of those"),
        (np.zeros((0, 8), np.uint8), "0×8"),
        (np.full((8, 8), 200.0), "divide by 255"),
        (np.full((8, 8), np.nan), "nan"),
        (np.zeros((8, 8), np.int64), "int64"),
    ],
)
def test_arrays_that_are_no_pixels(array, message):
    with pytest.raises(BadInput, match=message):
        image_from_pixels(array, "x")
