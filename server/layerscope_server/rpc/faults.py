"""Tells a CUDA error that passes from one that fails every later call in this process."""

import re

import torch

_CUDA = re.compile("cuda|cudnn|cublas|cufft|cusolver|cusparse|nccl", re.IGNORECASE)


def sticky_error(message: str) -> str | None:
    """The device's own error, if a call failed with `message` and a GPU in use no longer answers."""
    if not _CUDA.search(message) or not torch.cuda.is_initialized():
        return None
    try:
        for index in range(torch.cuda.device_count()):
            if torch.cuda.memory_reserved(index):  # Asking an unused GPU would make a context on it.
                torch.cuda.synchronize(index)
    except RuntimeError as error:
        return None if isinstance(error, torch.OutOfMemoryError) else str(error).partition("\n")[0]
    return None
