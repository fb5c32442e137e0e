"""Turns what a caller passes to a model into an `Input` message and the bytes that go with it."""

import io
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerscope.errors import InvalidInput, NotFound
from layerscope.v1 import tensor_pb2
from layerscope.views.files import expanded
from layerscope.wire.dtypes import numpy_dtype, tensor_type

_MAX_NESTING = 16
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


@dataclass(frozen=True)
class Pixels:
    frames: list[NDArray[Any]]


@dataclass(frozen=True)
class Prompts:
    prompts: list[str]


@dataclass(frozen=True)
class Sounds:
    waveforms: list[NDArray[Any]]
    rate: int


def image(array: Any) -> Pixels:
    """Marks an H × W or H × W × C array, or an N × H × W × C batch, as pixels for the model's recipe to preprocess."""
    pixels = as_array(array)
    return Pixels(list(pixels) if pixels.ndim == 4 else [pixels])


def text(prompts: str | Sequence[str]) -> Prompts:
    """Marks a prompt, or a batch of them, for the model's tokenizer."""
    batch = [prompts] if isinstance(prompts, str) else list(prompts)
    if not all(isinstance(prompt, str) for prompt in batch):
        raise InvalidInput("ls.text takes a string or a list of strings")
    return Prompts(batch)


def audio(waveforms: Any, *, rate: int) -> Sounds:
    """Marks a mono waveform, or a list of them, sampled `rate` times a second, for the model's feature extractor."""
    return Sounds([as_array(each) for each in (waveforms if isinstance(waveforms, list) else [waveforms])], rate)


def as_array(value: Any) -> NDArray[Any]:
    """A little-endian, row-major numpy array from an array of any framework."""
    if hasattr(value, "detach") and hasattr(value, "cpu"):
        # torch hands numpy neither a tensor that needs gradients, nor one on a GPU, nor bfloat16.
        value = value.detach().cpu()
        if str(value.dtype) == "torch.bfloat16":
            value = np.asarray(value.float()).astype(numpy_dtype("bfloat16"))
    try:
        only_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
        array = np.from_dlpack(value) if only_dlpack else np.asarray(value)
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise InvalidInput(f"cannot read this {type(value).__name__} as an array: {error}") from None
    return np.asarray(array, array.dtype.newbyteorder("<") if array.dtype.byteorder == ">" else None, order="C")


def _is_image(value: Any) -> bool:
    # A caller who holds a PIL image has imported Pillow, and the others need not wait for that.
    pillow = sys.modules.get("PIL.Image")
    return isinstance(value, str | os.PathLike | bytes | bytearray | Pixels) or bool(
        pillow and isinstance(value, pillow.Image)
    )


def _read(path: Path) -> bytes:
    try:
        return expanded(path).read_bytes()
    except FileNotFoundError:
        raise NotFound(f"there is no file {str(path)!r}; check the path, or mark a prompt with ls.text") from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise InvalidInput(f"cannot read {str(path)[:200]!r}: {cause}; pass an image file, or ls.text(...)") from None


def _lossless_file(picture: Any) -> bytes:
    """A PIL image as a file, so that the server applies its orientation, palette and profile as it would a file's."""
    file = io.BytesIO()
    kind = {"format": "PNG", "compress_level": 0} if picture.mode in _PNG_MODES else {"format": "TIFF"}
    try:
        picture.load()
        picture.save(file, exif=picture.getexif(), **kind)
    except (OSError, ValueError) as error:
        raise InvalidInput(f"cannot read this PIL image: {error}; pass a whole, open image") from None
    return file.getvalue()


class InputWriter:
    """Fills messages and sets their bytes aside, in wire order, until it is known whether they fit one request."""

    def __init__(self) -> None:
        self.blobs: list[tuple[tensor_pb2.Blob, memoryview]] = []

    def tensor(self, message: tensor_pb2.Tensor, value: Any) -> None:
        array = as_array(value)
        message.type.CopyFrom(tensor_type(array.dtype.name, array.shape))
        self.blobs.append((message.blob, array.reshape(-1).view(np.uint8).data))

    def input(self, message: tensor_pb2.Input, value: Any, depth: int = 0) -> None:
        if depth > _MAX_NESTING:
            raise InvalidInput(f"the input is nested more than {_MAX_NESTING} deep; flatten it")
        if not depth and isinstance(value, list) and all(isinstance(each, int | float) for each in value):
            raise InvalidInput("the input is an empty list, or one of plain numbers; pass images, or a numpy array")
        if _is_image(value) or (isinstance(value, list) and value and all(map(_is_image, value))):
            for each in value if isinstance(value, list) else [value]:
                self._image(message.images, each)
        elif isinstance(value, Prompts):
            message.prompts.SetInParent()
            message.prompts.prompts.extend(value.prompts)
        elif isinstance(value, Sounds):
            message.sounds.rate = value.rate
            for waveform in value.waveforms:
                self.tensor(message.sounds.waveforms.add(), waveform)
        elif isinstance(value, Mapping):
            message.dict.SetInParent()
            for key, each in value.items():
                self.input(message.dict.entries.add(key=str(key)).value, each, depth + 1)
        elif isinstance(value, tuple | list):
            items = message.tuple if isinstance(value, tuple) else message.list
            items.SetInParent()
            for each in value:
                self.input(items.items.add(), each, depth + 1)
        elif hasattr(value, "__array__") or hasattr(value, "__dlpack__"):
            self.tensor(message.tensor, value)
        elif isinstance(value, bool | int | float):
            setattr(message, {bool: "flag", int: "integer"}.get(type(value), "number"), value)
        elif value is not None:
            raise InvalidInput(
                f"a {type(value).__name__} cannot be an input; pass images, arrays, ls.text, or a tuple or dict of them"
            )

    def _image(self, message: tensor_pb2.Images, value: Any) -> None:
        message.SetInParent()
        if isinstance(value, Pixels):
            for frame in value.frames:
                self.tensor(message.images.add().pixels, frame)
        elif isinstance(value, str | os.PathLike):
            name = Path(value).name.encode(errors="backslashreplace").decode()
            self.blobs.append((message.images.add(name=name).file, memoryview(_read(Path(value)))))
        else:
            data = value if isinstance(value, bytes | bytearray) else _lossless_file(value)
            self.blobs.append((message.images.add().file, memoryview(data)))
