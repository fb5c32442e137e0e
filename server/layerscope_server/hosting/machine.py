"""What the server runs on."""

import os

import torch

from layerscope.v1 import service_pb2
from layerscope.version import VERSION

CPUS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def takes_every_core(device: torch.device) -> bool:
    """Whether a pass on `device` leaves no CPU for other threads."""
    return device.type == "cpu" and torch.get_num_threads() >= CPUS


def server_info() -> service_pb2.GetServerInfoResponse:
    cudnn = torch.cuda.is_available() and torch.backends.cudnn.is_available()
    return service_pb2.GetServerInfoResponse(
        version=VERSION,
        torch_version=str(torch.__version__),
        cuda_available=torch.cuda.is_available(),
        cuda_version=torch.version.cuda or "",
        cudnn_available=cudnn,
        cudnn_version=str(torch.backends.cudnn.version()) if cudnn else "",
        gpus=[torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())],
    )
