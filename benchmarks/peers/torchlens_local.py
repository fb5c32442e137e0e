"""TorchLens, which runs in its caller's process."""

import tempfile
from functools import cache

import numpy as np
import torch
import torchlens

from benchmarks import inputs, models
from benchmarks.worker import answer

_model = cache(lambda name: getattr(models, name)())
_images = cache(lambda count: torch.from_numpy(inputs.images(count)).to(models.DEVICE))


@torch.no_grad()
def trace() -> dict:
    return {"fc": torchlens.trace(_model("resnet50"), _images(1))["output_1"].out.cpu().numpy()}


@torch.no_grad()
def record() -> dict:
    output, _ = torchlens.record(_model("resnet50"), _images(1), default_op=True, return_output=True)
    return {"fc": output.cpu().numpy()}


def extract(count: int, layers: list[str], batch_size: int) -> dict[str, np.ndarray]:
    with tempfile.TemporaryDirectory() as folder:
        torchlens.extract_dataset(
            _model("resnet18"),
            _images(count),
            layers,
            batch_size,
            output_dir=folder,
            pool="spatial_mean",
            progress=False,
        )
    return {}


if __name__ == "__main__":
    answer({"trace": trace, "record": record, "extract": extract})
