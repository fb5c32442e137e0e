"""Which device a model runs or trains on."""

import torch

from layerscope_models.errors import BadInput


def choose_device(name: str | None) -> torch.device:
    """With no name, CUDA where there is one."""
    gpus = torch.cuda.device_count() if name != "cpu" and torch.cuda.is_available() else 0
    try:
        device = torch.device(name or ("cuda" if gpus else "cpu"))
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        choices = ", ".join(["cpu", *(f"cuda:{index}" for index in range(gpus))])
        raise BadInput(f"the device {name!r} cannot be used here: this machine has {choices}") from error
    return device
