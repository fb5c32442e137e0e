"""Turns pictures into a model's input, and that input back into pictures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from layerscope_models.errors import BadInput, TooLarge
from layerscope_models.loaded import Feed

Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"]

# Scaling the shorter side of a 1 × 60,000 strip to 256 would take gigabytes.
MAX_ASPECT = 200


@dataclass(frozen=True)
class Steps:
    """torchvision's Grayscale, Resize, CenterCrop, ToTensor and Normalize, bit for bit, without importing it."""

    size: int | tuple[int, int] | None = None
    """The shorter side, or the height and width."""
    crop: tuple[int, int] | None = None
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    grey: bool = False
    interpolation: Interpolation = "bilinear"

    def __call__(self, images: Sequence[Image.Image]) -> Feed:
        return Feed((stack([self.tensor(image) for image in images]),))

    def tensor(self, image: Image.Image) -> torch.Tensor:
        """One image as C × H × W."""
        image = image.convert("L" if self.grey else "RGB")
        if isinstance(self.size, int):
            check_aspect(image)
            width, height = (int(self.size * side / min(image.size)) for side in image.size)
        else:
            height, width = self.size or (image.height, image.width)
        image = image.resize((width, height), Image.Resampling[self.interpolation.upper()])
        if self.crop:
            top, left = _crop_start(height, self.crop[0]), _crop_start(width, self.crop[1])
            image = image.crop((left, top, left + self.crop[1], top + self.crop[0]))
        values = torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1).contiguous().float()
        return values.div_(255).sub_(_per_channel(self.mean)).div_(_per_channel(self.std))

    def pixels(self, batch: torch.Tensor) -> NDArray[np.uint8]:
        return true_colours(batch, self.mean, self.std)

    def __str__(self) -> str:
        steps = ["grey" if self.grey else "RGB"]
        if isinstance(self.size, int):
            steps.append(f"shorter side to {self.size} ({self.interpolation})")
        elif self.size:
            steps.append(f"resize to {self.size[0]}×{self.size[1]} ({self.interpolation})")
        if self.crop:
            steps.append(f"centre crop {self.crop[0]}×{self.crop[1]}")
        return ", ".join([*steps, describe_scaling(self.mean, self.std)])


@dataclass(frozen=True)
class LibraryRecipe:
    """A library's own pipeline, with the normalisation that it applies to values from 0 to 1."""

    feed: Callable[[Sequence[Image.Image]], Feed]
    description: str
    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)
    mode: str = "RGB"
    bgr: bool = False

    def __call__(self, images: Sequence[Image.Image]) -> Feed:
        for image in images:
            check_aspect(image)
        return self.feed([image.convert(self.mode) for image in images])

    def pixels(self, batch: torch.Tensor) -> NDArray[np.uint8]:
        colours = true_colours(batch, self.mean, self.std)
        return colours[..., ::-1].copy() if self.bgr else colours

    def __str__(self) -> str:
        return self.description


def blank_image() -> Image.Image:
    return Image.new("RGB", (224, 224))


def stack(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    sizes = sorted({f"{tensor.shape[-2]}×{tensor.shape[-1]}" for tensor in tensors})
    if len(sizes) > 1:
        raise BadInput(
            f"this model's recipe keeps each image's proportions, and these came out as {' and '.join(sizes[:2])}: "
            "send images of one shape together, or one at a time"
        )
    return torch.stack(list(tensors))


def check_aspect(image: Image.Image) -> None:
    if max(image.size) > MAX_ASPECT * min(image.size):
        raise TooLarge(
            f"an image of {image.width}×{image.height} pixels is over {MAX_ASPECT} times as long as it is wide: crop it"
        )


def true_colours(batch: torch.Tensor, mean: Sequence[float], std: Sequence[float]) -> NDArray[np.uint8]:
    values = (batch.float() * _per_channel(std) + _per_channel(mean)).nan_to_num()
    levels = values.mul(255).round().clamp(0, 255).to(torch.uint8)
    return levels.expand(-1, 3, -1, -1).permute(0, 2, 3, 1).contiguous().numpy()


def normalises(mean: Sequence[float], std: Sequence[float]) -> bool:
    return any(mean) or set(std) != {1}


def describe_scaling(mean: Sequence[float], std: Sequence[float]) -> str:
    if not normalises(mean, std):
        return "scale to 0..1"
    return f"scale to 0..1, mean {'/'.join(f'{m:.4g}' for m in mean)}, std {'/'.join(f'{s:.4g}' for s in std)}"


def _crop_start(side: int, crop: int) -> int:
    """Negative where the image is the smaller, which Pillow pads with black."""
    return round((side - crop) / 2) if side >= crop else -((crop - side) // 2)


def _per_channel(values: Sequence[float]) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.float32).view(-1, 1, 1)
