"""Image files and pixel arrays, as upright 8-bit sRGB or grey. What is transparent is laid over white."""

import io
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from layerscope_models.errors import BadInput, Missing, TooLarge, cause

MAX_PIXELS = 80_000_000

# Pillow knows many more, some of which start other programs. JPEG includes the MPO files of phones.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")
_HEIC_BRANDS = (b"heic", b"heix", b"hevc", b"hevx", b"heim", b"heis", b"mif1", b"msf1")

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def decode_image(data: bytes | memoryview, name: str, *, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """Of an animation or a file with several pages, the first."""
    try:
        file = _open(data, name)
        _check_size(file.width * file.height, name, max_pixels)
        image = _over_white(_in_srgb(_eight_bits(file, data, name), file.info.get("icc_profile")))
    except BadInput:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise TooLarge(f"the image {name!r} has too many pixels to decode: scale it down") from error
    except Exception as error:  # Decoders fail in many ways, from SyntaxError to struct.error.
        raise BadInput(f"the image {name!r} is damaged or cut short ({cause(error)}): save it again") from error
    with suppress(Exception):  # Damaged EXIF does not spoil the pixels.
        if (turn := _UPRIGHT.get(file.getexif().get(Tag.Orientation, 1))) is not None:
            image = image.transpose(turn)
    image.info = {}  # Or a library's pipeline would turn it a second time.
    return image


def image_from_pixels(array: NDArray[Any], name: str, *, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """Height × width, with or without a last axis of 1 to 4 channels."""
    shape = "×".join(map(str, array.shape)) or "a scalar"
    if array.ndim == 3 and array.shape[2] > 4 >= array.shape[0]:
        raise BadInput(f"the image {name!r} is {shape}, channels first: move them last with transpose(1, 2, 0)")
    if array.ndim not in (2, 3) or not array.size or np.atleast_3d(array).shape[2] > 4:
        raise BadInput(f"the image {name!r} is {shape}: give height × width × 1 to 4 channels, or a list of those")
    _check_size(array.shape[0] * array.shape[1], name, max_pixels)
    return _over_white(_from_array(array, name))


def _open(data: bytes | memoryview, name: str) -> Image.Image:
    if bytes(data[4:8]) == b"ftyp" and bytes(data[8:12]) in _HEIC_BRANDS and b"avif" not in bytes(data[12:40]):
        if find_spec("pillow_heif") is None:
            raise Missing(f"the image {name!r} is HEIC: send a JPEG, or pip install 'layerscope[heic]' on the server")
        from pillow_heif import HeifImageFile

        return HeifImageFile(io.BytesIO(data))  # type: ignore[no-untyped-call]
    try:
        return Image.open(io.BytesIO(data), formats=_FORMATS)
    except UnidentifiedImageError as error:
        raise BadInput(
            f"{name!r} is {'no image, or a damaged one' if len(data) else 'empty'}: "
            "send a PNG, JPEG, WebP, AVIF, TIFF, BMP, GIF or PPM file"
        ) from error


def _check_size(pixels: int, name: str, max_pixels: int) -> None:
    if pixels > max_pixels:
        raise TooLarge(f"the image {name!r} has {pixels:,} pixels and the limit is {max_pixels:,}: scale it down")


def _eight_bits(file: Any, data: bytes | memoryview, name: str) -> Image.Image:
    """In one of the modes L, LA, RGB, RGBA and CMYK."""
    key = file.info.get("transparency")
    png_depth = file.tile[0][3] if file.format == "PNG" else None
    file.load()
    if png_depth == "RGB;16B" and key is not None:
        # Pillow keeps only the high bytes, which cannot tell the transparent colour from its neighbours.
        from imagecodecs import png_decode

        return _from_array(_keyed(png_decode(bytes(data))[..., :3], key), name)
    if png_depth in ("L;2", "L;4") and key is not None:
        # Pillow scales these pixels to 8 bits, and not the key.
        return _from_array(_keyed(np.asarray(file), key * 255 // (2 ** int(png_depth[2]) - 1)), name)
    if file.mode == "F":
        return _from_array(np.asarray(file), name)
    if file.mode.startswith("I"):
        tags = getattr(file, "tag_v2", {})
        bits = tags.get(Tag.BitsPerSample, (16,))[0]
        if bits > 16 or tags.get(Tag.SampleFormat, (1,))[0] != 1:
            raise BadInput(f"the image {name!r} holds signed or 32-bit integers, with no set white: save it in 16 bits")
        values = np.asarray(file).astype(np.uint16) << (16 - bits)
        values = ~values if tags.get(Tag.PhotometricInterpretation) == 0 else values
        return _from_array(values if key is None else _keyed(values, key), name)
    if file.mode == "CMYK":
        return file.copy()  # type: ignore[no-any-return]
    colours = "L" if file.mode in ("1", "L", "LA") else "RGB"
    return file.convert(f"{colours}A" if file.has_transparency_data else colours)  # type: ignore[no-any-return]


def _keyed(values: NDArray[Any], key: Any) -> NDArray[Any]:
    """Adds an alpha channel that hides one colour."""
    opaque = (np.atleast_3d(values) != key).any(axis=2)
    return np.dstack([values, opaque.astype(values.dtype) * np.iinfo(values.dtype).max])


def _from_array(array: NDArray[Any], name: str) -> Image.Image:
    if array.dtype == bool:
        array = array.astype(np.uint8) * 255
    elif array.dtype.kind == "u" and array.itemsize == 2:
        array = ((array.astype(np.uint32) + 128) // 257).astype(np.uint8)
    elif "float" in array.dtype.name:
        array = array.astype(np.float32)
        low, high = array.min(), array.max()
        # Resampling overshoots by a rounding error.
        if not (low >= -1e-3 and high <= 1 + 1e-3):
            raise BadInput(
                f"the image {name!r} holds floats from {low:g} to {high:g}, and they must span 0 to 1: "
                "divide by 255, or send a normalised array as it is"
            )
        array = (array * 255).round().astype(np.uint8)
    elif array.dtype != np.uint8:
        raise BadInput(f"the image {name!r} holds {array.dtype}, with no set white: convert it to uint8 or uint16")
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    # A viewer also ignores a profile that is damaged or made for another kind of image.
    with suppress(OSError, ImageCms.PyCMSError):
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile)) if profile else None
        # A trip from sRGB to sRGB would only add rounding errors.
        if source and "srgb" not in ImageCms.getProfileDescription(source).lower():
            colours = image.convert(image.mode.removesuffix("A"))
            converted = ImageCms.profileToProfile(colours, source, ImageCms.createProfile("sRGB"), outputMode="RGB")
            assert converted is not None
            converted = converted.convert("L") if colours.mode == "L" else converted
            if image.mode.endswith("A"):
                converted.putalpha(image.getchannel("A"))
            return converted
    return image.convert("RGB") if image.mode == "CMYK" else image


def _over_white(image: Image.Image) -> Image.Image:
    if not image.mode.endswith("A"):
        return image
    white = Image.new(image.mode.removesuffix("A"), image.size, "white")
    white.paste(image.convert(white.mode), mask=image.getchannel("A"))
    return white
