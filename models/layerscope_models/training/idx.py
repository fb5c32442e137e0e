"""Reads a data set in MNIST's idx format."""

import gzip
import math
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from layerscope_models.errors import BadInput, Missing, TooLarge

MAX_BYTES = 1 << 30

# torchvision's name for each data set: its class, and its folder.
TITLES = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST"}


@dataclass(frozen=True)
class Split:
    images: NDArray[np.uint8]
    labels: NDArray[np.uint8]


def read_splits(folder: Path, dataset: str, classes: int) -> tuple[Split, Split]:
    """The training set and the test set."""
    for place in (folder / TITLES[dataset] / "raw", folder / "raw", folder):
        if _find(place, "train-images", 3):
            return _read_split(place, "train", classes), _read_split(place, "t10k", classes)
    raise Missing(
        f"There is no train-images-idx3-ubyte[.gz] in {folder} or its {TITLES[dataset]}/raw. "
        f"Give --data the folder with the four idx files of {dataset}, or leave it out to download them."
    )


def _read_split(folder: Path, split: str, classes: int) -> Split:
    images, labels = _read(folder, f"{split}-images", 3), _read(folder, f"{split}-labels", 1)
    if len(images) != len(labels):
        raise BadInput(
            f"{folder} has {len(images):,} {split} images but {len(labels):,} labels. Use the files of one data set."
        )
    if labels.max() >= classes:
        raise BadInput(
            f"The {split} labels in {folder} go up to {labels.max()}, but the network has {classes} classes. "
            f"Use a data set with labels from 0 to {classes - 1}."
        )
    return Split(images, labels)


def _find(folder: Path, stem: str, axes: int) -> Path | None:
    """Some copies of MNIST have a dot before `idx`."""
    paths = (folder / f"{stem}{joint}idx{axes}-ubyte{suffix}" for joint in "-." for suffix in ("", ".gz"))
    return next((path for path in paths if path.is_file()), None)


def _read(folder: Path, stem: str, axes: int) -> NDArray[np.uint8]:
    path = _find(folder, stem, axes)
    if path is None:
        raise Missing(f"There is no {stem}-idx{axes}-ubyte[.gz] in {folder}. Put all four idx files there.")
    damaged = BadInput(f"{path} is truncated or damaged. Copy or download it again.")
    with path.open("rb") as file:
        # Browsers unpack a download and keep its `.gz`, so the name says nothing.
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        try:
            if stream.read(4) != bytes([0, 0, 8, axes]):
                raise BadInput(f"{path} is no idx file of {stem.partition('-')[2]}. Copy or download it again.")
            shape = struct.unpack(f">{axes}I", stream.read(4 * axes))
            size = math.prod(shape)
            if size > MAX_BYTES:
                raise TooLarge(f"{path} holds {size:,} bytes, and the limit is {MAX_BYTES:,}. Use a smaller data set.")
            data = stream.read(size + 1)
        except (EOFError, gzip.BadGzipFile, zlib.error, struct.error) as error:
            raise damaged from error
    if len(data) != size:
        raise damaged
    if not size:
        raise BadInput(f"{path} holds no examples. Use a data set that has some.")
    return np.frombuffer(data, np.uint8).reshape(shape)
