"""Images and sound, through a transformers model's own processor."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from layerscope_models.errors import BadInput, TooLarge, cause
from layerscope_models.image_recipe import LibraryRecipe, describe_scaling
from layerscope_models.loaded import Feed
from layerscope_models.loaders.hf_head import complete, keywords


def image_recipe(processor: Any, module: Any) -> LibraryRecipe:
    lock = threading.Lock()
    takes = keywords(module)
    mode = "L" if getattr(module.config, "num_channels", 3) == 1 else "RGB"

    def process(images: Sequence[Image.Image]) -> dict[str, Any]:
        try:
            with lock:
                inputs = processor(list(images), return_tensors="pt")
        except (ValueError, RuntimeError) as error:
            raise BadInput(f"the model's processor refused these images ({cause(error)}): try one at a time") from error
        return {key: value for key, value in inputs.items() if key in takes}

    def centre(colour: str) -> torch.Tensor:
        values: torch.Tensor = process([Image.new("RGB", (224, 224), colour).convert(mode)])["pixel_values"]
        return values[0, :, values.shape[2] // 2, values.shape[3] // 2].double() if values.ndim == 4 else values[:0]

    def feed(images: Sequence[Image.Image]) -> Feed:
        return replace(complete(module, process(images)), samples=1 if hasattr(module.config, "num_frames") else None)

    # Processors spell their scaling in many ways (offsets, two normalisations, BGR), so it is measured.
    black, white, red = centre("black"), centre("white"), centre("red")
    mean, std, bgr = [0.0], [1.0], False
    if black.numel():
        mean = (black / (black - white)).round(decimals=6).add(0.0).tolist()
        std = (1 / (white - black)).round(decimals=6).tolist()
        bgr = mode == "RGB" and bool(red[0] == black[0])
    steps = [type(processor).__name__]
    for step, switch, key in (("resize", "do_resize", "size"), ("centre crop", "do_center_crop", "crop_size")):
        if getattr(processor, switch, False) and (size := getattr(processor, key, None)):
            steps.append(f"{step} to {' '.join(f'{side}={value}' for side, value in dict(size).items())}")
    description = ", ".join([*steps, describe_scaling(mean, std)])
    return LibraryRecipe(feed, description, mean, std, mode, bgr)


class Sounds:
    def __init__(self, extractor: Any, module: Any) -> None:
        self._extractor, self._module = extractor, module
        self._rate: int = extractor.sampling_rate
        self._lock = threading.Lock()
        # These extractors cut a longer sound without a word.
        self._limit = getattr(extractor, "n_samples", None) or getattr(extractor, "nb_max_samples", None)
        if type(extractor).__name__ == "ASTFeatureExtractor":
            self._limit = 400 + 160 * (extractor.max_length - 1)  # 25 ms frames, 10 ms apart

    def __call__(self, waveforms: Sequence[NDArray[np.float32]], rate: int) -> Feed:
        if rate != self._rate:
            raise BadInput(f"the sound has {rate} samples a second and the model takes {self._rate}: resample it")
        # One at a time, because padding to the longest would change what a shorter sound gives.
        rows = [self._features(number, waveform) for number, waveform in enumerate(waveforms)]
        if len({tuple(value.shape for value in row.values()) for row in rows}) > 1:
            raise BadInput("these sounds differ in length, and padding would change the result: send one at a time")
        takes = keywords(self._module)
        return complete(self._module, {key: torch.cat([row[key] for row in rows]) for key in rows[0] if key in takes})

    def silence(self) -> Feed:
        return self([np.zeros(min(self._rate, self._limit or self._rate), np.float32)], self._rate)

    def _features(self, number: int, waveform: NDArray[np.float32]) -> dict[str, torch.Tensor]:
        if waveform.ndim != 1 or not waveform.size or not np.isfinite(waveform).all():
            raise BadInput(f"sound {number} is empty, not mono or not finite: send one axis of floats from -1 to 1")
        if self._limit and waveform.size > self._limit:
            raise TooLarge(
                f"sound {number} lasts {waveform.size / self._rate:g} s "
                f"and the model takes {self._limit / self._rate:g} s: shorten or split it"
            )
        with self._lock:
            return dict(self._extractor(waveform, sampling_rate=self._rate, return_tensors="pt"))

    def __str__(self) -> str:
        limit = f", at most {self._limit / self._rate:g} s" if self._limit else ""
        return f"{type(self._extractor).__name__}, mono at {self._rate} Hz{limit}"
