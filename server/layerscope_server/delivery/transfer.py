"""Device to host. This is the only code that differs between CUDA and the CPU."""

from collections.abc import Callable
from functools import cache

import torch

Fetch = Callable[[], torch.Tensor]


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def to_host(tensor: torch.Tensor) -> Fetch:
    """Takes the value that `tensor` has now. The result gives it, contiguous, and may be called from any thread.

    On CUDA only the result waits for the device, so a hook does not.
    """
    if not tensor.is_cuda:
        copy = tensor.to("cpu", memory_format=torch.contiguous_format, copy=True)
        return lambda: copy
    # On the compute stream: an in-place operation there would race a copy that read `tensor` from the side stream.
    snapshot = tensor.clone(memory_format=torch.contiguous_format)
    # torch's host allocator reuses pinned blocks, once the copies into them have ended.
    host = torch.empty(snapshot.shape, dtype=snapshot.dtype, pin_memory=True)
    side = _side_stream(tensor.device)
    side.wait_stream(torch.cuda.current_stream(tensor.device))
    with torch.cuda.stream(side):
        host.copy_(snapshot, non_blocking=True)
    snapshot.record_stream(side)
    copied = torch.cuda.Event(blocking=True)
    copied.record(side)

    def fetch() -> torch.Tensor:
        copied.synchronize()
        return host

    return fetch


def to_device(values: list[int], device: torch.device) -> torch.Tensor:
    """Indices on `device`. From pageable memory the copy would wait for the device."""
    return torch.tensor(values, dtype=torch.int64, pin_memory=device.type == "cuda").to(device, non_blocking=True)


def finish(device: torch.device) -> None:
    """Waits for the work that is queued on `device`."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
