"""Batches of examples, made by the very recipe that will prepare the served model's images."""

from collections.abc import Iterator

import torch
from PIL import Image

from layerscope_models.image_recipe import Steps
from layerscope_models.training.idx import Split

MAX_KEPT_BYTES = 512 << 20


class Examples:
    """Preprocesses a split once if the result is small, and otherwise a batch at a time."""

    def __init__(self, split: Split, recipe: Steps, device: torch.device) -> None:
        self._images = split.images
        self._labels = torch.tensor(split.labels, dtype=torch.int64, device=device)
        self._recipe = recipe
        self._device = device
        fits = self._preprocess(torch.arange(1)).nbytes * len(self) <= MAX_KEPT_BYTES
        self._kept = self._preprocess(torch.arange(len(self))) if fits else None

    def __len__(self) -> int:
        return len(self._images)

    def batches(self, size: int, shuffle: torch.Generator | None = None) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        order = torch.arange(len(self)) if shuffle is None else torch.randperm(len(self), generator=shuffle)
        for rows in order.split(min(size, len(self))):
            yield self._preprocess(rows) if self._kept is None else self._kept[rows], self._labels[rows]

    def _preprocess(self, rows: torch.Tensor) -> torch.Tensor:
        tensors = [self._recipe.tensor(Image.fromarray(self._images[row])) for row in rows.tolist()]
        return torch.stack(tensors).to(self._device)
